"""The `pickle` format: what `pickle.dump` or `np.save` made of lists and dicts of arrays."""

import pickle
from contextlib import suppress
from itertools import islice
from pathlib import Path

import rollreg as rr
from rollreg.support import SPLIT_NAMES, toy_episodes
from rollreg_arrays.unpacked_pickle import list_pickle

_SUFFIXES = (".pkl", ".pickle", ".p", ".npy")
_NPY_START, _NPY_OBJECTS, _PICKLE_START = b"\x93NUMPY", b"'descr': '|O'", b"\x80"
_ENTRIES_SNIFFED, _FILES_SNIFFED, _BYTES_SNIFFED = 1000, 3, 128
_OPENED_TO_SNIFF = 1 << 20  # A larger pickle is taken for data unseen.


def is_pickle(source: rr.Source) -> bool:
    """Say whether it is a pickle, a folder with pickled steps, or splits of such folders."""
    if source.is_file():
        return _is_pickled(source)
    splits = list_splits(source)
    entries = list(islice((source / splits[0] if splits else source).iterdir(), _ENTRIES_SNIFFED))
    if any(entry.suffix.lower() in (".h5", ".hdf5", ".zarr") for entry in entries):
        return False  # Beside those, a pickle has statistics or settings.
    files = sorted(filter(_has_suffix, entries), key=lambda f: (not _is_numbered(f.stem), f.name))
    return any(map(_has_steps, filter(_is_pickled, files[:_FILES_SNIFFED])))


def list_splits(source: rr.Source) -> list[str]:
    """List the folders in a source, if all are named like splits and no pickle lies beside them."""
    if not source.has_only_folders(lambda f: f.name in SPLIT_NAMES) or source.has_entry(
        _has_suffix
    ):
        return []
    return source.folders(rr.Source.is_dir)


def _has_suffix(file: rr.Source) -> bool:
    return file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")


def _is_pickled(file: rr.Source) -> bool:
    if not _has_suffix(file) or not file.is_file():
        return False
    with file.reader() as data:
        start = bytes(data.read(0, min(data.size, _BYTES_SNIFFED)))
    if file.suffix.lower() == ".npy":
        return start.startswith(_NPY_START) and _NPY_OBJECTS in start
    return start.startswith(_PICKLE_START)


def _has_steps(file: rr.Source) -> bool:
    """Say whether a pickle has an array with a field's usual name, unlike one of settings."""
    if file.size > _OPENED_TO_SNIFF:
        return True
    with suppress(rr.DataError):
        return any(rr.Roles.usual(path.split("/")[-1]) for path in list_pickle("", file).arrays)
    return _is_numbered(file.stem)  # Opening it will say what is wrong.


def _is_numbered(name: str) -> bool:
    return any(map(str.isdigit, name))


def open_pickle(
    source: rr.Source,
    *,
    split: str | None = None,
    pattern: str | None = None,
    layout: str | None = None,
    steps_of: str | None = None,
    episodes_by: str | None = None,
    max_episode_steps: int | None = None,
    fps: float | None = None,
) -> rr.Dataset:
    """Open pickles that each have a dict of arrays, a dict for each step, or a list of either.

    A pickle may hold only Python's plain types and numpy's arrays, so no code from it runs. Each
    is unpacked into the cache once, and read from there.

    Args:
        source: A file, or a folder of them.
        split: The folder to open, in a source with folders such as `train` and `val`.
        pattern: The files to read, such as "**/trajectory.pkl".
        layout: "episode" if each file is one, or "episodes" if it has several.
        steps_of: The array that has a row for each step, if that is not the actions.
        episodes_by: The array that marks the episodes, if its name does not show that.
        max_episode_steps: The time limit, at which episodes end if no flag marks time-outs.
        fps: The rate of the recording, for files without the value `fps`.

    Raises:
        DataError: There is no such file, none can be read, or one can be read in two ways.
    """
    trees = rr.Tree.of_files(
        source / (split or ""),
        lambda id, file: list_pickle(id, file, layout),
        pattern=pattern,
        find=lambda folder: list(filter(_has_suffix, folder.glob("*"))),
        expected="*.pkl or *.npy",
    )
    # Settings that lie among numbered episodes often have classes, and so cannot be listed.
    are_numbered = 2 * sum(_is_numbered(tree.id) for tree in trees) > len(trees)
    others = {t.id: t for t in trees if are_numbered and t.error and not _is_numbered(t.id)}
    return rr.from_trees(
        [tree for tree in trees if tree.id not in others],
        unread={tree.file.name: str(tree.error) for tree in others.values()},
        layout=layout,
        steps_of=steps_of,
        episodes_by=episodes_by,
        max_episode_steps=max_episode_steps,
        fps=fps,
    )


def write_sample(folder: Path) -> Path:
    """Write a list of episodes, each a dict of arrays, and return the file's path."""
    (path := folder / "paths.pkl").write_bytes(pickle.dumps(toy_episodes(), protocol=4))
    return path
