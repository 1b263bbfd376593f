"""The `flat-npz` format: one npz file with all episodes end to end, and marks where they part."""

import warnings
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import FileVersion, NpzMember
from rollreg.columns import Spans
from rollreg.support import abridged, toy_episodes
from rollreg_arrays.member_column import MemberColumn
from rollreg_arrays.npz_notes import has_notes
from rollreg_arrays.npz_reader import MANIFEST

_VALIDATION = "-val.npz"
_ENTRIES_SEARCHED = 1000


class _Layout(NamedTuple):
    """Names the arrays by which one library's files are known."""

    name: str
    observations: str
    actions: str
    marks: str
    per_episode: str | None = None


_OGBENCH = _Layout("ogbench", "observations", "actions", "terminals")
_D4RL = _OGBENCH._replace(name="d4rl")
_STABLE_BASELINES = _Layout(
    "stable-baselines", "obs", "actions", "episode_starts", "episode_returns"
)
_IMITATION = _Layout("imitation", "obs", "acts", "indices", "terminal")
# OGBench stores none of these, and beside them `terminals` marks a last step, not a final state.
_ONLY_IN_D4RL = ("rewards", "timeouts", "next_observations")
_EXPECTED = (
    "expected the arrays observations, actions and terminals; or obs, actions and episode_starts; "
    "or obs, acts and indices"
)


def is_flat_npz(source: rr.Source) -> bool:
    """Say whether the source is, or has only, a file that marks two or more episodes."""
    file = _main_file(source)
    if file is None or (file.parent / MANIFEST).exists():
        return False
    with file.reader() as archive:
        members = codecs.list_npz(archive)
    if has_notes(members) or (layout := _layout_of(members)) is None:
        return False
    if members[layout.marks].header.shape[1:] not in ((), (1,)):
        return False
    # Damaged marks still make it this format, since another would take it for one long episode.
    with rr.FaultList().catch():
        return len(_bounds(file, members, layout)[0]) > 2
    return True


def list_splits(source: rr.Source) -> list[str]:
    """List `train` and `val` if the file has a twin `<name>-val.npz`, and else none."""
    file = _main_file(source)
    return ["train", "val"] if file and _twin(file).is_file() else []


def _main_file(source: rr.Source) -> rr.Source | None:
    """Return the source if it is an npz file, or a folder's only one apart from its twin."""
    if source.is_file():
        return source if source.suffix == ".npz" else None
    entries = islice(source.iterdir(), _ENTRIES_SEARCHED)
    files = list(islice((entry for entry in entries if entry.suffix == ".npz"), 3))
    mains = [file for file in files if set(files) <= {file, _twin(file)}]
    return mains[0] if mains else None


def _twin(file: rr.Source) -> rr.Source:
    return file.parent / f"{file.stem}{_VALIDATION}"


def _layout_of(members: Mapping[str, NpzMember]) -> _Layout | None:
    with_rows = {name for name, member in members.items() if member.header.shape}
    for layout in (_OGBENCH, _STABLE_BASELINES, _IMITATION):
        if {layout.observations, layout.actions, layout.marks} <= with_rows:
            is_d4rl = layout == _OGBENCH and not with_rows.isdisjoint(_ONLY_IN_D4RL)
            return _D4RL if is_d4rl else layout
    return None


def open_flat_npz(source: rr.Source, *, split: str | None = None) -> rr.Dataset:
    """Open a file of OGBench, Stable Baselines or imitation, or D4RL's arrays saved with numpy.

    An array with a row for each step is a field. One with a row more for each episode gives
    `<name>` and `next_<name>`, and one with a row for each episode is metadata. Nothing is
    unpickled. `meta["flat_npz_layout"]` says whose layout it is.

    Args:
        source: The file, or a folder with no other.
        split: "train" or "val", if the file has a twin `<name>-val.npz`.

    Raises:
        DataError: The file is damaged, or its marks and arrays do not agree.
    """
    if (file := _main_file(source)) is None:
        raise rr.DataError("expected one .npz file, perhaps with its twin <name>-val.npz", source)
    version = FileVersion(file := _twin(file) if split == "val" else file)
    with file.reader() as archive:
        members = codecs.list_npz(archive)
    if (layout := _layout_of(members)) is None:
        raise rr.DataError(_EXPECTED, file)
    bounds, is_unfinished = _bounds(file, members, layout)
    lengths, steps = np.diff(bounds), int(bounds[-1])
    count = len(lengths)

    columns: dict[str, rr.Column] = {}
    meta: dict[str, Any] = {"flat_npz_layout": layout.name}
    episode_meta: list[dict[str, Any]] = [{} for _ in lengths]
    if layout.marks == "terminals":
        for number, own in enumerate(episode_meta, 1):
            own["unfinished"] = is_unfinished and number == count
    unread = []
    for name, member in members.items():
        shape = member.header.shape
        if layout == _IMITATION and name == layout.marks:
            continue
        if member.header.dtype.kind not in "biufcU":
            unread.append(name)
        elif not shape:
            meta[name] = _read(file, member).item()
        elif shape[0] == count and (name == layout.per_episode or count != steps):
            for own, value in zip(episode_meta, _read(file, member), strict=True):
                own[name] = value.item() if value.ndim == 0 else value.copy()
        elif shape[0] == steps + count and f"next_{name}" not in members:
            stored, starts = MemberColumn(version, name, member), bounds[:-1] + np.arange(count)
            columns[name] = Spans(stored, starts, lengths)
            columns[f"next_{name}"] = Spans(stored, starts + 1, lengths)
        elif shape[0] == steps:
            columns[name] = MemberColumn(version, name, member)
        else:
            unread.append(name)
    _report_unread(file, members, layout, columns, unread, steps, count)
    meta |= {"unread_arrays": unread} if unread else {}
    return rr.Dataset(columns, lengths.tolist(), episode_meta=episode_meta, meta=meta)


