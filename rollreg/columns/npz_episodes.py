"""Episodes whose fields are members of npz archives."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rollreg.codecs.npy import OPAQUE_HALF
from rollreg.codecs.npz import NpzMember
from rollreg.columns.base import Access
from rollreg.columns.episode_group import EpisodeGroup
from rollreg.columns.sinks import Block
from rollreg.columns.survey import Layout, survey
from rollreg.errors import DataError, UsageError
from rollreg.sources.files import RangeReader
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec, as_dtype


class NpzEpisodes(EpisodeGroup):
    """A group of fields in which each episode's arrays are members of an npz archive.

    Deflated members are streamed and stored ones mapped. Each is verified when it is read.

    Args:
        files: The archive of each episode. Episodes may share one.
        members: For each episode, the member that holds each field, or why it is unreadable.
        lengths: The number of steps that an index gives for each episode, if there is an index.
        required: Fields that every episode should have.
        uniform: Whether shapes and dtypes have to be equal, rather than merely compatible.
        void_dtype: "bfloat16", if that is what members of dtype `|V2` hold.
        known: Specs whose `kind` is to be used instead of a guess.

    Raises:
        DataError: No episode can be read, or none has a required field.
    """

    def __init__(
        self,
        files: Sequence[Source],
        members: Sequence[Mapping[str, NpzMember] | DataError],
        *,
        lengths: Sequence[int] | None = None,
        required: Collection[str] = (),
        uniform: bool = False,
        void_dtype: str | None = None,
        known: Mapping[str, Spec] | None = None,
    ) -> None:
        if void_dtype not in (None, "bfloat16"):
            raise UsageError(f"void_dtype can only be 'bfloat16', not {void_dtype!r}")
        self._files, self._void_dtype = files, void_dtype
        self._members = [{} if isinstance(found, DataError) else found for found in members]
        self._verified: dict[tuple[int, str], str] = {}  # The stamp that the file had then.
        self._seen: dict[str, dict[object, Spec]] = {}
        layouts = [
            found if isinstance(found, DataError) else self._layout(file, found)
            for file, found in zip(files, members, strict=True)
        ]
        found = survey(layouts, lengths=lengths, required=required, uniform=uniform)
        specs = dict(found.specs)
        for name in specs.keys() & (known or {}).keys():
            like = (known or {})[name]
            specs[name] = replace(specs[name], kind=like.kind, channels_first=like.channels_first)
        super().__init__(replace(found, specs=specs))

    def _layout(self, file: Source, members: Mapping[str, NpzMember]) -> Layout | DataError:
        try:
            specs = {name: self._spec(file, name, member) for name, member in members.items()}
        except DataError as error:
            return error
        return Layout(file, {n: (m.header.shape[0], specs[n]) for n, m in members.items()})

    def _spec(self, file: Source, field: str, member: NpzMember) -> Spec:
        shape, dtype = member.header.shape, member.header.dtype
        seen = self._seen.setdefault(field, {})
        if shape and (shape[1:], dtype) in seen:
            return seen[shape[1:], dtype]
        if dtype == OPAQUE_HALF and not self._void_dtype:
            problem = (
                "holds opaque 2-byte values (|V2), which is how numpy saves bfloat16. If they are "
                'that, pass the option void_dtype="bfloat16"'
            )
            raise DataError(problem, file, field=field)
        if not shape or (dtype.kind not in "biufcU" and dtype != OPAQUE_HALF):
            problem = f"expected numbers or text with a row for each step, found {dtype} {shape}"
            raise DataError(problem, file, field=field)
        if seen:  # One flipped bit in this header must not widen the spec for all episodes.
            with file.reader() as archive:
                member.verify(archive)
        seen[shape[1:], dtype] = Spec.infer(
            shape[1:], as_dtype("bfloat16") if dtype == OPAQUE_HALF else dtype
        )
        return seen[shape[1:], dtype]

    def access(self, field: str) -> Access:
        stored = all(found[field].is_stored for found in self._members if field in found)
        return "direct" if stored else "episode"

    def episode_files(self, episode: int, field: str) -> Iterable[Source]:
        return [self._files[episode]]

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, Rows]
    ) -> Iterator[tuple[str, Block]]:
        stamp = self._files[episode].stamp()
        with self._files[episode].reader() as file:
            for field, steps in wanted.items():
                order = steps.argsort(kind="stable")
                rising = steps[order]
                try:
                    for first, data in self._pieces(file, episode, field, len(steps), stamp):
                        low, high = rising.searchsorted((first, first + len(data)))
                        rows = (
                            data.view(as_dtype("bfloat16")) if data.dtype == OPAQUE_HALF else data
                        )
                        yield field, Block(rows, rising[low:high] - first, order[low:high])
                except DataError as error:
                    error.locate(field=field)
                    raise

    def _pieces(
        self, file: RangeReader, episode: int, field: str, count: int, stamp: str
    ) -> Iterator[tuple[int, Array]]:
        member = self._members[episode][field]
        # Checking a stored member for each few rows of it would cost as much as inflating it.
        if (
            member.is_stored
            and count < member.header.shape[0]
            and self._verified.get((episode, field)) == stamp
        ):
            yield 0, member.map(file)
        else:
            yield from member.stream(file)
            self._verified[episode, field] = stamp
