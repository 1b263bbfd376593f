"""Record datasets with LeRobot 0.7.1, in its environment: `python write_with_lerobot.py FOLDER`.

`FOLDER/video` and `FOLDER/image` each have a colour camera and two depth cameras.
"""

import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

HEIGHT, WIDTH = 64, 80


def camera(dtype, channels):
    names = ["height", "width", "channels"]
    entry = {"dtype": dtype, "shape": (HEIGHT, WIDTH, channels), "names": names}
    return entry | ({"info": {"is_depth_map": True}} if channels == 1 else {})


def record(root, dtype):
    features = {
        "action": {"dtype": "float32", "shape": (2,), "names": ["x", "y"]},
        "colour": camera(dtype, 3),
        "millimetres": camera(dtype, 1),
        "metres": camera(dtype, 1),
    }
    data = LeRobotDataset.create("local/test", 30, features, root)
    rng = np.random.default_rng(0)
    for task, length in [("push", 7), ("pull", 4), ("push", 9)]:
        for _ in range(length):
            blocks = rng.integers(256, size=(HEIGHT // 16, WIDTH // 16, 3), dtype=np.uint8)
            depth = rng.uniform(0.02, 9.9, (HEIGHT, WIDTH, 1))
            frame = {
                "action": rng.normal(size=2).astype(np.float32),
                "colour": blocks.repeat(16, 0).repeat(16, 1),
                "millimetres": (depth * 1000).astype(np.uint16),
                "metres": depth.astype(np.float32),
            }
            data.add_frame(frame | {"task": task})
        data.save_episode()
    data.finalize()


if __name__ == "__main__":
    for dtype in ("video", "image"):
        record(Path(sys.argv[1], dtype), dtype)
