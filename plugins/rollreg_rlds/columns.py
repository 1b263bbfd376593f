"""The fields of a split, which share each episode's record."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.columns import Access, Block, EpisodeGroup, Survey
from rollreg_rlds.index import LARGEST_PADDED, Record
from rollreg_rlds.schema import Leaf
from rollreg_rlds.values import Place, Values, mask_rank

MASK = "{}_mask"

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
        self._offsets = {i: record.offset for i, record in sound.items()}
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

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        whole = all(len(steps) >= self._length(episode) for steps in wanted.values())
        example = self._example(episode, verify=whole)
        for field, steps in wanted.items():
            name, put = self._masks.get(field, field), np.arange(len(steps))
            rows, take = steps, put
            if self._leaves[name].encoding != "none" and not (steps[1:] > steps[:-1]).all():
                rows, take = np.unique(steps, return_inverse=True)  # Windows repeat steps.
            try:
                values, shape = self._values(example, episode, name), self._shape(episode, name)
                if name in self._padded:
                    data = values.padded(rows, shape)[field != name]
                else:
                    data = values.rows(rows, shape)
            except rr.DataError as error:
                error.locate(field=name)
                raise
            yield field, Block(data, take, put)

    def episode_encoded(
        self, episode: int, field: str, steps: rr.Rows
    ) -> Sequence[codecs.Bytes] | None:
        leaf = self._leaves.get(field)
        if leaf is None or leaf.encoding != "image" or field in self._padded:
            return None
        values = self._values(self._example(episode, verify=False), episode, field)
        return values.encoded(steps, self._shape(episode, field))

    def _length(self, episode: int) -> int:
        length = self.lengths[episode]
        return length if isinstance(length, int) else 0

    def _shape(self, episode: int, field: str) -> Place:
        own = self._shapes.get(field)
        return own[episode] if own else self.specs[field].fixed_shape

    def _example(self, episode: int, verify: bool) -> dict[str, codecs.Feature]:
        """A record is verified at its first read, since a few steps of it need not cost it all."""
        verify = verify or episode not in self._verified
        with self._files[episode].reader() as file:
            read = codecs.read_record if verify else codecs.map_record
            example = codecs.parse_example(read(file, self._offsets[episode]), file.name)
        self._verified.add(episode)
        return example

    def _values(self, example: Mapping[str, codecs.Feature], episode: int, field: str) -> Values:
        values = Values(self._leaves[field], example, str(self._files[episode]))
        if len(values) != self._length(episode):
            raise rr.DataError("changed after it was opened", self._files[episode])
        return values

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_verified": set()}


def _default_kind(leaf: Leaf, shape: Sequence[int | None]) -> rr.Spec:
    if leaf.encoding == "image":
        return rr.Spec((), leaf.dtype, "image")
    return rr.Spec.infer([n or 0 for n in shape], leaf.dtype)
