"""The `rollouts` format: a manifest, and an npz file of token features for each episode."""

from collections.abc import Iterator, Mapping
from typing import Any

import rollreg as rr
from rollreg.codecs import NpzMember, scan_npz
from rollreg.columns import NpzEpisodes
from rollreg_pooling import manifest

TOKENS = ("base_image", "wrist_image", "language")
MASK = "language_mask"


def is_rollouts(source: rr.Source) -> bool:
    """Return whether it is a folder with a manifest, or one episode's archive."""
    return (source / manifest.NAME).is_file() or source.name == manifest.ARCHIVE


def open_rollouts(source: rr.Source, *, void_dtype: str | None = None) -> rr.Dataset:
    """Open a folder with a manifest, or a single archive.

    Args:
        source: The folder or file.
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.
    """
    if source.name == manifest.NAME:
        source = source.parent
    entries = [_lone_entry(source)] if source.is_file() else manifest.read_manifest(source)
    members: list[Mapping[str, NpzMember] | rr.DataError] = []
    metas = []
    for entry in entries:
        try:
            arrays, scalars = scan_npz(entry.file)
            _validate(entry, arrays, scalars)
        except rr.DataError as error:
            error.locate(episode=entry.id)
            members.append(error)
            metas.append(entry.meta)
        else:
            members.append(arrays)
            metas.append(scalars | entry.meta)
    unread = _irregular_arrays(entries, members, void_dtype)
    group = NpzEpisodes(
        [entry.file for entry in entries],
        [
            arrays
            if isinstance(arrays, rr.DataError)
            else {name: member for name, member in arrays.items() if name not in unread}
            for arrays in members
        ],
        lengths=[entry.steps for entry in entries],
        void_dtype=void_dtype,
    )
    meta = {"unread_arrays": sorted(unread)} if unread else {}
    ids = [entry.id for entry in entries]
    return rr.Dataset(group.columns(), group.lengths, ids=ids, episode_meta=metas, meta=meta)


def _lone_entry(file: rr.Source) -> manifest.Entry:
    """Make up the manifest's row for an archive that is opened on its own."""
    arrays, _ = scan_npz(file)
    steps = arrays[TOKENS[0]].header.shape[0] if TOKENS[0] in arrays else 0
    return manifest.Entry(file.parent.name, file, steps, 0, {})


def _validate(
    entry: manifest.Entry, arrays: Mapping[str, NpzMember], scalars: dict[str, Any]
) -> None:
    faults = rr.FaultList()
    for name in (*TOKENS, MASK):
        with faults.catch(field=name):
            if problem := _problem(entry, name, arrays):
                cause = "" if scalars.get("has_features", True) else " (has_features is false)"
                raise rr.DataError(problem + cause, entry.file)
    faults.raise_if_any()


def _problem(entry: manifest.Entry, name: str, arrays: Mapping[str, NpzMember]) -> str | None:
    """Say what is wrong with one of the arrays that pooling needs, if anything is."""
    if name not in arrays:
        return f"expected an array named {name!r}"
    shape, dtype = arrays[name].header.shape, arrays[name].header.dtype
    if name != MASK and (len(shape) != 3 or dtype.kind not in "fV"):
        return f"expected floats (steps, tokens, width), found {dtype} {shape}"
    if shape[0] != entry.steps:
        reason = f"n_policy in row {entry.row} of {manifest.NAME}" if entry.row else TOKENS[0]
        return f"expected {entry.steps} steps, as {reason} gives, found {shape[0]}"
    if name == MASK and "language" in arrays:
        needed = (entry.steps, *arrays["language"].header.shape[1:2])
        if shape != needed or dtype.kind not in "biuf":
            return f"expected a mask of shape {needed}, found {dtype} {shape}"
    return None


def _irregular_arrays(
    entries: list[manifest.Entry],
    members: list[Mapping[str, NpzMember] | rr.DataError],
    void_dtype: str | None,
) -> set[str]:
    """Name the extra arrays that cannot be fields, as some episode lacks a row for each step."""
    sound = [
        (e, m) for e, m in zip(entries, members, strict=True) if not isinstance(m, rr.DataError)
    ]
    extras = {name for _, arrays in sound for name in arrays} - {*TOKENS, MASK}
    kinds = "biufcU" + ("V" if void_dtype else "")

    def is_field(name: str) -> bool:
        headers = [(e.steps, arrays[name].header) for e, arrays in sound if name in arrays]
        fitting = [h for steps, h in headers if h.shape[0] == steps and h.dtype.kind in kinds]
        return len(fitting) == len(sound) and not any(header.dtype.names for header in fitting)

    return {name for name in extras if not is_field(name)}


def stray_rollouts(source: rr.Source) -> Iterator[rr.Fault]:
    """Yield a fault for each archive that the manifest does not list."""
    if source.is_dir():
        listed = {entry.file for entry in manifest.read_manifest(source)}
        for file in source.glob(f"**/{manifest.ARCHIVE}"):
            if file not in listed:
                yield rr.Fault(str(file), None, None, f"stray: no row of {manifest.NAME} names it")
