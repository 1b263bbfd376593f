"""Reading the `npz` format."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import rollreg as rr
from rollreg.codecs import NpzMember, list_npz, scan_npz
from rollreg.columns import NpzEpisodes
from rollreg.support import ordered_map
from rollreg_arrays.manifest import Manifest, has_only_splits, splits_with
from rollreg_arrays.npz_notes import read_note

MANIFEST = "rollreg-npz.json"
SINGLE_FIELD = "features"

_Members = Mapping[str, NpzMember] | rr.DataError


def list_splits(source: rr.Source) -> list[str]:
    """The splits that rollreg wrote. Output within a folder of episodes is not a split of it."""
    return [] if _has_archives(source) else splits_with(source, MANIFEST)


def _has_archives(folder: rr.Source) -> bool:
    return folder.has_entry(lambda file: file.suffix == ".npz" and file.is_file())


def is_npz(source: rr.Source) -> bool:
    """Whether it is an npz file, or has some."""
    if source.is_file():
        return source.suffix == ".npz"
    return _has_archives(source) or has_only_splits(source, MANIFEST)


def open_npz(
    source: rr.Source, *, split: str | None = None, void_dtype: str | None = None
) -> rr.Dataset:
    """Open a folder with a file for each episode, or one file with an array for each.

    Args:
        source: The folder or file. A single file gives the one field `features`.
        split: Which split, if there is a folder for each.
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.
    """
    if source.is_file():
        return _open_file(source, void_dtype)
    folder = source / (split or "")
    if (folder / MANIFEST).exists():
        return _open_written(folder)
    files = folder.glob("*.npz")
    if not files:
        raise rr.DataError("expected .npz files", folder)
    members, metas = _scan(files)
    group = NpzEpisodes(files, members, void_dtype=void_dtype)
    return rr.Dataset(
        group.columns(), group.lengths, ids=[f.stem for f in files], episode_meta=metas
    )


def _scan(files: list[rr.Source]) -> tuple[list[_Members], list[dict[str, Any]]]:
    def scan(file: rr.Source) -> tuple[_Members, dict[str, Any]]:
        try:
            return scan_npz(file)
        except rr.DataError as error:
            return error, {}

    found = list(ordered_map(scan, files, None if files and files[0].is_remote else 0))
    return [members for members, _ in found], [meta for _, meta in found]


def _open_written(folder: rr.Source) -> rr.Dataset:
    manifest = Manifest(folder / MANIFEST, "npz")
    files = [folder / entry["file"] for entry in manifest.episodes]
    group = NpzEpisodes(
        files,
        _scan(files)[0],
        lengths=manifest.lengths,
        required=manifest.specs,
        void_dtype="bfloat16",
        known=manifest.specs,
    )
    return manifest.dataset(group.columns())


def _open_file(source: rr.Source, void_dtype: str | None) -> rr.Dataset:
    with source.reader() as file:
        members = list_npz(file)
    if not members:
        raise rr.DataError("expected an array for each episode, found none", source)
    notes = [read_note(member.comment, source) for member in members.values()]
    group = NpzEpisodes(
        [source] * len(members),
        [{SINGLE_FIELD: member} for member in members.values()],
        void_dtype=void_dtype or ("bfloat16" if notes[0] else None),
        known={SINGLE_FIELD: rr.Spec((), float, *notes[0]["kind"])} if "kind" in notes[0] else {},
    )
    metas = [note.get("meta", {}) for note in notes]
    meta = notes[0].get("dataset_meta")
    return rr.Dataset(group.columns(), group.lengths, ids=members, episode_meta=metas, meta=meta)


def check_npz(source: rr.Source, *, split: str | None = None) -> Iterator[rr.Fault]:
    """Files that a manifest does not list, and arrays that reading would widen a field for."""
    folder = source / (split or "")
    files = folder.glob("*.npz")
    ids = {file.name: file.stem for file in files}
    stated: Mapping[str, rr.Spec] = {}
    if (folder / MANIFEST).exists():
        manifest = Manifest(folder / MANIFEST, "npz")
        ids, stated = {entry["file"]: entry["id"] for entry in manifest.episodes}, manifest.specs
    for file in files:
        if file.name not in ids:
            yield rr.Fault(str(file), None, None, f"stray: {MANIFEST} does not list it")
    for name, specs in _specs_by_field([file for file in files if file.name in ids]).items():
        usual = stated.get(name) or Counter(specs.values()).most_common(1)[0][0]
        for file, spec in specs.items():
            fits = usual.admits(spec.fixed_shape) and spec.dtype == usual.dtype
            if not fits and usual.widen(spec):  # Reading lists those that it cannot widen for.
                problem = f"has steps of {spec}, but {'should' if stated else 'most'} have {usual}"
                yield rr.Fault(str(file), ids[file.name], name, problem)


def _specs_by_field(files: list[rr.Source]) -> dict[str, dict[rr.Source, rr.Spec]]:
    specs: dict[str, dict[rr.Source, rr.Spec]] = {}
    for file, members in zip(files, _scan(files)[0], strict=True):
        for name, member in () if isinstance(members, rr.DataError) else members.items():
            shape, dtype = member.header.shape[1:], member.header.dtype
            if dtype.kind in "biufcU" or dtype == "V2":
                spec = rr.Spec(shape, "bfloat16" if dtype == "V2" else dtype)
                specs.setdefault(name, {})[file] = spec
    return specs
