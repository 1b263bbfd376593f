"""Reading the `replay-buffer` format: arrays in `data/`, cut into episodes by `episode_ends`."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import interpreting, read_json, require_version
from rollreg.support import abridged
from rollreg_zarr.array import ZarrArray, metadata_file
from rollreg_zarr.column import ZarrColumn

EPISODE_ENDS = "meta/episode_ends"
SIDECAR_KEY, SIDECAR_VERSION = "rollreg", 1
MAX_EPISODE_STEPS = 100_000_000
MAX_METADATA_BYTES = 64 << 20

_SMALLEST_PICTURE = 16
_DEEPEST_GROUP = 8


def is_replay_buffer(source: rr.Source) -> bool:
    """Say whether the source is a store, or has only folders that are."""
    return _is_store(source) or source.has_only_folders(_is_store)


def _is_store(folder: rr.Source) -> bool:
    return any((folder / EPISODE_ENDS / name).is_file() for name in (".zarray", "zarr.json"))


def list_splits(source: rr.Source) -> list[str]:
    """List the folders that are stores, or none if the source is one itself."""
    return [] if _is_store(source) else source.folders(_is_store)


def open_replay_buffer(
    source: rr.Source, *, split: str | None = None, missing_chunks: str = "error"
) -> rr.Dataset:
    """Open a store. Each array in `data/` is a field, and the rest of `meta/` is metadata.

    Args:
        source: The Zarr folder or zip.
        split: Which store, if there is a folder for each split.
        missing_chunks: With "error", a chunk without a file is a fault of its episodes. With
            "fill" it holds the array's fill value, as it does for zarr. That suits a store whose
            writer left out such chunks, as zarr 3 does by default.

    Raises:
        DataError: `episode_ends` or an array's metadata is missing or damaged.
    """
    if missing_chunks not in ("error", "fill"):
        raise rr.UsageError(f"missing_chunks is 'error' or 'fill', not {missing_chunks!r}")
    store, fill_missing = source / (split or ""), missing_chunks == "fill"
    ends = _open_episode_ends(store, fill_missing)
    lengths = _episode_lengths(ends)
    steps = sum(lengths)
    attributes, sidecar = _read_attributes(store, lengths)
    known = sidecar.specs if sidecar else {}

    columns, unread = {}, []
    for name, array in _arrays(store / "data", fill_missing):
        if not array.shape or array.dtype.kind not in "biufcO":
            unread.append(f"data/{name}")
            continue
        if array.shape[0] > steps:
            warnings.warn(str(_stray_rows(name, array, steps)), rr.RollregWarning, stacklevel=2)
        columns[name] = ZarrColumn(array, steps, _spec(array, known.get(name)), ends.version)
    if not columns:
        raise rr.DataError("expected arrays with a row for each step", store / "data")

    meta = attributes | (sidecar.meta if sidecar else {})
    episode_meta = sidecar.episode_meta if sidecar else [{} for _ in lengths]
    for name, array in _arrays(store / "meta", fill_missing):
        if not _fits_metadata(array):
            unread.append(f"meta/{name}")
        elif array.shape[:1] != (len(lengths),):
            meta[name] = _plain(array.read())
        elif f"meta/{name}" != EPISODE_ENDS:
            for own, value in zip(episode_meta, array.read(), strict=True):
                own[name] = _plain(value)
    if unread:
        meta["unread_arrays"] = unread
        message = f"{store}: left out {abridged(unread)}, as neither fields nor small metadata"
        warnings.warn(message, rr.RollregWarning, stacklevel=2)
    return rr.Dataset(
        columns,
        lengths,
        ids=sidecar.ids if sidecar else None,
        stored_at=sidecar.stored_at if sidecar else None,
        episode_meta=episode_meta,
        meta=meta,
    )


def check_replay_buffer(
    source: rr.Source, *, split: str | None = None, missing_chunks: str = "error"
) -> Iterator[rr.Fault]:
    """Report arrays that have rows after the last episode's, as a killed recording leaves."""
    store, fill_missing = source / (split or ""), missing_chunks == "fill"
    steps = sum(_episode_lengths(_open_episode_ends(store, fill_missing)))
    for name, array in _arrays(store / "data", fill_missing):
        if array.shape and array.shape[0] > steps:
            yield _stray_rows(name, array, steps)


