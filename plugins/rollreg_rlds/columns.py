"""The fields of a split, which share each episode's record."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.columns import Access, Block, EpisodeGroup, Survey
from rollreg_rlds.index import LARGEST_PADDED, Record
from rollreg_rlds.schema import Leaf
from rollreg_rlds.values import Example, Place, Values, mask_rank

MASK = "{}_mask"
_BUNCH_BYTES = 4 << 20
_BLOCK_BYTES = 1 << 18
_WORTH_MAPPING = 1 << 19

Entry = tuple[rr.Source, Record | rr.DataError]


class Records(EpisodeGroup):
    """A record is read once for all the fields of a read, and only the wanted steps are decoded.

    A field whose shape varies within an episode is padded to its largest, and gets a mask.

    Args:
        leaves: The features within `steps`.
        entries: Each episode's shard and record.
        kinds: Specs whose kind is to be used instead of the features'.
        pad: Pad every field that has an unknown dimension.
    """

    def __init__(
        self,
        leaves: Sequence[Leaf],
        entries: Sequence[Entry],
        kinds: Mapping[str, rr.Spec],
        pad: bool,
    ) -> None:
        sound = {i: record for i, (_, record) in enumerate(entries) if isinstance(record, Record)}
        self._files = [file for file, _ in entries]
        self._spans = {i: (record.offset, record.size) for i, record in sound.items()}
        self._steps = np.array(
            [sound[i].steps if i in sound else 0 for i in range(len(entries))], int
        )
        self._ends = self._steps.cumsum()
        self._leaves = {leaf.name: leaf for leaf in leaves}
        self._shapes: dict[str, dict[int, Place]] = {}
        self._padded: set[str] = set()
        self._masks: dict[str, str] = {}
        self._verified: set[int] = set()
        specs: dict[str, rr.Spec] = {}
        for leaf in leaves:
            shape = leaf.row_shape
            if None in shape:
                shape = self._settle(leaf, {i: r for i, r in sound.items() if r.steps}, pad)
            like = kinds.get(leaf.name) or _default_kind(leaf, shape)
            specs[leaf.name] = rr.Spec(shape, leaf.dtype, like.kind, like.channels_first)
            if leaf.name in self._padded:
                specs[self._add_mask(leaf.name)] = rr.Spec(shape[: mask_rank(leaf)], bool)
        lengths = [r.steps if isinstance(r, Record) else r for _, r in entries]
        super().__init__(Survey(specs, lengths))

    def _settle(
        self, leaf: Leaf, records: Mapping[int, Record], pad: bool
    ) -> tuple[int | None, ...]:
        """Find the shape of a field that the features leave open."""
        extents = {i: record.extents[leaf.name] for i, record in records.items()}
        if not extents:
            return leaf.row_shape
        sizes = [set(axis) for axis in zip(*(shape for shape, _ in extents.values()), strict=True)]
        if not pad and all(regular for _, regular in extents.values()):
            self._shapes[leaf.name] = {i: shape for i, (shape, _) in extents.items()}
            return tuple(max(axis) if len(axis) == 1 else None for axis in sizes)
        largest = tuple(map(max, sizes))
        if math.prod(largest) > LARGEST_PADDED:
            raise rr.DataError(f"cannot be padded to {largest}", self._files[0], field=leaf.name)
        self._padded.add(leaf.name)
        return largest

    def _add_mask(self, field: str) -> str:
        name = MASK.format(field)
        while name in self._leaves or name in self._masks:
            name += "_"
        self._masks[name] = field
        return name

    def access(self, field: str) -> Access:
        return "step"

    def episode_files(self, episode: int, field: str) -> Iterable[rr.Source]:
        return [self._files[episode]]

    def blocks(self, wanted: Mapping[str, rr.Rows]) -> Iterator[tuple[str, Block]]:
        """Short episodes are decoded several at a time, as if they were one."""
        if any(self.specs[field].varies for field in wanted):
            yield from super().blocks(wanted)
            return
        alike: dict[bytes, list[str]] = {}
        for field, rows in wanted.items():
            alike.setdefault(rows.tobytes(), []).append(field)
        requests = [(fields, wanted[fields[0]]) for fields in alike.values()]
        owners = [self._ends.searchsorted(rows, "right") for _, rows in requests]
        for bunch in self._bunches(np.unique(np.concatenate(owners)).tolist()):
            examples = self._examples(bunch)
            shifts = self._ends[bunch] - self._steps[bunch].cumsum()
            for (fields, rows), own in zip(requests, owners, strict=True):
                put = np.flatnonzero((own >= bunch[0]) & (own <= bunch[-1]))
                steps = rows[put] - shifts[np.searchsorted(bunch, own[put])]
                try:
                    yield from self._decode(bunch, examples, fields, steps, put)
                except rr.DataError:
                    list(super().blocks(wanted))  # One by one, the error names the right shard.
                    raise

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        examples = self._examples([episode])
        for field, steps in wanted.items():
            yield from self._decode([episode], examples, [field], steps, np.arange(len(steps)))

    def episode_encoded(
        self, episode: int, field: str, steps: rr.Rows
    ) -> Sequence[codecs.Bytes] | None:
        leaf = self._leaves.get(field)
        if leaf is None or leaf.encoding != "image" or field in self._padded:
            return None
        values = Values(leaf, self._examples([episode]), str(self._files[episode]))
        return values.encoded(steps, self._shape(episode, field))

    def _bunches(self, episodes: list[int]) -> Iterator[list[int]]:
        bunch: list[int] = []
        total = 0
        for episode in episodes:
            bunch.append(episode)
            total += self._spans[episode][1]
            if total >= _BUNCH_BYTES or episode == episodes[-1]:
                yield bunch
                bunch, total = [], 0

    def _decode(
        self,
        bunch: list[int],
        examples: Sequence[Example],
        fields: list[str],
        steps: rr.Rows,
        put: rr.Rows,
    ) -> Iterator[tuple[str, Block]]:
        """Decode steps that count through the episodes of a bunch."""
        if not len(steps):
            return
        distinct, take = np.unique(steps, return_inverse=True)  # Windows repeat steps.
        if len(distinct) == len(steps):
            distinct, take = steps, np.arange(len(steps))
        file, length = str(self._files[bunch[0]]), self._steps[bunch].sum()
        for field in fields:
            name = self._masks.get(field, field)
            try:
                values, shape = (
                    Values(self._leaves[name], examples, file),
                    self._shape(bunch[0], name),
                )
                if len(values) != length:
                    raise rr.DataError("changed after it was opened", file)
                count = max(1, _BLOCK_BYTES // max(math.prod(shape), 1))
                for first in range(0, len(distinct), count):
                    rows = distinct[first : first + count]
                    if name in self._padded:
                        data = values.padded(rows, shape)[field != name]
                    else:
                        data = values.rows(rows, shape)
                    if len(rows) == len(distinct):
                        yield field, Block(data, take, put)
                    else:
                        own = (take >= first) & (take < first + count)
                        yield field, Block(data, take[own] - first, put[own])
            except rr.DataError as error:
                error.locate(field=name)
                raise

    def _shape(self, episode: int, field: str) -> Place:
        own = self._shapes.get(field)
        return own[episode] if own else self.specs[field].fixed_shape

    def _examples(self, episodes: list[int]) -> list[Example]:
        examples: list[Example] = []
        for source, own in groupby(episodes, self._files.__getitem__):
            with source.reader() as file:
                examples += (self._example(file, episode) for episode in own)
        return examples

    def _example(self, file: codecs.RangeReader, episode: int) -> Example:
        """A large record is verified at its first read, so a few steps need not cost all of it."""
        offset, size = self._spans[episode]
        trusted = size >= _WORTH_MAPPING and episode in self._verified
        payload = (codecs.map_record if trusted else codecs.read_record)(file, offset)
        if len(payload) != size:
            raise rr.DataError("changed after it was opened", file.name)
        self._verified.add(episode)
        return codecs.parse_example(payload, file.name)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_verified": set()}


def _default_kind(leaf: Leaf, shape: Sequence[int | None]) -> rr.Spec:
    if leaf.encoding == "image":
        return rr.Spec((), leaf.dtype, "image")
    return rr.Spec.infer([n or 0 for n in shape], leaf.dtype)
