"""The fields of a split, which share each episode's record."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

import rollreg as rr
from rollreg import codecs
from rollreg.columns import Access, Block, EpisodeGroup, Ranges, Survey
from rollreg_rlds.index import LARGEST_PADDED, Record, list_keys
from rollreg_rlds.records import Entry, Records
from rollreg_rlds.schema import Leaf
from rollreg_rlds.values import Shape, Values, mask_rank

MASK = "{}_mask"


class _Request(NamedTuple):
    """The sorted steps that are wanted of some fields, and their positions in the request."""

    fields: list[str]
    episodes: rr.Rows
    steps: rr.Rows
    put: rr.Rows

    def within(self, first: int, last: int) -> Self:
        """Return the part of it that lies in the episodes from `first` to `last`."""
        own = slice(*self.episodes.searchsorted([first, last + 1]))
        return self._replace(episodes=self.episodes[own], steps=self.steps[own], put=self.put[own])

    def cover(self, in_parts: rr.Array, lengths: rr.Rows) -> tuple[rr.Rows, rr.Rows]:
        """Choose the runs of steps to read.

        Args:
            in_parts: For each wanted step, whether it can be read without the rest of its episode.
            lengths: The length of every episode.

        Returns:
            The runs as the spans that `Records.read` takes, with 0 for the number of the list; and
            the place of each wanted step among the steps of all the runs.
        """
        episodes, steps = self.episodes, self.steps
        breaks = (episodes[1:] != episodes[:-1]) | (in_parts[1:] & (steps[1:] > steps[:-1] + 1))
        begins, ends = np.concatenate([[True], breaks]), np.concatenate([breaks, [True]])
        owners, partial = episodes[begins], in_parts[begins]
        firsts, stops = steps[begins] * partial, np.where(partial, steps[ends] + 1, lengths[owners])
        shifts = (stops - firsts).cumsum() - stops
        runs = np.array([owners, np.zeros_like(owners), firsts, stops])
        return runs, steps + shifts[begins.cumsum() - 1]


class Fields(EpisodeGroup):
    """The fields of a split. A read takes only the lists and steps that it needs from each record.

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
        self._keys = {key: number for number, key in enumerate(list_keys(leaves))}
        self._records = Records(entries, len(self._keys))
        self._episodes_at = Ranges(self._records.steps)
        self._leaves = {leaf.name: leaf for leaf in leaves}
        self._shapes: dict[str, dict[int, Shape]] = {}
        self._padded: set[str] = set()
        self._masks: dict[str, str] = {}
        specs: dict[str, rr.Spec] = {}
        for leaf in leaves:
            shape = leaf.row_shape
            if None in shape:
                shape = self._find_shape(leaf, {i: r for i, r in sound.items() if r.steps}, pad)
            like = kinds.get(leaf.name) or _default_kind(leaf, shape)
            specs[leaf.name] = rr.Spec(shape, leaf.dtype, like.kind, like.channels_first)
            if leaf.name in self._padded:
                specs[self._add_mask(leaf.name)] = rr.Spec(shape[: mask_rank(leaf)], bool)
        lengths = [r.steps if isinstance(r, Record) else r for _, r in entries]
        super().__init__(Survey(specs, lengths))

    def _find_shape(
        self, leaf: Leaf, records: Mapping[int, Record], pad: bool
    ) -> tuple[int | None, ...]:
        """Return the shape of a field with unknown dimensions, and record whether it is padded."""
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

    def episode_decoded_with(self, episode: int, field: str, step: int) -> range:
        """Return the step alone if its list has a table of items, and else the whole episode."""
        leaf = self._leaves[self._masks.get(field, field)]
        if self._records.has_table[episode, self._keys[leaf.keys.items]]:
            return range(step, step + 1)
        return range(self._records.steps[episode])

    def episode_files(self, episode: int, field: str) -> Iterable[rr.Source]:
        return [self._records.files[episode]]

    def fingerprint(self, field: str, rows: rr.Rows) -> object:
        """Add each record's place in its shard, which moves if an earlier shard is replaced."""
        episodes = np.unique(self._episodes_at.locate(rows)[0]).tolist()
        return super().fingerprint(field, rows), list(map(self._records.place, episodes))

    def check_episode(self, episode: int, field: str, *, deep: bool) -> None:
        super().check_episode(episode, field, deep=deep)
        self._records.check(episode, deep=deep)

    def blocks(self, wanted: Mapping[str, rr.Rows]) -> Iterator[tuple[str, Block]]:
        """Yield the wanted rows. Several episodes are read and decoded as if they were one."""
        if any(self.specs[field].varies for field in wanted):
            yield from super().blocks(wanted)
            return
        try:
            yield from self._blocks(wanted)
        except rr.DataError:
            for _ in super().blocks(wanted):  # Retry by episode, to name the right shard.
                pass
            raise

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        start = self._episodes_at.bounds[episode]
        return self._blocks({field: start + steps for field, steps in wanted.items()})

    def episode_encoded(
        self, episode: int, field: str, steps: rr.Rows
    ) -> Sequence[codecs.Bytes] | None:
        leaf = self._leaves.get(field)
        if leaf is None or leaf.encoding != "image" or field in self._padded:
            return None
        request = self._request([field], self._episodes_at.bounds[episode] + steps)
        ((_, values, rows, _),) = self._read([request])
        return values.encoded(rows[request.put.argsort()], self._shape(episode, field))

    def _request(self, fields: list[str], rows: rr.Rows) -> _Request:
        put = rows.argsort(kind="stable")
        return _Request(fields, *self._episodes_at.locate(rows[put]), put)

    def _blocks(self, wanted: Mapping[str, rr.Rows]) -> Iterator[tuple[str, Block]]:
        alike: dict[bytes, list[str]] = {}
        for field, rows in wanted.items():
            alike.setdefault(rows.tobytes(), []).append(field)
        requests = [self._request(fields, wanted[fields[0]]) for fields in alike.values()]
        owners = np.concatenate([request.episodes for request in requests])
        for group in self._records.groups(*np.unique(owners, return_counts=True)):
            own = [request.within(group[0], group[-1]) for request in requests]
            for field, values, rows, put in self._read([r for r in own if len(r.put)]):
                name = self._masks.get(field, field)
                shape = self._shape(int(group[0]), name)
                try:
                    if name in self._padded:
                        blocks = values.padded_blocks(rows, shape, mask=field != name)
                    else:
                        blocks = values.blocks(rows, shape)
                    for data, take, positions in blocks:
                        yield field, Block(data, take, put[positions])
                except rr.DataError as error:
                    error.locate(field=name)
                    raise

    def _read(self, requests: list[_Request]) -> Iterator[tuple[str, Values, rr.Rows, rr.Rows]]:
        """Read all that is requested at once.

        Yields:
            Each field, what was read of it, the wanted rows of that, and their `put`.
        """
        spans, fields, count = [], [], 0
        for request in requests:
            covers: dict[bytes, tuple[rr.Rows, rr.Rows]] = {}
            for field in request.fields:
                leaf = self._leaves[self._masks.get(field, field)]
                in_parts = self._records.has_table[request.episodes, self._keys[leaf.keys.items]]
                if (alike := in_parts.tobytes()) not in covers:
                    covers[alike] = request.cover(in_parts, self._records.steps)
                runs, rows = covers[alike]
                places = {}
                for key in leaf.keys.all:
                    spans.append(own_spans := runs.copy())
                    own_spans[1], places[key] = self._keys[key], slice(count, count + runs.shape[1])
                    count += runs.shape[1]
                fields.append((field, leaf, places, rows, request))
        contents = self._records.read(np.concatenate(spans, axis=1))
        for field, leaf, places, rows, request in fields:
            file = str(self._records.files[request.episodes[0]])
            features = {
                key: codecs.Feature(
                    key, self._records.kind(request.episodes, self._keys[key]), contents[own], file
                )
                for key, own in places.items()
            }
            yield field, Values(leaf, features.__getitem__, file), rows, request.put

    def _shape(self, episode: int, field: str) -> Shape:
        own = self._shapes.get(field)
        return own[episode] if own else self.specs[field].fixed_shape


def _default_kind(leaf: Leaf, shape: Sequence[int | None]) -> rr.Spec:
    if leaf.encoding == "image":
        return rr.Spec((), leaf.dtype, "image")
    return rr.Spec.infer([n or 0 for n in shape], leaf.dtype)
