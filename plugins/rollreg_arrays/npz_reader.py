"""Reading the `npz` format."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

import rollreg as rr
from rollreg.codecs import NpzMember, interpreting, list_npz
from rollreg.columns import NpzEpisodes
from rollreg_arrays.manifest import has_only_splits, splits_with
from rollreg_arrays.npz_episodes import Members, irregular_arrays, open_episode_files, scan_files
from rollreg_arrays.npz_notes import SINGLE_FIELD, has_notes, read_notes

MANIFEST = "rollreg-npz.json"
VERSION = 1

_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "eval", "test"}
_ENTRIES_SNIFFED = 20
_BELIEVED_STEPS = 100_000  # Listing so many rows costs little, even if the file lacks them.


def list_splits(source: rr.Source) -> list[str]:
    """List the splits that rollreg wrote. Output inside a folder of episodes is no split of it."""
    return [] if _has_archives(source) else splits_with(source, MANIFEST)


def is_npz(source: rr.Source) -> bool:
    """Say whether the source is an npz file, has some, or has folders with one in each."""
    if source.is_file():
        return source.suffix == ".npz"
    if _has_archives(source) or has_only_splits(source, MANIFEST):
        return True
    entries = islice(source.iterdir(), _ENTRIES_SNIFFED)
    folders = [entry for entry in entries if entry.name[0] != "." and entry.is_dir()]
    return 2 * sum(map(_is_episode_folder, folders)) > len(folders)


def _has_archives(folder: rr.Source) -> bool:
    return folder.has_entry(lambda file: file.suffix == ".npz" and file.is_file())


def _is_episode_folder(folder: rr.Source) -> bool:
    """Say whether a folder has exactly one npz file, and is neither a split nor our output."""
    if folder.name.lower() in _SPLIT_NAMES:  # It is not listed, since it may be huge and remote.
        return False
    names = [entry.name for entry in islice(folder.iterdir(), _ENTRIES_SNIFFED)]
    archives = sum(name.endswith(".npz") for name in names)
    return archives == 1 and MANIFEST not in names


def open_npz(
    source: rr.Source,
    *,
    split: str | None = None,
    void_dtype: str | None = None,
    layout: str | None = None,
) -> rr.Dataset:
    """Open a folder with a file for each episode, or a single file.

    Args:
        source: The folder or file. In a folder, each file may lie in a folder of its own.
        split: Which split, if there is a folder for each.
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.
        layout: What a single file holds. With "episode", its arrays are the fields of one
            episode. With "episodes", each array is an episode of the one field `features`. By
            default it is one episode if rollreg did not write it, and its arrays have one length
            (or one row more) and differ in their number of dimensions.

    Raises:
        DataError: There is no npz file, or none that can be read.
        UsageError: `layout` is unknown, or is "episodes" for a folder.
    """
    if layout not in (None, "episode", "episodes"):
        raise rr.UsageError(f"layout is 'episode' or 'episodes', not {layout!r}")
    if source.is_file():
        with source.reader() as file:
            members = list_npz(file)
        if layout == "episode" or (layout is None and _is_one_episode(members)):
            return open_episode_files([source], [source.stem], void_dtype)
        return _open_array_episodes(source, members, void_dtype)
    if layout == "episodes":
        raise rr.UsageError(f"layout='episodes' is for a single file, and {source} is a folder")
    folder = source / (split or "")
    if (folder / MANIFEST).exists():
        return _open_written(folder)
    ids = _episode_files(folder)
    if not ids:
        raise rr.DataError("expected .npz files", folder)
    return open_episode_files(list(ids), list(ids.values()), void_dtype)


def _episode_files(folder: rr.Source) -> dict[rr.Source, str]:
    """Return the id of each file in the folder, or else of each file in its folders."""
    if files := folder.glob("*.npz"):
        return {file: file.stem for file in files}
    files = folder.glob("*/*.npz")
    if len({file.parent for file in files}) < len(files):
        return {}  # Folders with several files are datasets or splits, which must not be merged.
    return {file: file.parent.name for file in files}


def _is_one_episode(members: Mapping[str, NpzMember]) -> bool:
    """Say whether a lone file's arrays are the fields of an episode, rather than episodes."""
    arrays = {name: member for name, member in members.items() if member.header.shape}
    if has_notes(members) or (irregular := irregular_arrays(arrays)) is None:
        return False
    ranks = {len(m.header.shape) for name, m in arrays.items() if name not in irregular.single}
    return len(ranks) > 1


