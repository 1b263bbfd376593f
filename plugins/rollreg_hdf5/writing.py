"""What the writers share: planning an episode's arrays, writing them, and joining the parts.

Each part is an HDF5 file with a group for each episode, named by its position. The output is
one file, into which HDF5 copies those groups.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, array_bytes, runs_to_write
from rollreg.support import abridged
from rollreg_hdf5.library import import_h5py
from rollreg_hdf5.notes import (
    ATTRIBUTE,
    episode_note,
    is_storable_text,
    native_attributes,
    with_entry,
)

PART_FILE = "episodes.part"


class PlannedArray(NamedTuple):
    """An array that each episode's group gets.

    Attributes:
        path: Its name in the group.
        field: The field that fills it.
        final_row: The field whose last step is appended as one more row, if any. It is `field`
            itself, or its twin that is one step ahead.
        skips_first: Whether the first step is left out, so that the array is one step ahead.
        converted: The spec of a row, if the values have to take another shape or dtype.
        encoded: Whether each row is an image file.
    """

    path: str
    field: str
    final_row: str | None = None
    skips_first: bool = False
    converted: rr.Spec | None = None
    encoded: bool = False


def next_field(data: rr.Dataset, field: str) -> str | None:
    """Return the field's twin that is one step ahead, if it has one with the same spec."""
    twin = data.roles.next_of(field)
    return twin if twin and data.specs[twin] == data.specs[field] else None


def general_refusals(
    splits: rr.Splits, specs: Mapping[str, rr.Spec], arrays: Sequence[PlannedArray]
) -> list[str]:
    """Return what no HDF5 layout can hold of this data, each with the way out."""
    refusals = rr.Writer.unstorable_metadata(splits)
    paths = Counter(array.path for array in arrays)
    folders = {f for path in paths for f in accumulate(path.split("/")[:-1], "{}/{}".format)}
    for path, field, *_ in arrays:
        if not is_storable_text(path) or {"", "."} & set(path.split("/")):
            refusals.append(f"{field!r} cannot name an HDF5 array: rename it with --rename")
        elif paths[path] > 1 or path in folders:
            refusals.append(f"{field!r} clashes with another field at {path!r}: use --rename")
        if specs[field].dtype.kind not in "biufcO":
            refusals.append(f"HDF5 has no {specs[field].dtype}: map {field!r} with Cast first")
    for data in splits.values():
        if any(spec.widen(specs[name]) != specs[name] for name, spec in data.specs.items()):
            refusals.append("the splits differ in the shape or dtype of a field: map it to one")
        if empty := [e.id for e in data.episodes if e.readable and not len(e)]:
            advice = "leave them out with --drop-episodes"
            refusals.append(f"the layout has no empty episodes, but {abridged(empty)}: {advice}")
    return list(dict.fromkeys(refusals))


def renaming_notes(names: Mapping[str, str]) -> list[str]:
    """Return a note for each field that reads back under another name."""
    return [f"{old!r} reads back as {new!r}" for old, new in names.items() if old != new]


@contextmanager
def created(path: Path) -> Iterator[Any]:
    """Yield the root group of a new HDF5 file, whose bytes depend only on what is written."""
    with path.open("w+b") as stream, import_h5py().File(stream, "w") as root:
        yield root


def write_episode(
    group: Any, episode: rr.Episode, specs: Mapping[str, rr.Spec], arrays: Sequence[PlannedArray]
) -> None:
    """Write an episode's arrays into h5py's group, a run of steps at a time, and its metadata.

    Raises:
        DataError: HDF5 cannot hold a text, or a field's twin is not one step ahead of it.
    """
    writers = [_ArrayWriter(group, array, episode) for array in arrays]
    images = {name: None for a in arrays if a.encoded for name in (a.field, a.final_row or a.field)}
    used = {name for array in arrays for name in (array.field, array.final_row)}
    specs = {name: spec for name, spec in specs.items() if name in used}
    starts = dict.fromkeys(specs, 0)
    for field, run in runs_to_write(episode, specs, images):
        values = _as_stored(run, episode, field)
        for writer in writers:
            writer.take(field, starts[field], values)
        starts[field] += len(values)
    for writer in writers:
        writer.require_twins_agree()
    attributes = native_attributes(episode.meta)
    attributes.pop("id", None)  # Minari numbers its episodes under this name.
    group.attrs.update(attributes)
    group.attrs[ATTRIBUTE] = episode_note(episode, omit=attributes)


