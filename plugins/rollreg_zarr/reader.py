"""Reading the `replay-buffer` format: arrays in `data/`, cut into episodes by `episode_ends`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import interpreting, require_version
from rollreg_zarr import store, videos
from rollreg_zarr.array import ZarrArray, metadata_file
from rollreg_zarr.column import ZarrColumn, row_spec

EPISODE_ENDS = "meta/episode_ends"
SIDECAR_KEY, SIDECAR_VERSION = "rollreg", 1
MAX_EPISODE_STEPS = 100_000_000

_BESIDE_VIDEOS = "replay_buffer.zarr"


def is_replay_buffer(source: rr.Source) -> bool:
    """Say whether the source is a store, has one beside videos, or has only folders that are."""
    return _is_store(_store_in(source)) or source.has_only_folders(_is_store)


def _is_store(folder: rr.Source) -> bool:
    return any((folder / EPISODE_ENDS / name).is_file() for name in (".zarray", "zarr.json"))


def _store_in(source: rr.Source) -> rr.Source:
    """Return the store of a real robot's recording, and any other source as it is."""
    return source / _BESIDE_VIDEOS if (source / _BESIDE_VIDEOS).is_dir() else source


def list_splits(source: rr.Source) -> list[str]:
    """List the folders that are stores, or none if the source is one itself."""
    return [] if _is_store(_store_in(source)) else source.folders(_is_store)


def open_replay_buffer(
    source: rr.Source,
    *,
    split: str | None = None,
    missing_chunks: str = "error",
    fps: float | None = None,
) -> rr.Dataset:
    """Open a store. Each array in `data/` is a field, and the rest of `meta/` is metadata.

    Videos like `videos/0/1.mp4` beside a `replay_buffer.zarr` are cameras, such as `camera_1`.

    Args:
        source: The Zarr folder or zip, or the folder with `replay_buffer.zarr` and `videos`.
        split: Which store, if there is a folder for each split.
        missing_chunks: With "error", a chunk without a file is a fault of its episodes. With
            "fill" it holds the array's fill value, as it does for zarr. That suits a store whose
            writer left out such chunks, as zarr 3 does by default.
        fps: The rate of the steps, if the store does not show it.

    Raises:
        DataError: `episode_ends` or an array's metadata is missing or damaged.
        UsageError: `fps` contradicts the store.
    """
    root, fill_missing = _store_in(source / (split or "")), store.fills_missing(missing_chunks)
    ends = _open_episode_ends(root, fill_missing)
    lengths = _episode_lengths(ends)
    attributes, sidecar = _read_attributes(root, lengths)
    known = sidecar.specs if sidecar else {}
    columns: dict[str, rr.Column] = {}
    unread, tails = {}, {}
    for name, array in store.arrays(root / "data", fill_missing):
        if not array.shape or not array.is_readable:
            unread[f"data/{name}"] = "is not numbers or text with a row for each step"
            continue
        if array.shape[0] > sum(lengths):
            tails["unfinished"] = f"data/{name} {_stray_rows(name, array, sum(lengths)).message}"
        spec = row_spec(array, known.get(name))
        columns[name] = ZarrColumn(array, sum(lengths), spec, ends.version)
    if not columns:
        raise rr.DataError("expected arrays with a row for each step", root / "data")
    meta = attributes | (sidecar.meta if sidecar else {})
    episode_meta = sidecar.episode_meta if sidecar else [{} for _ in lengths]
    for name, array in store.arrays(root / "meta", fill_missing):
        if not store.fits_metadata(array):
            unread[f"meta/{name}"] = "is neither a field nor small metadata"
        elif array.shape[:1] != (len(lengths),):
            meta[name] = _plain(array.read())
        elif f"meta/{name}" != EPISODE_ENDS:
            for own, value in zip(episode_meta, array.read(), strict=True):
                own[name] = _plain(value)
    has_videos = root.name == _BESIDE_VIDEOS and (root.parent / videos.FOLDER).is_dir()
    clock = _clock(columns, lengths) if has_videos else None
    if (
        rate := _rate(meta.get("fps") or (clock and videos.rate_of(clock, lengths)), fps)
    ) is not None:
        meta["fps"] = rate
    if has_videos:
        cameras, lacking = videos.find_cameras(root.parent / videos.FOLDER, lengths, clock, rate)
        columns, unread = cameras | columns, unread | lacking
    options: dict[str, Any] = {"episode_meta": episode_meta, "meta": meta}
    options |= {"unread": unread, "unread_episodes": tails}
    return (
        sidecar.dataset(columns, **options) if sidecar else rr.Dataset(columns, lengths, **options)
    )


def _clock(columns: Mapping[str, rr.Column], lengths: Sequence[int]) -> rr.Column | None:
    """Return the column of times. Whole numbers are left alone, since their unit is unknown."""
    name = rr.Dataset(columns, lengths).roles.one("time")
    return columns[name] if name and columns[name].spec.dtype.kind == "f" else None


def _rate(stated: Any, given: Any) -> Any:
    if given is not None and (type(given) not in (int, float) or not 0 < given < np.inf):
        raise rr.UsageError(f"fps must be a number above 0, not {given!r}")
    if given and isinstance(stated, int | float) and not np.isclose(stated, given, rtol=0.05):
        raise rr.UsageError(f"fps={given} would relabel time, since the store has {stated:g} fps")
    return given or stated or None


def check_replay_buffer(
    source: rr.Source, *, split: str | None = None, missing_chunks: str = "error"
) -> Iterator[rr.Fault]:
    """Report arrays that have rows after the last episode's, as a killed recording leaves."""
    root, fill_missing = _store_in(source / (split or "")), store.fills_missing(missing_chunks)
    steps = sum(_episode_lengths(_open_episode_ends(root, fill_missing)))
    for name, array in store.arrays(root / "data", fill_missing):
        if array.shape and array.shape[0] > steps:
            yield _stray_rows(name, array, steps)


def _stray_rows(name: str, array: ZarrArray, steps: int) -> rr.Fault:
    problem = f"has {array.shape[0]} rows, of which only the first {steps} belong to an episode"
    return rr.Fault(str(array.version.file), None, name, problem)


def _open_episode_ends(root: rr.Source, fill_missing: bool) -> ZarrArray:
    file = metadata_file(root / EPISODE_ENDS) or root / EPISODE_ENDS / ".zarray"
    ends = ZarrArray(file, fill_missing)
    if len(ends.shape) != 1 or ends.dtype.kind not in "iuf" or not store.fits_metadata(ends):
        problem = f"expected a number for each episode, in 64 MiB, found {ends.dtype} {ends.shape}"
        raise rr.DataError(problem, file)
    return ends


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
    root: rr.Source, lengths: list[int]
) -> tuple[dict[str, Any], rr.Sidecar | None]:
    """Return the store's own attributes, and the sidecar among them if rollreg wrote it."""
    attributes, file = store.read_attributes(root), store.attributes_file(root)
    if (description := attributes.pop(SIDECAR_KEY, None)) is None:
        return attributes, None
    with interpreting(file):
        require_version(description["version"], SIDECAR_VERSION, file)
    sidecar = rr.Sidecar(description, file)
    sidecar.require_lengths(lengths)
    return attributes, sidecar


def _plain(value: Any) -> Any:
    """Return a single value as Python's own, and an array as it is."""
    return np.asarray(value).item() if np.ndim(value) == 0 else value
