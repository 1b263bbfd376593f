"""`rollreg demo`: the four jobs on synthetic samples, each checked against plain numpy."""

import gzip
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from rollreg import api
from rollreg.cli.output import say, say_table, tell
from rollreg.dataset.dataset import Dataset
from rollreg.errors import RollregError
from rollreg.kernels import reference
from rollreg.spec import Array
from rollreg.transforms import NormalizePixels, Pool


class _Result(NamedTuple):
    """What a job made, with functions that return its arrays and numpy's for the same job."""

    made: str
    steps: int
    actual: Callable[[], list[Array]]
    expected: Callable[[], list[Array]]


def _pool(source: Path, out: Path) -> _Result:
    pools = {"base_image": Pool(), "wrist_image": Pool(), "language": Pool(mask="language_mask")}
    data = api.open(source).map(pools).concat_fields(list(pools), "features").select("features")
    api.convert(data, file := out / "features.npz", "npz", progress=False)

    def plainly(name: str) -> Array:
        with np.load(source / name / "rollout.npz") as arrays:
            masks = {field: pool.mask and arrays[pool.mask] for field, pool in pools.items()}
            return np.hstack([reference.pool(arrays[f], mask=mask) for f, mask in masks.items()])

    def written() -> list[Array]:
        with np.load(file) as arrays:
            return list(arrays.values())

    made = f"an npz of {len(data.episodes)} arrays (steps, {data.specs['features'].shape[0]})"
    return _Result(made, len(data), written, lambda: [plainly(e.id) for e in data.episodes])


def _calvin(source: Path, out: Path) -> _Result:
    data = api.open(source)
    api.convert(data, out / "records", "calvin-tfrecord", progress=False)
    members = ("actions", "robot_obs", "rgb_static", "rgb_gripper")

    def plainly() -> Iterator[Array]:
        for meta in (episode.meta for episode in data.episodes):
            for number in range(meta["first_frame"], meta["last_frame"] + 1):
                with np.load(source / f"episode_{number:07d}.npz") as frame:
                    yield from (frame[member] for member in members)

    def written() -> list[Array]:
        steps = api.open(out / "records").rename({"action": "actions"})[:]
        return [steps[member][i] for i in range(len(data)) for member in members]

    return _Result(f"{len(data.episodes)} TFRecord files", len(data), written, lambda: [*plainly()])


def _batches(data: Dataset, field: str, steps: int, plainly: Callable[[], Array]) -> _Result:
    batches = [batch[field] for batch in data.batches(8)]
    made = f"{len(batches)} batches of {batches[0].dtype} {batches[0].shape}"
    return _Result(made, steps, lambda: [np.concatenate(batches)], lambda: [plainly()])


def _pong(source: Path, out: Path) -> _Result:
    options: dict[str, Any] = {"key_color": (6, 24, 24), "channels_first": True}
    clips = api.open(source).windows({"frames": range(150)}, stride=150)
    steps = 150 * len(clips)

    def plainly() -> Array:
        frames = np.load(source / "frames.npy")[:steps]
        return reference.normalize_pixels(
            frames.reshape(-1, 150, *frames.shape[1:]), 0.5, 0.5, **options
        )

    return _batches(
        clips.map({"frames": NormalizePixels(0.5, 0.5, **options)}), "frames", steps, plainly
    )


def _replay(source: Path, out: Path) -> _Result:
    stacks = api.open(source).windows({"observation": range(-3, 1)})

    def plainly() -> Array:
        with gzip.open(next(source.glob("*observation*"))) as file:
            frames = np.load(file)
        rows = np.arange(len(frames) - 3)[:, None] + np.arange(4)
        padding = ~frames.any(axis=(1, 2))
        return reference.gather(frames, rows[~padding[rows].any(axis=1)])

    return _batches(stacks, "observation", len(stacks), plainly)


def _sequences(source: Path, out: Path) -> _Result:
    data = api.open(source).map({"obs": NormalizePixels(0, 1, channels_first=True)})

    def plainly(name: str) -> Array:
        with np.load(next(source.rglob(f"{name}.npz"))) as arrays:
            return reference.normalize_pixels(arrays["obs"], 0, 1, channels_first=True)

    return _batches(
        data, "obs", len(data), lambda: np.concatenate([plainly(e.id) for e in data.episodes])
    )


_JOBS = {
    "rollouts": ("Pool features", _pool),
    "calvin": ("Convert CALVIN", _calvin),
    "pong": ("Load Pong clips", _pong),
    "dqn-replay": ("Stack Atari frames", _replay),
    "atari-sequences": ("Load Atari sequences", _sequences),
}


@contextmanager
def _workplace() -> Iterator[Path]:
    """Yield a temporary folder that is the data cache too, so the demo leaves nothing behind."""
    before = os.environ.copy()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ROLLREG_CACHE"] = f"{folder}/cache"
        try:
            yield Path(folder)
        finally:
            del os.environ["ROLLREG_CACHE"]
            os.environ.update(before)


@click.command()
def demo() -> None:
    """Run the four jobs on samples, and check them against numpy."""
    rows = [("JOB", "FORMAT", "MADE", "TIME", "STEPS/S")]
    with _workplace() as folder:
        for name, (title, job) in _JOBS.items():
            tell(f"{title} ...")
            (source := folder / name).mkdir()
            if write_sample := api.formats()[name].sample:
                write_sample(source)
            job(source, folder / "first")  # This compiles the kernels, unless they are cached.
            start = time.perf_counter()
            result = job(source, folder / "second")
            seconds = time.perf_counter() - start
            actual, expected = result.actual(), result.expected()
            if len(actual) != len(expected) or not all(map(np.array_equal, actual, expected)):
                raise RollregError(f"{title}: the result differs from numpy's")
            rate = f"{result.steps / seconds:,.0f}"
            rows.append((title, name, result.made, f"{seconds * 1000:.0f} ms", rate))
    say_table(rows)
    say("Every result equals numpy's. The samples are small; times are of a second run.")
