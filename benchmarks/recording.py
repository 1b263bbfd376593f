"""How the recorder keeps up with a robot, and how a long recording opens.

    python -m benchmarks.recording latency | lerobot | memory | small | opening

`lerobot` is `latency` for LeRobot's recorder: run it in the environment that
`tests/environments.sh lerobot-v3` makes. The others need only rollreg.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.memory import private_bytes

FPS, CAMERAS = 30, [f"observation.images.{name}" for name in ("top", "left", "right")]
SMALL_STEP = {
    "observation": np.zeros(17, np.float32),
    "action": np.zeros(6, np.float32),
    "reward": 0.5,
    "terminated": False,
    "truncated": False,
}


def robot_steps(count):
    """Steps with three 640x480 views of a textured scene that drifts past."""
    rng, joints = np.random.default_rng(0), np.zeros(14, np.float32)
    patches = rng.integers(30, 225, (40, 48, 3)).repeat(16, 0).repeat(16, 1)
    scene = (patches + rng.normal(0, 2, (*patches.shape[:2], 1))).astype(np.uint8)
    frames = [scene[at : at + 480, at : at + 640].copy() for at in range(16)]
    for step in range(count):
        views = {name: frames[(step + 5 * n) % 16] for n, name in enumerate(CAMERAS)}
        yield views | {"observation.state": joints, "action": joints, "task": "fold the towel"}


def report_latency(add, end_episode, count):
    """Add steps at the robot's pace, and print how long the calls took."""
    seconds, due = [], 0.0
    for step in robot_steps(count):
        time.sleep(max(0.0, due - time.perf_counter()))
        due = (start := time.perf_counter()) + 1 / FPS
        add(step)
        seconds.append(time.perf_counter() - start)
    start = time.perf_counter()
    end_episode()
    median, p99 = np.percentile(seconds, [50, 99]) * 1000
    print(f"a step: {median:.2f} ms, {p99:.2f} ms at the 99th percentile")
    print(f"ending {count} steps: {time.perf_counter() - start:.2f} s")


def latency(folder, count=300):
    import rollreg as rr

    with rr.Recorder(folder, fps=FPS, images="jpeg") as recorder:
        report_latency(recorder.add, recorder.end_episode, count)


def lerobot(folder, count=100):
    """With the four threads for each camera that `lerobot-record` starts."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    camera = {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
    joints = {"dtype": "float32", "shape": (14,), "names": None}
    features = dict.fromkeys(CAMERAS, camera) | {"observation.state": joints, "action": joints}
    data = LeRobotDataset.create("local/runs", FPS, features, folder, image_writer_threads=12)
    report_latency(data.add_frame, data.save_episode, count)
    data.finalize()


def memory(folder, count=FPS * 3600):
    """One episode, as fast as the recorder takes it."""
    import rollreg as rr

    start = time.perf_counter()
    with rr.Recorder(folder, fps=FPS, images="jpeg") as recorder:
        for number, step in enumerate(robot_steps(count), 1):
            recorder.add(step)
            if number % (count // 5) == 0:
                print(f"after {number:,} steps: {private_bytes() / 1e6:.0f} MB")
        print(f"{count / (time.perf_counter() - start):.0f} steps a second")
        recorder.discard_episode()


def small(folder, count=200_000):
    import rollreg as rr

    with rr.Recorder(folder) as recorder:
        start = time.perf_counter()
        for number in range(1, count + 1):
            recorder.add(SMALL_STEP)
            if number % 1000 == 0:
                recorder.end_episode()
    print(f"{count / (time.perf_counter() - start):,.0f} steps a second, in episodes of 1,000")


def short_episodes(folder, count):
    """Record episodes of ten steps, with final observations and metadata."""
    import rollreg as rr

    with rr.Recorder(folder) as recorder:
        for number in range(count):
            for _ in range(10):
                recorder.add(SMALL_STEP)
            recorder.end_episode(
                {"observation": SMALL_STEP["observation"]}, success=number % 2 == 0
            )


def opening(folder, count=100_000):
    import rollreg as rr

    short_episodes(folder, count)
    rr.formats()
    start = time.perf_counter()
    episodes = len(rr.open(folder).episodes)
    print(f"{episodes:,} episodes open in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (latency, lerobot, memory, small, opening)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("count", type=int, nargs="?", help="how many steps or episodes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        jobs[arguments.job](Path(temporary, "runs"), *filter(None, [arguments.count]))
