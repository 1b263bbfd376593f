"""Compare links and `as_lerobot` with LeRobot's own reader: `python compare_items.py FOLDER...`.

It runs in LeRobot's environment. Each folder has `source`, its `link`, and `copy`, which LeRobot
reads by itself. It prints the number of items that it compared for each.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torchvision.transforms import v2

import rollreg as rr
from rollreg_lerobot import as_lerobot

ATTRIBUTES = ["fps", "features", "names", "shapes", "robot_type", "has_language_columns"]
ATTRIBUTES += ["total_episodes", "total_frames", "total_tasks"]
ATTRIBUTES += ["camera_keys", "video_keys", "image_keys", "depth_keys"]


def assert_same_metadata(ours, theirs, is_original):
    for name in ("fps", "num_frames", "num_episodes", "episodes", "absolute_to_relative_idx"):
        assert getattr(ours, name) == getattr(theirs, name), name
    ours, theirs = ours.meta, theirs.meta
    for name in ATTRIBUTES:
        assert getattr(ours, name) == getattr(theirs, name), name
    assert ours.tasks.equals(theirs.tasks)
    for name in ours.episodes.column_names:
        assert list(ours.episodes[name]) == list(theirs.episodes[name]), name
    assert ours.stats.keys() == theirs.stats.keys()
    # A recording's statistics of cameras are from a sample of its pixels, before encoding.
    for name in ours.stats.keys() - set(ours.camera_keys if is_original else ()):
        entry = ours.stats[name]
        for key in ("min", "max", "mean", "std", "count"):
            expected, what = theirs.stats[name][key], f"{name} {key}"
            np.testing.assert_allclose(entry[key], expected, 1e-5, 1e-7, err_msg=what, strict=False)
            assert entry[key].shape == expected.shape, what


def assert_same_items(ours, theirs):
    """Compare the items on both sides of each episode's borders, and return their number."""
    chosen = sorted(theirs.episodes or range(theirs.num_episodes))
    ends = np.cumsum([theirs.meta.episodes[episode]["length"] for episode in chosen])
    indices = sorted({int(end + offset) % len(theirs) for end in ends for offset in (-2, -1, 0, 1)})
    batches = []
    for dataset in (ours, theirs):
        torch.manual_seed(0)
        batches.append(dataset.__getitems__(indices))
    for found, expected in zip(*batches, strict=True):
        assert found.keys() == expected.keys(), found.keys() ^ expected.keys()
        for name, value in expected.items():
            if isinstance(value, torch.Tensor):
                message = f"{name}: {{}}".format
                slack = (
                    1 if name in theirs.meta.depth_keys and name in theirs.meta.video_keys else 0
                )
                torch.testing.assert_close(found[name], value, rtol=0, atol=slack, msg=message)
            else:
                assert found[name] == value, name
    return len(indices)


def compare(folder):
    def opened(name, **options):
        return LeRobotDataset(f"local/{name}", folder / name, video_backend="pyav", **options)

    meta, count = opened("copy").meta, 0
    is_original = (folder / "copy").is_symlink()
    first, *others = meta.camera_keys
    steps = {"action": [-1, 0, 1, 7], "observation.state": [-1, 0], first: [-1, 0]}
    steps |= {name: [0] for name in others} | {"timestamp": [0, 1]}
    deltas = {n: [step / meta.fps for step in steps[n]] for n in steps if n in meta.features}
    choices = [
        {},
        {"delta_timestamps": deltas, "episodes": [2, 0], "image_transforms": v2.RandomCrop(8)},
        # Where a copy would keep image files, a link gives uint8 all the same.
        {"return_uint8": bool(meta.video_keys), "delta_timestamps": {first: [0]}},
    ]
    for options in choices:
        if meta.video_keys:  # LeRobot cannot look frames up by a window of timestamps.
            options.get("delta_timestamps", {}).pop("timestamp", None)
        theirs = opened("copy", **options)
        linked = pickle.loads(pickle.dumps(opened("link", **options)))
        direct = as_lerobot(rr.open(folder / "source"), keep_names=is_original, **options)
        for ours in (linked, direct):
            assert_same_metadata(ours, theirs, is_original)
            count += assert_same_items(ours, theirs)
    return count


print(json.dumps([compare(Path(folder)) for folder in sys.argv[1:]]))