def _report_unread(
    file: rr.Source,
    members: Mapping[str, NpzMember],
    layout: _Layout,
    columns: Mapping[str, rr.Column],
    unread: list[str],
    steps: int,
    episodes: int,
) -> None:
    """Raise if an array of the layout itself does not fit the marks, and warn of any other."""
    fields = {layout.observations, layout.actions, "rewards", "rews", "next_observations"}
    for name, member in members.items():
        misfit = name not in columns if name in fields else name in unread
        if layout == _IMITATION and name == layout.observations:
            misfit = f"next_{name}" not in columns  # imitation always stores the final one.
        if misfit and name in (*fields, layout.per_episode):
            found = f"{member.header.dtype} {member.header.shape}"
            problem = (
                f"{found} does not fit the {steps} steps in {episodes} episodes that are marked"
            )
            raise rr.DataError(problem, file, field=name)
    # imitation always pickles its `infos`, which nobody can help.
    if surprising := [name for name in unread if (layout, name) != (_IMITATION, "infos")]:
        problem = "pickled, or without a row for each step or episode"
        message = f"{file}: left out {abridged(surprising)}: {problem}"
        warnings.warn(message, rr.RollregWarning, stacklevel=3)


def _bounds(
    file: rr.Source, members: Mapping[str, NpzMember], layout: _Layout
) -> tuple[rr.Rows, bool]:
    """Return the rows at which episodes start and the last ends, and whether it lacks its flag."""
    steps = members[layout.actions].header.shape[0]

    def flags(name: str) -> rr.Array:
        header = members[name].header
        if header.dtype.kind not in "biuf" or header.shape not in ((steps,), (steps, 1)):
            problem = (
                f"expected a flag for each of {steps} steps, found {header.dtype} {header.shape}"
            )
            raise rr.DataError(problem, file, field=name)
        return np.asarray(_read(file, members[name]).reshape(-1) != 0)

    if layout == _IMITATION:
        cuts = _read(file, members[layout.marks])
        # numpy makes floats of the empty list that imitation has for a single episode.
        if cuts.ndim == 1 and (cuts.dtype.kind in "iu" or not len(cuts)):
            bounds = np.concatenate([[0], cuts.astype(np.int64), [steps]])
            if (bounds[1:] >= bounds[:-1]).all():
                return bounds, False
        raise rr.DataError(f"expected rising row numbers up to {steps}", file, field=layout.marks)
    if layout == _STABLE_BASELINES:
        return np.unique([0, *np.flatnonzero(flags(layout.marks)), steps]), False
    ends = flags(layout.marks) | (flags("timeouts") if "timeouts" in members else False)
    return np.unique([0, *(np.flatnonzero(ends) + 1), steps]), not ends[-1:].all()


def _read(file: rr.Source, member: NpzMember) -> rr.Array:
    with file.reader() as archive:
        return member.read(archive)


def write_sample(folder: Path) -> Path:
    """Write a small file in the layout of Stable Baselines, and return its path."""
    episodes = toy_episodes()
    np.savez(
        path := folder / "expert.npz",
        obs=np.concatenate([episode["state"] for episode in episodes]),
        actions=np.concatenate([episode["action"] for episode in episodes]),
        rewards=np.concatenate([episode["reward"] for episode in episodes]),
        episode_starts=np.concatenate([np.arange(len(e["action"])) == 0 for e in episodes]),
        episode_returns=np.array([episode["reward"].sum() for episode in episodes]),
    )
    return path
