"""The fields of a split, which share each episode's record."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.columns import Access, Block, EpisodeGroup, Survey
from rollreg_rlds.index import LARGEST_PADDED, Record, list_keys
from rollreg_rlds.records import Entry, Records
from rollreg_rlds.schema import Leaf
from rollreg_rlds.values import Lookup, Place, Values, mask_rank

MASK = "{}_mask"
_BLOCK_BYTES = 1 << 18  # A block is still in the CPU's cache when it is copied into the batch.


class Fields(EpisodeGroup):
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
        self._records = Records(entries, list_keys(leaves))
        self._steps = np.array(
            [sound[i].steps if i in sound else 0 for i in range(len(entries))], int
        )
        self._ends = self._steps.cumsum()
        self._leaves = {leaf.name: leaf for leaf in leaves}
        self._shapes: dict[str, dict[int, Place]] = {}
        self._padded: set[str] = set()
        self._masks: dict[str, str] = {}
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
            raise rr.DataError(
                f"cannot be padded to {largest}", self._records.files[0], field=leaf.name
            )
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
        return [self._records.files[episode]]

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
        for bunch in self._records.bunches(sorted(set(np.concatenate(owners).tolist()))):
            features = self._records.read(bunch)
            shifts = self._ends[bunch] - self._steps[bunch].cumsum()
            for (fields, rows), own in zip(requests, owners, strict=True):
                put = np.flatnonzero((own >= bunch[0]) & (own <= bunch[-1]))
                steps = rows[put] - shifts[np.searchsorted(bunch, own[put])]
                try:
                    yield from self._decode(bunch[0], features, fields, steps, put)
                except rr.DataError:
                    for _ in super().blocks(wanted):  # One by one, it names the right shard.
                        pass
                    raise

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        features = self._records.read([episode])
        for field, steps in wanted.items():
            yield from self._decode(episode, features, [field], steps, np.arange(len(steps)))

    def episode_encoded(
        self, episode: int, field: str, steps: rr.Rows
    ) -> Sequence[codecs.Bytes] | None:
        leaf = self._leaves.get(field)
        if leaf is None or leaf.encoding != "image" or field in self._padded:
            return None
        values = Values(leaf, self._records.read([episode]), str(self._records.files[episode]))
        return values.encoded(steps, self._shape(episode, field))

    def _decode(
        self, episode: int, features: Lookup, fields: list[str], steps: rr.Rows, put: rr.Rows
    ) -> Iterator[tuple[str, Block]]:
        """Decode steps that count through a bunch of episodes, of which this is the first."""
        distinct, take = steps, np.arange(len(steps))
        if len(set(steps.tolist())) < len(steps):  # Windows repeat steps.
            distinct, take = np.unique(steps, return_inverse=True)
        file = str(self._records.files[episode])
        for field in fields:
            name = self._masks.get(field, field)
            values, shape = Values(self._leaves[name], features, file), self._shape(episode, name)
            count = max(
                1, _BLOCK_BYTES // max(math.prod(shape) * self.specs[name].dtype.itemsize, 1)
            )
            for first in range(0, len(distinct), count):
                rows = distinct[first : first + count]
                try:
                    if name in self._padded:
                        data = values.padded(rows, shape)[field != name]
                    else:
                        data = values.rows(rows, shape)
                except rr.DataError as error:
                    error.locate(field=name)
                    raise
                if distinct is steps:
                    yield field, Block(data, take[: len(rows)], put[first : first + count])
                else:
                    own = (take >= first) & (take < first + count)
                    yield field, Block(data, take[own] - first, put[own])

    def _shape(self, episode: int, field: str) -> Place:
        own = self._shapes.get(field)
        return own[episode] if own else self.specs[field].fixed_shape


def _default_kind(leaf: Leaf, shape: Sequence[int | None]) -> rr.Spec:
    if leaf.encoding == "image":
        return rr.Spec((), leaf.dtype, "image")
    return rr.Spec.infer([n or 0 for n in shape], leaf.dtype)
