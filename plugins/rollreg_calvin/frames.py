"""The `calvin` format: an npz file for each frame, and indexes that group them into episodes."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

import rollreg as rr
from rollreg.codecs import list_npz, map_npy
from rollreg.columns import Spans, StepFiles, per_episode
from rollreg.support import unknown_name
from rollreg_calvin import index

SPLITS = ("training", "validation")
PATTERN, _OLD_PATTERN = "episode_%07d.npz", "episode_%06d.npz"
_VIEWS = ("language", "play")
_FRAME_NAME = re.compile(r"episode_([0-9]{6,7})\.npz")
_FRAMES_CONSULTED = 5
_LONGEST_UNCHECKED_SPAN = 100_000  # Frames. That is nearly an hour of recording.

PUBLISHED = {
    "actions": rr.Spec((7,), "f8"),
    "rel_actions": rr.Spec((7,), "f8"),
    "robot_obs": rr.Spec((15,), "f8"),
    "scene_obs": rr.Spec((24,), "f8"),
    "rgb_static": rr.Spec((200, 200, 3), "u1", "image"),
    "rgb_gripper": rr.Spec((84, 84, 3), "u1", "image"),
    "rgb_tactile": rr.Spec((160, 120, 6), "u1", "image"),
    "depth_static": rr.Spec((200, 200), "f4", "image"),
    "depth_gripper": rr.Spec((84, 84), "f4", "image"),
    "depth_tactile": rr.Spec((160, 120, 2), "f4", "image"),
}
_ROLES = {
    "actions": "action:target",
    "rel_actions": "action",  # Scaled changes of position and rotation, and an absolute gripper.
    "robot_obs": "state",
    "scene_obs": "state",
    "instruction": "instruction",
    "emb": None,
}


def list_splits(source: rr.Source) -> list[str]:
    """List the splits below a dataset's root. A split's own folder has none."""
    return [] if index.is_split(source) else [s for s in SPLITS if index.is_split(source / s)]


def is_calvin(source: rr.Source) -> bool:
    """Return whether a folder is a split, or a dataset's root with one."""
    return index.is_split(source) or bool(list_splits(source))


def open_calvin(
    source: rr.Source,
    *,
    split: str | None = None,
    view: str = "language",
    annotations: str = index.LANGUAGE_FOLDER,
    embeddings: bool = False,
) -> rr.Dataset:
    """Open one split.

    Args:
        source: The split's folder, or the root.
        split: Which one below the root.
        view: "language" has an episode for each annotated span, and "play" for each recording.
        annotations: The folder that the language view takes its spans from.
        embeddings: Add the field `emb`: the instruction's embedding, as the annotations store it.
    """
    if view not in _VIEWS:
        raise unknown_name("view", view, _VIEWS)
    if embeddings and view == "play":
        raise rr.UsageError("the play view has no instructions, and so no embeddings")
    folder = source / (split or "")
    if view == "play":
        episodes = index.read_play(folder)
    else:
        episodes = index.read_language(index.annotations_file(folder, annotations))
    pattern, specs = _frame_layout(
        folder, episodes.spans.T.reshape(-1)[:_FRAMES_CONSULTED].tolist()
    )
    first, lengths = episodes.spans[:, 0], _lengths(episodes, folder, pattern)
    steps = [0 if isinstance(length, rr.DataError) else length for length in lengths]
    frames = StepFiles(folder, pattern, specs, index.FRAME_LIMIT).columns()
    columns: dict[str, rr.Column] = {n: Spans(c, first, steps) for n, c in frames.items()}
    columns["instruction"] = per_episode(np.array(episodes.instructions, object), steps)
    if embeddings:
        columns["emb"] = per_episode(index.checked_embeddings(episodes), steps)
    ids = [f"{number:07d}" for number in range(len(lengths))]
    return rr.Dataset(
        columns,
        lengths,
        ids=ids,
        episode_meta=episodes.metas,
        stored_at=first,
        recording=str(folder),  # Every view of a split has the same frames.
        roles={name: role for name, role in _ROLES.items() if name in columns},
        has_terminals=False,
    )


def _lengths(episodes: index.Index, folder: rr.Source, pattern: str) -> list[int | rr.DataError]:
    """Count each episode's frames. A huge span is trusted only if both its end frames exist.

    Otherwise one wrong digit in an index would have us look for millions of files.
    """
    lengths: list[int | rr.DataError] = []
    for first, last in episodes.spans.tolist():
        length = last - first + 1
        ends = (folder / (pattern % number) for number in (first, last))
        if length > _LONGEST_UNCHECKED_SPAN and (lost := [end for end in ends if not end.exists()]):
            problem = f"a span claims {length} frames, but {lost[0].name} is missing"
            lengths.append(rr.DataError(problem, episodes.file))
        else:
            lengths.append(length)
    return lengths


def _frame_layout(folder: rr.Source, numbers: list[int]) -> tuple[str, dict[str, rr.Spec]]:
    """Find the pattern of the frames' names, and the spec of each member.

    A frame with the published members settles it. Otherwise the frames `numbers` vote, so that one
    damaged file does not decide for all.
    """
    votes: Counter[tuple[str, tuple[tuple[str, rr.Spec], ...]]] = Counter()
    for number in numbers:
        for pattern in (PATTERN, _OLD_PATTERN):
            with rr.FaultList().catch(), (folder / (pattern % number)).reader() as file:
                specs = {
                    name: rr.Spec(
                        m.header.shape,
                        m.header.dtype,
                        "image" if len(m.header.shape) > 1 else "array",
                    )
                    for name, m in list_npz(file).items()
                    if m.header.dtype.kind in "biuf"
                }
                if specs == PUBLISHED:
                    return pattern, specs
                votes[pattern, tuple(specs.items())] += 1
                break
    if not votes:  # The index still opens, and each episode names its own missing frames.
        return PATTERN, PUBLISHED
    pattern, members = max(votes, key=lambda layout: (votes[layout], len(layout[1])))
    return pattern, dict(members)


def check_calvin(source: rr.Source, *, split: str | None = None) -> Iterator[rr.Fault]:
    """Yield a fault if `ep_lens.npy` disagrees, and for each frame that neither view uses."""
    folder = source / (split or "")
    if not (folder / index.PLAY_INDEX).exists():
        return
    spans = index.read_play(folder).spans
    if (file := folder / index.PLAY_LENGTHS).exists():
        stated, actual = np.sort(map_npy(file), axis=None), np.sort(spans[:, 1] - spans[:, 0] + 1)
        if not np.array_equal(stated, actual):
            yield rr.Fault(str(file), None, None, f"the lengths disagree with {index.PLAY_INDEX}")
    if (file := index.annotations_file(folder)).exists():
        spans = np.concatenate([spans, index.read_language(file).spans])
    used = np.zeros(index.FRAME_LIMIT, bool)
    for first, last in spans.tolist():
        used[first : last + 1] = True
    stray = (
        f for f in folder.iterdir() if (m := _FRAME_NAME.fullmatch(f.name)) and not used[int(m[1])]
    )
    for frame in sorted(stray):
        yield rr.Fault(str(frame), None, None, "stray: no episode has this frame")
