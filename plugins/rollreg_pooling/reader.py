"""The `rollouts` format: a manifest, and an npz file of token features for each episode."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import rollreg as rr
from rollreg.codecs import NpzMember, interpreting, scan_npz
from rollreg.columns import NpzEpisodes
from rollreg.support import abridged
from rollreg_pooling import manifest, tokens

FORMAT, SIDECAR = "rollouts", "rollreg.json"
_MASK = tokens.MASK.format(tokens.LANGUAGE)
_REQUIRED = (*tokens.STANDARD, _MASK)

_Members = Mapping[str, NpzMember]


def is_rollouts(source: rr.Source) -> bool:
    """Return whether it is a folder with a manifest, or one episode's archive."""
    return (source / manifest.NAME).is_file() or source.name == manifest.ARCHIVE


def open_rollouts(
    source: rr.Source,
    *,
    void_dtype: str | None = None,
    mixed_columns: Literal["error", "drop", "text"] = "error",
) -> rr.Dataset:
    """Open a folder with a manifest, or a single archive.

    Args:
        source: The folder or file.
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.
        mixed_columns: What to do with a column of flags in which a cell is neither true nor false:
            refuse it, "drop" it, or keep it as "text".
    """
    if source.name == manifest.NAME:
        source = source.parent
    if source.is_file():
        return _open_listed([_lone_entry(source)], void_dtype)
    if not (source / SIDECAR).exists():
        return _open_listed(manifest.read_manifest(source, mixed_columns), void_dtype)
    sidecar = rr.Sidecar.load(source / SIDECAR, FORMAT)
    return _open_own(source, sidecar, mixed_columns)


def _open_listed(entries: Sequence[manifest.Entry], void_dtype: str | None) -> rr.Dataset:
    """Open archives that a policy's script wrote, which have to hold the standard arrays."""
    members, scalars = _scan(entries, validate=True)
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
    meta: dict[str, Any] = {"unread_arrays": list(unread)} if unread else {}
    if sum(map(tokens.looks_like_tokens, group.specs.values())) > len(tokens.STANDARD):
        meta[tokens.META_KEY] = list(tokens.STANDARD)  # The script pools no other array.
    return rr.Dataset(
        group.columns(),
        group.lengths,
        ids=[entry.id for entry in entries],
        episode_meta=[own | entry.meta for own, entry in zip(scalars, entries, strict=True)],
        meta=meta,
        roles=dict.fromkeys(tokens.STANDARD, "state") | {_MASK: None},
        has_terminals=any(rr.Roles.usual(name) in ("terminal", "done") for name in group.specs),
        unread=unread,
    )


def _open_own(root: rr.Source, sidecar: rr.Sidecar, mixed_columns: str) -> rr.Dataset:
    """Open the writer's output. Rows and cells that were edited since override the sidecar."""
    with interpreting(sidecar.file):
        known = {e["dir"]: i for i, e in enumerate(sidecar.description["episodes"])}
    kept = {folder: sidecar.episode_meta[i] for folder, i in known.items()}
    entries = manifest.read_manifest(root, mixed_columns, kept)
    group = NpzEpisodes(
        [entry.file for entry in entries],
        _scan(entries, validate=False)[0],
        lengths=[entry.steps for entry in entries],
        required=sidecar.specs,
        void_dtype="bfloat16",
        known=sidecar.specs,
    )
    free, episodes = max(sidecar.stored_at, default=0) + max(sidecar.lengths, default=0), []
    for entry in entries:
        added = {"id": entry.id, "length": entry.steps, "stored_at": free, "meta": {}}
        episodes.append(
            sidecar.description["episodes"][known[entry.id]] if entry.id in known else added
        )
        free += entry.steps
    listed = rr.Sidecar({**sidecar.description, "episodes": episodes}, sidecar.file)
    return listed.dataset(group.columns(), group.lengths, episode_meta=[e.meta for e in entries])