def _as_stored(run: rr.Array | list[Bytes], episode: rr.Episode, field: str) -> rr.Array:
    """Return steps with the dtype that h5py needs for text and for files of any length."""
    h5py = import_h5py()
    if isinstance(run, list):
        files = np.empty(len(run), h5py.vlen_dtype(np.uint8))
        for row, data in enumerate(run):
            files[row] = np.frombuffer(data, np.uint8)
        return files
    if not run.dtype.hasobject:
        return run
    if not all(map(is_storable_text, run.flat)):
        problem = "HDF5 cannot hold text with a NUL, or that is not valid Unicode"
        raise rr.DataError(problem, episode=episode.id, field=field)
    return run.astype(h5py.string_dtype())


class _ArrayWriter:
    """Fills one array of one episode from runs of steps, which come in order for each field."""

    def __init__(self, group: Any, planned: PlannedArray, episode: rr.Episode) -> None:
        self._group, self._planned, self._episode = group, planned, episode
        self._array: Any = None
        self._has_twin = planned.final_row not in (None, planned.field)
        # Checksums of the field without its first step, and of the twin without its last.
        self._checksum = self._twin_checksum = 0

    def take(self, field: str, start: int, values: rr.Array) -> None:
        """Write what belongs here of a field's steps from `start` on."""
        planned, steps = self._planned, len(self._episode)
        is_last_run = start + len(values) == steps
        if field == planned.field:
            after_first = values if start else values[1:]
            if planned.skips_first:
                self._write(max(start - 1, 0), after_first)
            else:
                self._write(start, values)
            if self._has_twin:
                self._checksum = _crc(after_first, self._checksum)
        elif field == planned.final_row:
            self._twin_checksum = _crc(values[:-1] if is_last_run else values, self._twin_checksum)
        if field == planned.final_row and is_last_run:
            self._write(steps - planned.skips_first, values[-1:])

    def require_twins_agree(self) -> None:
        """Raise a `DataError` if keeping only the twin's last step has lost any of its values."""
        if self._checksum != self._twin_checksum:
            field, twin = self._planned.field, self._planned.final_row
            raise rr.DataError(
                f"is not always the next step's {field!r}, but the layout stores both as one "
                "array: leave it out with --fields",
                episode=self._episode.id,
                field=twin,
            )

    def _write(self, row: int, values: rr.Array) -> None:
        planned = self._planned
        if spec := planned.converted:
            values = values.reshape(len(values), *spec.fixed_shape).astype(spec.dtype)
        if self._array is None:
            rows = len(self._episode) + (planned.final_row is not None) - planned.skips_first
            shape = (rows, *values.shape[1:])
            self._array = self._group.create_dataset(planned.path, shape, values.dtype)
        if math.prod(values.shape):
            # Indexing would take files of equal length for one more dimension.
            place = np.s_[row : row + len(values)]
            self._array.write_direct(np.ascontiguousarray(values), dest_sel=place)


def _crc(values: rr.Array, checksum: int) -> int:
    if not values.dtype.hasobject:
        return crc32(array_bytes(values), checksum)
    for value in values.flat:
        checksum = crc32(
            b"\0", crc32(value.encode() if isinstance(value, str) else value, checksum)
        )
    return checksum


def copy_episodes(
    parts: Sequence[rr.Part], parent: Any, prefix: str
) -> Iterator[tuple[rr.Part, Any]]:
    """Copy the parts' episodes into h5py's group as `<prefix>0` and so on.

    Yields:
        Each episode's part and its new group, for the layout's own attributes.
    """
    # Episodes of different parts overlap too, so their positions have to be on one line.
    entries = rr.Sidecar.describe(rr.concat(part.dataset for part in parts))["episodes"]
    number = 0
    for part in parts:
        with (part.folder / PART_FILE).open("rb") as stream, import_h5py().File(stream) as root:
            for index in range(len(part.dataset.episodes)):
                root.copy(str(index), parent, name := f"{prefix}{number}")
                group = parent[name]
                group.attrs[ATTRIBUTE] = with_entry(group.attrs[ATTRIBUTE], entries[number])
                yield part, group
                number += 1
