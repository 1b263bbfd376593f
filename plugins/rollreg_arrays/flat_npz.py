"""The `flat-npz` format: one npz file with all episodes end to end, in a library's own layout."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import list_npz
from rollreg.support import toy_episodes
from rollreg_arrays.member_column import for_many_episodes
from rollreg_arrays.npz_notes import has_notes
from rollreg_arrays.npz_reader import MANIFEST
from rollreg_arrays.npz_trees import NpzLister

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


def is_flat_npz(source: rr.Source) -> bool:
    """Say whether the source is, or has only, a file of a known layout with several episodes."""
    file = _main_file(source)
    if file is None or (file.parent / MANIFEST).exists():
        return False
    with file.reader() as archive:
        members = list_npz(archive)
        layout = _layout_of(
            {n: (m.header.shape[0], m.header.dtype) for n, m in members.items() if m.header.shape}
        )
        if has_notes(members) or layout is None:
            return False
        if members[layout.marks].header.shape[1:] not in ((), (1,)):
            return False
        # Damaged marks still make it this format, since another would take it for one episode.
        with rr.FaultList().catch():
            names = {layout.marks, "timeouts"} & members.keys()
            marks = [members[name].read(archive).reshape(-1) for name in names]
            if layout == _IMITATION:
                return len(marks[0]) > 0
            steps = members[layout.actions].header.shape[0]
            inner = slice(1, None) if layout == _STABLE_BASELINES else slice(-1)
            return any(len(flags) != steps or np.count_nonzero(flags[inner]) for flags in marks)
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


def _layout_of(arrays: Mapping[str, tuple[int, np.dtype[Any]]]) -> _Layout | None:
    """Return whose layout it is, from each array's number of rows and dtype."""
    for layout in (_OGBENCH, _STABLE_BASELINES, _IMITATION):
        if {layout.observations, layout.actions, layout.marks} <= arrays.keys():
            rows, dtype = arrays[layout.marks]
            if (
                layout == _STABLE_BASELINES
                and dtype.kind != "b"
                and rows < arrays[layout.actions][0]
            ):
                return None  # These starts are row numbers, and not flags.
            is_d4rl = layout == _OGBENCH and any(name in arrays for name in _ONLY_IN_D4RL)
            return _D4RL if is_d4rl else layout
    return None


def open_flat_npz(
    source: rr.Source, *, split: str | None = None, max_episode_steps: int | None = None
) -> rr.Dataset:
    """Open a file of OGBench, Stable Baselines or imitation, or D4RL's arrays saved with numpy.

    An array with a row for each step is a field. One with a row more for each episode gives
    `<name>` and `next_<name>`, and one with a row for each episode is metadata. Nothing is
    unpickled. `meta["flat_npz_layout"]` says whose layout it is.

    Args:
        source: The file, or a folder with no other.
        split: "train" or "val", if the file has a twin `<name>-val.npz`.
        max_episode_steps: The environment's time limit, for D4RL's arrays without `timeouts`.

    Raises:
        DataError: The file is damaged, or its marks and arrays do not agree.
    """
    if (file := _main_file(source)) is None:
        raise rr.DataError("expected one .npz file, perhaps with its twin <name>-val.npz", source)
    tree = NpzLister().tree(file.stem, file := _twin(file) if split == "val" else file)
    if (layout := _layout_of({n: (len(a), a.spec.dtype) for n, a in tree.arrays.items()})) is None:
        return rr.from_trees(
            [tree], max_episode_steps=max_episode_steps, for_many=for_many_episodes
        )
    data = rr.from_trees(
        [tree],
        steps_of=layout.actions,
        episodes_by=layout.marks,
        max_episode_steps=max_episode_steps,
        for_many=for_many_episodes,
        meta={"flat_npz_layout": layout.name},
        roles={"terminals": "last"} if layout == _OGBENCH else {},
        alignment="final-state" if layout == _OGBENCH else "action",
        has_terminals=layout not in (_OGBENCH, _STABLE_BASELINES),
    )
    lacks_finals = layout == _IMITATION and "next_obs" not in data.specs  # It always stores them.
    if lacks_finals or layout.per_episode in tree.arrays.keys() & data.unread.keys():
        name = layout.observations if lacks_finals else str(layout.per_episode)
        marked = f"the {len(data)} steps in {len(data.episodes)} episodes that are marked"
        raise rr.DataError(f"{len(tree.arrays[name])} rows do not fit {marked}", file, field=name)
    return data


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
