"""Save all that LeRobot reads from some datasets. This runs in one of LeRobot's environments.

    python read_with_lerobot.py FOLDER WINDOWED_FEATURE OFFSET...

Each dataset `FOLDER/NAME` gives `FOLDER/NAME.npz`, with every sample's values under their keys,
`window` and `window_is_pad`, and the statistics as `stats/FEATURE/STATISTIC`.
"""

import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

OLD = version("lerobot") == "0.3.3"
if OLD:  # Its torchvision is built for another torch, and then fails to import without these.
    for operator in ("nms", "qnms"):
        signature = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        torch.library.define(f"torchvision::{operator}", signature)

from lerobot.datasets.lerobot_dataset import LeRobotDataset  # noqa: E402


def read(root, windowed, offsets):
    backend = "pyav" if OLD else "torchcodec"
    data = LeRobotDataset("local/test", root, video_backend=backend)
    samples = [data[index] for index in range(len(data))]
    found = {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}
    seconds = {windowed: [offset / data.fps for offset in offsets]}
    windows = LeRobotDataset("local/test", root, delta_timestamps=seconds, video_backend=backend)
    samples = [windows[index] for index in range(len(windows))]
    for suffix in ("", "_is_pad"):
        found[f"window{suffix}"] = np.stack([sample[windowed + suffix] for sample in samples])
    for name, entry in data.meta.stats.items():
        found |= {f"stats/{name}/{key}": value for key, value in entry.items()}
    return found


if __name__ == "__main__":
    folder, windowed, *offsets = sys.argv[1:]
    for root in filter(Path.is_dir, Path(folder).iterdir()):
        np.savez(f"{root}.npz", **read(root, windowed, list(map(int, offsets))))