def _stray_rows(name: str, array: ZarrArray, steps: int) -> rr.Fault:
    problem = f"has {array.shape[0]} rows, of which only the first {steps} belong to an episode"
    return rr.Fault(str(array.version.file), None, name, problem)


def _arrays(
    group: rr.Source, fill_missing: bool, depth: int = 0
) -> Iterator[tuple[str, ZarrArray]]:
    """Yield every array below a group, with its path from there."""
    for child in filter(rr.Source.is_dir, group.glob("*")):
        if file := metadata_file(child):
            yield child.name, ZarrArray(file, fill_missing)
        elif _is_group(child) and depth < _DEEPEST_GROUP:
            for name, array in _arrays(child, fill_missing, depth + 1):
                yield f"{child.name}/{name}", array
        else:  # Copying with a shell's `*` loses the hidden files, and must not lose a field.
            raise rr.DataError("missing: the folder is no array without it", child / ".zarray")


def _is_group(folder: rr.Source) -> bool:
    return (folder / ".zgroup").exists() or (folder / "zarr.json").exists()


def _open_episode_ends(store: rr.Source, fill_missing: bool) -> ZarrArray:
    file = metadata_file(store / EPISODE_ENDS) or store / EPISODE_ENDS / ".zarray"
    ends = ZarrArray(file, fill_missing)
    if len(ends.shape) != 1 or ends.dtype.kind not in "iuf" or not _fits_metadata(ends):
        problem = f"expected a number for each episode, in 64 MiB, found {ends.dtype} {ends.shape}"
        raise rr.DataError(problem, file)
    return ends


def _fits_metadata(array: ZarrArray) -> bool:
    rows = array.shape[0] if array.shape else 1
    return array.dtype.kind in "biufcO" and rows * max(array.row_bytes, 1) <= MAX_METADATA_BYTES


def _episode_lengths(ends: ZarrArray) -> list[int]:
    values = ends.read()
    with np.errstate(invalid="ignore"):
        lengths = np.diff(values.astype(np.float64), prepend=0)
        sound = (lengths >= 0) & (lengths <= MAX_EPISODE_STEPS) & (lengths % 1 == 0)
    if not sound.all():
        episode = int(sound.argmin())
        raise rr.DataError(
            f"episode {episode} ends at {values[episode]}, but an episode has 0 to "
            f"{MAX_EPISODE_STEPS:,} steps, and this one would have {lengths[episode]:,.0f}",
            ends.version.file.parent,
        )
    return list(lengths.astype(np.int64).tolist())


def _read_attributes(
    store: rr.Source, lengths: list[int]
) -> tuple[dict[str, Any], rr.Sidecar | None]:
    """Return the store's own attributes, and the sidecar among them if rollreg wrote it."""
    version_2, version_3 = store / ".zattrs", store / "zarr.json"
    file = version_2 if version_2.exists() else version_3
    if not file.exists():
        return {}, None
    with interpreting(file):
        content = read_json(file)
        attributes = dict(content if file == version_2 else content.get("attributes", {}))
        if (description := attributes.pop(SIDECAR_KEY, None)) is None:
            return attributes, None
        require_version(description["version"], SIDECAR_VERSION, file)
    sidecar = rr.Sidecar(description, file)
    sidecar.require_lengths(lengths)
    return attributes, sidecar


def _spec(array: ZarrArray, written: rr.Spec | None) -> rr.Spec:
    """Describe a row. Frames are often stored as floats here, so those count as images too."""
    shape = array.shape[1:]
    spec = rr.Spec.infer(shape, array.dtype)
    if written:
        return replace(spec, kind=written.kind, channels_first=written.channels_first)
    is_picture = len(shape) == 3 and shape[2] in (1, 3, 4) and min(shape[:2]) >= _SMALLEST_PICTURE
    return replace(spec, kind="image") if is_picture and spec.dtype.kind == "f" else spec


def _plain(value: Any) -> Any:
    """Return a single value as Python's own, and an array as it is."""
    return np.asarray(value).item() if np.ndim(value) == 0 else value
