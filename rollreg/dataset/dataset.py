"""The `Dataset`: named columns, and which of their rows make up episodes and samples."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rollreg.dataset import summary
from rollreg.dataset.episodes import Episode, Episodes
from rollreg.dataset.loader import Loader
from rollreg.dataset.order import checked_seed
from rollreg.dataset.reading import Batch, read_samples
from rollreg.dataset.splitting import split_table
from rollreg.dataset.table import EpisodeTable
from rollreg.dataset.windows import Anchors, Field, Offsets, Pad, windowed
from rollreg.errors import DataError, UsageError
from rollreg.kernels.arguments import indices as checked_indices
from rollreg.sources.source import Source
from rollreg.spec import Rows, Spec
from rollreg.storage.base import Column
from rollreg.storage.derived import Joined, Mapped
from rollreg.storage.ranges import Ranges
from rollreg.support.names import NameMap, unknown_name
from rollreg.transforms.base import Transform


@dataclass(frozen=True)
class Origin:
    """How a dataset was opened."""

    source: Source
    format: str
    options: Mapping[str, Any]


class Dataset:
    """Episodes of steps, each with the same fields. Immutable: a view reads and copies nothing.

    A sample is a step, or after `windows` a window. Users get one from `rollreg.open` or
    `rollreg.from_episodes`; this constructor is for formats.

    Args:
        columns: Each field's steps, with the episodes laid end to end.
        lengths: Each episode's number of steps; by default there is one episode. A `DataError`
            stands for an episode too damaged to count, which has no rows and raises when used.
        ids: A name for each episode; by default its position.
        episode_meta: A mapping for each episode.
        meta: What is known of the whole, such as `fps`.
        stored_at: For episodes that overlap: where each starts among the stored steps.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        lengths: Iterable[int | DataError] | None = None,
        *,
        ids: Iterable[object] | None = None,
        episode_meta: Iterable[Mapping[str, Any]] | None = None,
        meta: Mapping[str, Any] | None = None,
        stored_at: ArrayLike | None = None,
    ) -> None:
        for name, column in columns.items():
            if not isinstance(name, str) or not isinstance(column, Column):
                raise UsageError(f"expected names and Columns, not {name!r}: {type(column)}")
        if lengths is None:
            lengths = [len(column) for column in columns.values()][:1]
        self._fields = {name: Field(column, lineage=name) for name, column in columns.items()}
        self._table = EpisodeTable.build(lengths, ids, episode_meta, stored_at)
        self._anchors: Anchors | None = None
        self._meta = dict(meta or {})
        self._origin: Origin | None = None
        steps = int(self._table.lengths.sum())
        for name, column in columns.items():
            if len(column) != steps:
                file = next(iter(column.files(np.arange(min(len(column), 1)))), None)
                raise DataError(f"expected {steps} steps, found {len(column)}", file, field=name)

    def _view(self, **changes: Any) -> Dataset:
        view = object.__new__(Dataset)
        for name in ("fields", "table", "anchors", "meta", "origin"):
            setattr(view, f"_{name}", changes.get(name, getattr(self, f"_{name}")))
        return view

    @property
    def specs(self) -> Mapping[str, Spec]:
        """The shape, dtype and kind of one sample of each field."""
        return NameMap("field", {name: field.spec for name, field in self._fields.items()})

    @property
    def episodes(self) -> Episodes:
        """The episodes, in order."""
        return Episodes(self._fields, self._table)

    @property
    def meta(self) -> Mapping[str, Any]:
        """What the source says about the dataset as a whole."""
        return MappingProxyType(self._meta)

    @property
    def origin(self) -> Origin | None:
        """The source, format and options that it was opened with, if it was."""
        return self._origin

    @cached_property
    def _samples(self) -> Ranges:
        """Each episode's samples. An unreadable episode raises, so that none is lost silently."""
        self._table.require_readable(np.flatnonzero(self._table.lengths == 0))
        return Ranges((self._anchors or Anchors()).counts(self._table.lengths))

    def __len__(self) -> int:
        return self._samples.total

    def __getitem__(self, index: int | slice) -> dict[str, Any]:
        """One sample, or for a slice a batch."""
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(len(self))))
        if isinstance(index, str):
            raise TypeError(f"a Dataset takes a sample's number; try ds.episodes[0][{index!r}]")
        return self.__getitems__([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Several samples in one read. torch's DataLoader asks for them this way."""
        batch = self.take(indices)
        return [{name: rows[i] for name, rows in batch.items()} for i in range(len(indices))]

    def take(self, indices: ArrayLike) -> Batch:
        """Read samples into new arrays (samples, ...). Negative indices count from the end."""
        return self._read(_positions(indices, len(self)))

    def _read(self, samples: Rows, **options: Any) -> Batch:
        episodes, steps = self._samples.locate(samples)
        if self._anchors is not None:
            steps = self._anchors.before + steps * self._anchors.stride
        return read_samples(self._fields, self._table, episodes, steps, **options)

    def select(self, *fields: str) -> Dataset:
        """Keep only these fields, in this order."""
        return self._view(fields={name: self._field(name) for name in fields})

    def rename(self, mapping: Mapping[str, str]) -> Dataset:
        """Rename fields, from old to new."""
        for name, new in _by_field(mapping, "new name").items():
            self._field(name)
            _require_name(new)
        names = [mapping.get(name, name) for name in self._fields]
        if clashes := [name for name, count in Counter(names).items() if count > 1]:
            raise UsageError(f"renaming would give two fields named {clashes[0]!r}")
        return self._view(fields=dict(zip(names, self._fields.values(), strict=True)))

    def drop_meta(self, *keys: Any) -> Dataset:
        """Leave these keys out of the dataset's metadata, and out of each episode's."""
        known = dict.fromkeys(key for meta in (self._meta, *self._table.metas) for key in meta)
        for key in keys:
            if key not in known:
                raise unknown_name("key of metadata", key, map(str, known))

        def kept(meta: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in meta.items() if key not in keys}

        metas = np.fromiter(map(kept, self._table.metas), object)
        return self._view(table=replace(self._table, metas=metas), meta=kept(self._meta))

    def concat_fields(self, fields: Sequence[str], into: str) -> Dataset:
        """Replace fields by one that has them side by side, along their last axis."""
        self._require_steps("concat_fields")
        if isinstance(fields, str) or not fields:
            raise UsageError(f"concat_fields takes a list of fields, not {fields!r}")
        _require_name(into)
        joined = Joined([self._field(name).column for name in fields])
        kept = {name: field for name, field in self._fields.items() if name not in fields}
        if into in kept:
            raise UsageError(f"cannot join fields into {into!r}: that field exists")
        return self._view(fields=kept | {into: Field(joined, lineage=self._lineage(fields))})

    def map(self, transforms: Mapping[str, Transform]) -> Dataset:
        """Transform fields as they are read. This acts on stored steps, before any padding."""
        fields = dict(self._fields)
        for name, transform in _by_field(transforms, "transform").items():
            if not isinstance(transform, Transform):
                raise UsageError(f"{name!r} needs a Transform; wrap a function in transforms.Apply")
            field, others = self._field(name), [self._field(n).column for n in transform.reads]
            try:
                mapped = Mapped(field.column, transform, others)
            except UsageError as error:
                raise UsageError(f"cannot map {name!r}: {error}") from error
            lineage = self._lineage([name, *transform.reads])
            fields[name] = field._replace(column=mapped, lineage=lineage)
        return self._view(fields=fields)

    def subset(self, positions: ArrayLike | slice) -> Dataset:
        """Keep the episodes at these positions, in this order."""
        self._require_steps("subset")
        count = len(self._table)
        chosen = np.arange(count)[positions] if isinstance(positions, slice) else positions
        return self._view(table=self._table.pick(_positions(chosen, count)))

    def filter(self, predicate: Callable[[Episode], object]) -> Dataset:
        """Keep the episodes for which `predicate(episode)` is true."""
        self._require_steps("filter")
        return self.subset([i for i, episode in enumerate(self.episodes) if predicate(episode)])

    def split(
        self,
        fraction: float,
        *,
        by: Literal["episode", "step"] = "episode",
        shuffle: bool = False,
        seed: int = 0,
    ) -> tuple[Dataset, Dataset]:
        """Divide it into two datasets that share no stored step.

        Args:
            fraction: The share of the first.
            by: "episode" keeps episodes whole, and those that overlap together. "step" meets the
                fraction exactly, by cutting the episodes at the border in two.
            shuffle: Choose each side's episodes at random, rather than from the front.
            seed: For that choice.
        """
        self._require_steps("split")
        sides = split_table(
            self._table, fraction, by, checked_seed("seed", seed) if shuffle else None
        )
        return self._view(table=sides[0]), self._view(table=sides[1])

    def windows(
        self, offsets: Mapping[str, Offsets], *, stride: int = 1, pad: Pad = "drop"
    ) -> Dataset:
        """Make each sample a window around an anchor step. No window crosses an episode.

        Args:
            offsets: For each field, its steps relative to the anchor, which become a first axis.
                `{"next": ("obs", [1])}` windows a field under a new name. Fields that are not
                named give the anchor's step.
            stride: Steps between anchors, counted from each episode's first anchor.
            pad: "drop" keeps the anchors whose offsets all fit. "edge" and "zero" keep all, fill
                with the nearest step or with zeros, and add `<field>_valid`, true for real steps.
        """
        self._require_steps("windows")
        fields, anchors = windowed(self._fields, _by_field(offsets, "offsets"), stride, pad)
        return self._view(fields=fields, anchors=anchors)

    def batches(
        self,
        size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        shard: tuple[int, int] = (0, 1),
        drop_last: bool = False,
        workers: int | None = None,
    ) -> Loader:
        """Make a `Loader`.

        Args:
            size: Samples in a batch.
            shuffle: Give each epoch its own order.
            seed: For that order. All ranks need the same.
            shard: (rank, number of ranks). Every rank gets equally many samples, so up to
                `ranks - 1` from the end of an epoch's order are left out.
            drop_last: Leave out a short last batch.
            workers: Threads that read ahead; 0 for none. By default, one for each CPU, unless
                the batches are too small to gain from it.
        """
        return Loader(
            self,
            size,
            shuffle=shuffle,
            seed=seed,
            shard=shard,
            drop_last=drop_last,
            workers=workers,
        )

    def _field(self, name: str) -> Field:
        _require_name(name)
        if name not in self._fields:
            raise unknown_name("field", name, self._fields)
        return self._fields[name]

    def _lineage(self, names: Iterable[str]) -> object:
        return [self._fields[name].lineage for name in names]

    def _require_steps(self, action: str) -> None:
        if self._anchors is not None:
            raise UsageError(f"this dataset has windows: call {action} first, before windows")

    def __repr__(self) -> str:
        return summary.as_text(self)

    def _repr_html_(self) -> str:
        return summary.as_html(self)


def _require_name(name: object) -> None:
    if not isinstance(name, str):
        raise UsageError(f"expected the name of a field, not {name!r}")


def _by_field(given: Mapping[str, Any], what: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise UsageError(f"expected a dict like {{field: {what}}}, not {given!r}")
    return given


def _positions(values: ArrayLike, count: int) -> Rows:
    array = np.asarray(values)
    if array.dtype.kind == "i":
        array = array.astype(np.int64, copy=False)
        array = np.where((array < 0) & (array >= -count), array + count, array)
    return checked_indices(array, count)