def _scan(
    entries: Sequence[manifest.Entry], validate: bool
) -> tuple[list[_Members | rr.DataError], list[dict[str, Any]]]:
    """Return each archive's arrays or its fault, and its single values."""
    members: list[_Members | rr.DataError] = []
    singles: list[dict[str, Any]] = []
    for entry in entries:
        try:
            arrays, scalars = scan_npz(entry.file)
            if validate:
                _validate(entry, arrays, scalars)
        except rr.DataError as error:
            error.locate(episode=entry.id)
            members.append(error)
            singles.append({})
        else:
            members.append(arrays)
            singles.append(scalars)
    return members, singles


def _lone_entry(file: rr.Source) -> manifest.Entry:
    """Return a manifest's entry for an archive that is opened on its own."""
    arrays, _ = scan_npz(file)
    steps = arrays[tokens.STANDARD[0]].header.shape[0] if tokens.STANDARD[0] in arrays else 0
    return manifest.Entry(file.parent.name, file, steps, 0, {})


def _validate(entry: manifest.Entry, arrays: _Members, scalars: dict[str, Any]) -> None:
    faults = rr.FaultList()
    for name in _REQUIRED:
        with faults.catch(field=name):
            if problem := _problem(entry, name, arrays):
                cause = "" if scalars.get("has_features", True) else " (has_features is false)"
                raise rr.DataError(problem + cause, entry.file)
    faults.raise_if_any()


def _problem(entry: manifest.Entry, name: str, arrays: _Members) -> str | None:
    """Say what is wrong with one of the arrays that pooling needs, if anything is."""
    if name not in arrays:
        return f"expected an array named {name!r}"
    shape, dtype = arrays[name].header.shape, arrays[name].header.dtype
    if name != _MASK and (len(shape) != 3 or dtype.kind not in "fV"):
        return f"expected floats (steps, tokens, width), found {dtype} {shape}"
    if shape[0] != entry.steps:
        reason = (
            f"n_policy in row {entry.row} of {manifest.NAME}" if entry.row else tokens.STANDARD[0]
        )
        return f"expected {entry.steps} steps, as {reason} gives, found {shape[0]}"
    if name == _MASK and "language" in arrays:
        needed = (entry.steps, *arrays["language"].header.shape[1:2])
        if shape != needed or dtype.kind not in "biuf":
            return f"expected a mask of shape {needed}, found {dtype} {shape}"
    return None


def _irregular_arrays(
    entries: Sequence[manifest.Entry],
    members: Sequence[_Members | rr.DataError],
    void_dtype: str | None,
) -> dict[str, str]:
    """Return the extra arrays that cannot be fields, each with the reason."""
    sound = [
        (e, m) for e, m in zip(entries, members, strict=True) if not isinstance(m, rr.DataError)
    ]
    kinds = "biufcU" + ("V" if void_dtype else "")

    def reason(name: str) -> str | None:
        if lacking := [entry.id for entry, arrays in sound if name not in arrays]:
            return f"{len(lacking)} of {len(sound)} rollouts lack it: {abridged(lacking)}"
        for entry, arrays in sound:
            header = arrays[name].header
            if header.shape[0] != entry.steps:
                return f"it has {header.shape[0]} rows for the {entry.steps} steps of {entry.id}"
            if header.dtype.kind not in kinds or header.dtype.names:
                return f"it holds {header.dtype} in {entry.id}, and not numbers or text"
        return None

    extras = sorted({name for _, arrays in sound for name in arrays} - set(_REQUIRED))
    return {name: why for name in extras if (why := reason(name))}


def stray_rollouts(source: rr.Source) -> Iterator[rr.Fault]:
    """Yield a fault for each archive that the manifest does not list."""
    if source.is_dir():
        listed = {entry.file for entry in manifest.read_manifest(source, "drop")}
        for file in source.glob(f"**/{manifest.ARCHIVE}"):
            if file not in listed:
                yield rr.Fault(str(file), None, None, f"stray: no row of {manifest.NAME} names it")
