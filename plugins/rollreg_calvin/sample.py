"""Synthetic CALVIN data, with small pictures."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg_calvin import frames, index

_FIRST_FRAME = 1000


def write_frames(folder: Path, episodes: int = 9) -> None:
    """Write one split. Each recording has two annotated spans, which overlap."""
    recordings, spans, first = [], [], _FIRST_FRAME
    for episode in toy_episodes(episodes, steps=16, size=64):
        last = first + len(episode["state"]) - 1
        for step in range(last - first + 1):
            arrays = _frame({name: values[step] for name, values in episode.items()})
            np.savez_compressed(folder / (frames.PATTERN % (first + step)), **arrays)
        text = episode["instruction"][0]
        recordings.append((first, last))
        spans += [(text, (first, last - 4)), (text, (first + 3, last))]
        first = last + 6
    spans = [spans[i] for i in np.random.default_rng(0).permutation(len(spans))]
    texts = [text for text, _ in spans]
    tasks = [text.replace(" ", "_") for text in texts]
    embeddings = np.array([[np.resize(list(text.encode()), 384) / 128] for text in texts], "f4")
    annotations: Any = {
        "language": {"ann": texts, "task": tasks, "emb": embeddings},
        "info": {"episodes": [], "indx": [span for _, span in spans]},
    }
    (folder / index.LANGUAGE_FOLDER).mkdir()
    np.save(folder / index.LANGUAGE_FOLDER / index.ANNOTATIONS, annotations)
    np.save(folder / index.PLAY_INDEX, np.array(recordings))
    np.save(folder / index.PLAY_LENGTHS, [last - first + 1 for first, last in recordings])


def _frame(step: dict[str, Any]) -> dict[str, Any]:
    """Return the members of a CALVIN frame, made from a step of the toy task."""
    state, action = step["state"].astype(np.float64), step["action"].astype(np.float64)
    x, y = (state * len(step["image"])).astype(int)
    around = np.pad(step["image"], ((16, 16), (16, 16), (0, 0)), "edge")
    return {
        "actions": np.resize(state + action, 7),
        "rel_actions": np.resize(action, 7),
        "robot_obs": np.resize(state, 15),
        "scene_obs": np.linspace(0, 1, 24),
        "rgb_static": step["image"],
        "rgb_gripper": around[y : y + 32, x : x + 32],
        "depth_static": step["depth"],
    }


def write_records(folder: Path) -> None:
    """Write a split of three recordings as TFRecords."""
    with tempfile.TemporaryDirectory() as source:
        write_frames(Path(source), episodes=3)
        rr.convert(frames.open_calvin(rr.locate(source)), folder, "calvin-tfrecord")
