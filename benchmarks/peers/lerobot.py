"""Shuffled training batches of the Unitree G1 recording, beside LeRobot 0.7.1.

    tests/environments.sh lerobot-v3
    python -m benchmarks.peers.lerobot PATH_TO_G1

The recording is in layout v2.1, which LeRobot 0.7.1 refuses, so both read one copy in v3.0. The
copy with a camera has the episodes whose videos are there, and their AV1 packets as they are. Both
give uint8 frames, and the time starts after the first batches. LeRobot's side is this module
again, run in LeRobot's environment. The decoded cache is off: `epochs` has the comparison with it.
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
PEER = ROOT / ".venv-lerobot-v3/bin/python"
CAMERA = "observation.images.cam_high"
BATCH, WINDOW, WORKERS, FPS = 64, 16, 2, 30
PROBES = [0, 1, 200, 391, 392, 393, 500]
TARGETS = {"state": 100, "camera": 1.5}


def samples_per_second(loader, seconds):
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _ in range(2 * WORKERS):
        next(batches)
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        count += sum(len(next(batches)["action"]) for _ in range(WORKERS))
    return count / elapsed


def measure_lerobot(folder, seconds):
    """Print the rate, and save some samples beside the folder."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from torch.utils.data import DataLoader

    offsets = {"action": [step / FPS for step in range(WINDOW)]}
    data = LeRobotDataset(
        "local/g1", folder, delta_timestamps=offsets, video_backend="torchcodec", return_uint8=True
    )
    loader = DataLoader(data, BATCH, shuffle=True, num_workers=WORKERS, persistent_workers=True)
    print(json.dumps(samples_per_second(loader, seconds)))
    samples = [data[index] for index in PROBES]
    names = [name for name in ("action", "observation.state", CAMERA) if name in samples[0]]
    np.savez(f"{folder}.npz", **{name: np.stack([s[name] for s in samples]) for name in names})


def compare(folder, seconds):
    """LeRobot's rate and rollreg's, on samples that are checked to be equal."""
    import rollreg as rr

    command = [PEER, "-m", __spec__.name, folder, "--seconds", str(seconds), "--peer"]
    settings = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": f"{folder}.hf"}
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | settings, text=True)
    data = rr.open(folder).windows({"action": range(WINDOW)}, pad="edge")
    rate = samples_per_second(data.batches(BATCH, shuffle=True, cache=False), seconds)
    own = data.take(PROBES)
    for name, values in np.load(f"{folder}.npz").items():
        expected = np.moveaxis(values, 1, -1) if name == CAMERA else values
        np.testing.assert_array_equal(own[name], expected, name)
    return json.loads(output.splitlines()[-1]), rate


def make_copies(g1, folder):
    import rollreg as rr

    data = rr.open(g1)
    rr.convert(data.select(*(n for n in data.specs if n != CAMERA)), folder / "state", "lerobot")
    videos = sorted(g1.glob(f"videos/*/{CAMERA}/episode_*.mp4"))[:2]
    filmed = data.subset([int(video.stem.removeprefix("episode_")) for video in videos])
    rr.convert(filmed, folder / "camera", "lerobot", video="copy")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("g1", type=Path)
    parser.add_argument("--seconds", type=float, default=5, help="for each measurement")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        measure_lerobot(arguments.g1, arguments.seconds)
        return
    if not PEER.exists():
        parser.error(f"{PEER} is missing: run tests/environments.sh lerobot-v3")
    with tempfile.TemporaryDirectory() as folder:
        make_copies(arguments.g1, Path(folder))
        print(f"{'samples/s':10}{'LeRobot':>10}{'rollreg':>10}{'ratio':>8}{'target':>8}")
        for name, target in TARGETS.items():
            peer, own = compare(Path(folder, name), arguments.seconds)
            print(f"{name:10}{peer:10,.0f}{own:10,.0f}{own / peer:8.1f}{target:8}")


if __name__ == "__main__":
    main()
