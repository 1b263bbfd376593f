"""Reading the `npz` format."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import rollreg as rr
from rollreg.codecs import NpzMember, interpreting, list_npz
from rollreg.columns import NpzEpisodes
from rollreg.support import SPLIT_NAMES, ordered_map
from rollreg_arrays.manifest import has_only_splits, splits_with
from rollreg_arrays.member_column import for_many_episodes
from rollreg_arrays.npz_notes import SINGLE_FIELD, has_notes, read_notes
from rollreg_arrays.npz_trees import NpzLister

MANIFEST = "rollreg-npz.json"
VERSION = 1

_ENTRIES_SNIFFED = 20
_UNCHECKED_STEPS = 100_000  # Listing so many rows costs little, even if the file lacks them.

_Members = Mapping[str, NpzMember] | rr.DataError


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
    if folder.name.lower() in SPLIT_NAMES:  # It is not listed, since it may be huge and remote.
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
    steps_of: str | None = None,
    episodes_by: str | None = None,
    max_episode_steps: int | None = None,
    fps: float | None = None,
) -> rr.Dataset:
    """Open npz files that each have an episode, numbered arrays, or episodes end to end.

    Args:
        source: The folder or file. In a folder, each file may lie in a folder of its own.
        split: Which split, if there is a folder for each.
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.
        layout: "episode" if each file is one, or "episodes" if it has several. A lone file may
            have an episode in each array, which then is the field `features`.
        steps_of: The array that has a row for each step, if that is not the actions.
        episodes_by: The array that marks the episodes, if its name does not show that.
        max_episode_steps: The time limit, at which episodes end if no flag marks time-outs.
        fps: The rate of the recording, for files without the value `fps`.

    Raises:
        DataError: There is no npz file, none can be read, or one can be read in two ways.
    """
    folder = source / (split or "")
    if source.is_file():
        with source.reader() as file:
            members = list_npz(file)
        if has_notes(members) and layout != "episode":
            return _open_written_file(source, members)
        ids = {source: source.stem}
    elif (folder / MANIFEST).exists():
        return _open_written(folder)
    elif not (ids := _episode_files(folder)):
        raise rr.DataError("expected .npz files", folder)
    return rr.from_trees(
        NpzLister(void_dtype).trees(ids),
        layout=layout,
        steps_of=steps_of,
        episodes_by=episodes_by,
        max_episode_steps=max_episode_steps,
        fps=fps,
        for_many=for_many_episodes,
    )


def _episode_files(folder: rr.Source) -> dict[rr.Source, str]:
    """Return the id of each file in the folder, or else of each file in its folders."""
    if files := folder.glob("*.npz"):
        return {file: file.stem for file in files}
    files = folder.glob("*/*.npz")
    if len({file.parent for file in files}) < len(files):
        return {}  # Folders with several files are datasets or splits, which must not be merged.
    return {file: file.parent.name for file in files}


def _list_files(files: Sequence[rr.Source]) -> list[_Members]:
    """Return each file's arrays that have rows, or the error that keeps them from being listed."""

    def listed(file: rr.Source) -> _Members:
        with (faults := rr.FaultList()).catch(), file.reader() as archive:
            return {name: m for name, m in list_npz(archive).items() if m.header.shape}
        return rr.DataError.of(*faults)

    return list(ordered_map(listed, files, None if files and files[0].is_remote else 0))


def _open_written(folder: rr.Source) -> rr.Dataset:
    """Open a folder that rollreg wrote, by its manifest."""
    manifest = rr.Sidecar.load(folder / MANIFEST, "npz", [VERSION])
    with interpreting(folder / MANIFEST):
        files = [folder / entry["file"] for entry in manifest.description["episodes"]]
    scanned = _list_files(files)
    lengths = list(map(_checked_length, manifest.lengths, files, scanned))
    group = NpzEpisodes(
        files,
        scanned,
        lengths=[0 if isinstance(length, rr.DataError) else length for length in lengths],
        required=manifest.specs,
        void_dtype="bfloat16",
        known=manifest.specs,
    )
    return manifest.dataset(group.columns(), lengths)


def _checked_length(length: int, file: rr.Source, members: _Members) -> int | rr.DataError:
    """Return a manifest's length, or an error if it is huge and no array of the file has it."""
    if length <= _UNCHECKED_STEPS:
        return length
    if isinstance(members, rr.DataError):
        return members
    if any(member.header.shape[0] == length for member in members.values()):
        return length
    return rr.DataError(f"has no array of the {length:,} steps that {MANIFEST} gives it", file)


def _open_written_file(file: rr.Source, members: Mapping[str, NpzMember]) -> rr.Dataset:
    """Open a single file that rollreg wrote, in which each array is an episode."""
    sidecar = read_notes(members, file)
    group = NpzEpisodes(
        [file] * len(members),
        [{SINGLE_FIELD: member} for member in members.values()],
        void_dtype="bfloat16",
        known=sidecar.specs,
    )
    return sidecar.dataset(group.columns(), group.lengths)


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
    for file, members in zip(files, _list_files(files), strict=True):
        for name, member in () if isinstance(members, rr.DataError) else members.items():
            shape, dtype = member.header.shape[1:], member.header.dtype
            if dtype.kind in "biufcU" or dtype == "V2":
                spec = rr.Spec(shape, "bfloat16" if dtype == "V2" else dtype)
                specs.setdefault(name, {})[file] = spec
    return specs