def _open_written(folder: rr.Source) -> rr.Dataset:
    """Open a folder that rollreg wrote, by its manifest."""
    manifest = rr.Sidecar.load(folder / MANIFEST, "npz", [VERSION])
    with interpreting(folder / MANIFEST):
        files = [folder / entry["file"] for entry in manifest.description["episodes"]]
    scanned = scan_files(files)[0]
    lengths = list(map(_believable_length, manifest.lengths, files, scanned))
    group = NpzEpisodes(
        files,
        scanned,
        lengths=[0 if isinstance(length, rr.DataError) else length for length in lengths],
        required=manifest.specs,
        void_dtype="bfloat16",
        known=manifest.specs,
    )
    return manifest.dataset(group.columns(), lengths)


def _believable_length(length: int, file: rr.Source, members: Members) -> int | rr.DataError:
    """Return a manifest's length, or an error if it is huge and the file does not bear it out."""
    if length <= _BELIEVED_STEPS:
        return length
    if isinstance(members, rr.DataError):
        return members
    if any(member.header.shape[0] == length for member in members.values()):
        return length
    return rr.DataError(f"has no array of the {length:,} steps that {MANIFEST} gives it", file)


def _open_array_episodes(
    source: rr.Source, members: Mapping[str, NpzMember], void_dtype: str | None
) -> rr.Dataset:
    """Open a single file in which each array is an episode."""
    if not members:
        raise rr.DataError("expected an array for each episode, found none", source)
    notes = read_notes(members, source)
    group = NpzEpisodes(
        [source] * len(members),
        [{SINGLE_FIELD: member} for member in members.values()],
        void_dtype=void_dtype or ("bfloat16" if has_notes(members) else None),
        known=notes.specs,
    )
    return rr.Dataset(
        group.columns(),
        group.lengths,
        ids=notes.ids,
        episode_meta=notes.episode_meta,
        meta=notes.meta,
    )


def check_npz(source: rr.Source, *, split: str | None = None) -> Iterator[rr.Fault]:
    """Report files that a manifest does not list, and arrays that differ from the usual spec.

    Reading widens a field's spec to hold such arrays, so it would not raise for them.
    """
    folder = source / (split or "")
    present = ids = _episode_files(folder)
    stated: Mapping[str, rr.Spec] = {}
    if (folder / MANIFEST).exists():
        manifest = rr.Sidecar.load(folder / MANIFEST, "npz", [VERSION])
        with interpreting(folder / MANIFEST):
            ids = {folder / e["file"]: e["id"] for e in manifest.description["episodes"]}
        stated = manifest.specs
    for file in present:
        if file not in ids:
            yield rr.Fault(str(file), None, None, f"stray: {MANIFEST} does not list it")
    for name, specs in _specs_by_field([file for file in present if file in ids]).items():
        usual = stated.get(name) or Counter(specs.values()).most_common(1)[0][0]
        for file, spec in specs.items():
            fits = usual.admits(spec.fixed_shape) and spec.dtype == usual.dtype
            if not fits and usual.widen(spec):  # Reading lists those that it cannot widen for.
                problem = f"has steps of {spec}, but {'should' if stated else 'most'} have {usual}"
                yield rr.Fault(str(file), ids[file], name, problem)


def _specs_by_field(files: list[rr.Source]) -> dict[str, dict[rr.Source, rr.Spec]]:
    """Return the spec that each field has in each file."""
    specs: dict[str, dict[rr.Source, rr.Spec]] = {}
    for file, members in zip(files, scan_files(files)[0], strict=True):
        for name, member in () if isinstance(members, rr.DataError) else members.items():
            shape, dtype = member.header.shape[1:], member.header.dtype
            if dtype.kind in "biufcU" or dtype == "V2":
                spec = rr.Spec(shape, "bfloat16" if dtype == "V2" else dtype)
                specs.setdefault(name, {})[file] = spec
    return specs
