"""Reading an RLDS dataset with every image decoded, beside tuned TFDS.

    python -m benchmarks.peers.rlds [PATH]

The default input has two cameras of 256x256 JPEGs, which all differ. rollreg decodes a run of
identical images once, so a dataset with a blank camera, such as Bridge, flatters it.

Throughput is the median of rounds in which the readers take turns. TFDS is tuned in two ways, and
the faster counts. A cold process imports its library, opens the dataset and reads one epoch; for
rollreg the data cache is empty, so it also builds its index.
"""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from benchmarks.peers import race
from benchmarks.peers.scenes import camera_frames

SPLIT = "train"
EPISODES, LENGTH, SIDE = 25, 40, 256


def write_input(folder):
    import numpy as np

    import rollreg as rr

    def episode(number):
        frames = (np.stack([*camera_frames([number, n], LENGTH, SIDE, SIDE)]) for n in range(2))
        cameras = {f"observation/image_{n}": steps for n, steps in enumerate(frames)}
        return cameras | {"action": np.zeros((LENGTH, 7), "f4")}

    rr.convert(
        rr.from_episodes(map(episode, range(EPISODES))), folder / "scenes", "rlds", images="jpeg"
    )


def rollreg_reader(folder, size):
    import rollreg as rr

    data = rr.open(folder, "rlds", split=SPLIT)

    def read(epochs):
        repeated = data.subset(list(range(len(data.episodes))) * epochs)
        return sum(len(batch["is_first"]) for batch in repeated.batches(size))

    return read


def tfds_builder(folder):
    os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import tensorflow as tf
    import tensorflow_datasets as tfds

    logging.getLogger("absl").setLevel(logging.ERROR)
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tf, tfds, tfds.builder_from_directory(folder)


def tfds_reader(folder, size, by_episode=True):
    """Decode each episode in one parallel map, or interleave their steps."""
    tf, tfds, builder = tfds_builder(folder)
    auto, features = tf.data.AUTOTUNE, builder.info.features["steps"].feature
    episodes = builder.as_dataset(
        split=SPLIT,
        decoders={"steps": tfds.decode.SkipDecoding()} if by_episode else None,
    )

    def decode(episode):
        observation = {
            name: features["observation"][name].decode_batch_example(values)
            for name, values in episode["steps"]["observation"].items()
        }
        return episode["steps"] | {"observation": observation}

    def steps(source):
        if by_episode:
            return source.map(decode, num_parallel_calls=auto)
        return source.interleave(lambda e: e["steps"], num_parallel_calls=auto).batch(size)

    @cache
    def pipeline(epochs):
        return steps(episodes.repeat(epochs)).prefetch(auto)

    return lambda epochs: sum(len(b["is_first"]) for b in pipeline(epochs).as_numpy_iterator())


READERS = {
    "rollreg": rollreg_reader,
    "TFDS by episode": tfds_reader,
    "TFDS interleaved": partial(tfds_reader, by_episode=False),
}


def throughput(folder, size, rounds, epochs):
    readers = {name: make(folder, size) for name, make in READERS.items()}
    counts = {read(epochs) for read in readers.values()}
    if len(counts) != 1:
        raise SystemExit(f"the readers disagree on the number of steps: {counts}")
    rates = {name: [] for name in readers}
    for _ in range(rounds):
        for name, read in readers.items():
            start = time.perf_counter()
            rates[name].append(read(epochs) / (time.perf_counter() - start))
    return {name: statistics.median(found) for name, found in rates.items()}


def cold(folder, size, name):
    """The seconds and the peak megabytes of a process that reads one epoch."""
    command = [sys.executable, "-m", __spec__.name, str(folder), f"--batch={size}", "--once", name]
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(2):  # The first run compiles Python's bytecode and fills the page cache.
        with tempfile.TemporaryDirectory() as empty:
            start = time.perf_counter()
            child = subprocess.Popen(command, env=settings | {"ROLLREG_CACHE": empty})
            _, status, usage = os.wait4(child.pid, 0)
            seconds, child.returncode = time.perf_counter() - start, status
    if status:
        raise SystemExit(f"{name} failed")
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, nargs="?", help="the dataset's folder, or one above it")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--epochs", type=int, default=10, help="in each round")
    parser.add_argument("--once", choices=READERS, help="only read one epoch, with this reader")
    arguments = parser.parse_args()
    if arguments.path is None:  # In a child, so that this process's peak memory stays small.
        with ProcessPoolExecutor(1) as child:
            arguments.path = child.submit(race.kept_input, "rlds", write_input).result()
    folder, size = max(arguments.path.rglob("features.json")).parent, arguments.batch
    if arguments.once:
        READERS[arguments.once](folder, size)(1)
        return
    # A child starts with its parent's peak memory, so these run before anything is imported.
    colds = {name: cold(folder, size, name) for name in READERS}
    with tempfile.TemporaryDirectory() as os.environ["ROLLREG_CACHE"]:
        rates = throughput(folder, size, arguments.rounds, arguments.epochs)
    results = {name: (rates[name], *colds[name]) for name in READERS}
    print(f"{'':18}{'steps/s':>10}{'cold, s':>10}{'cold, MB':>10}")
    for name, (rate, seconds, megabytes) in results.items():
        print(f"{name:18}{rate:10,.0f}{seconds:10.2f}{megabytes:10.0f}")
    own, *peers = results.values()
    best = [
        pick(found) for pick, found in zip((max, min, min), zip(*peers, strict=True), strict=True)
    ]
    print(
        f"{'rollreg / best':18}" + "".join(f"{a / b:10.2f}" for a, b in zip(own, best, strict=True))
    )
    print(f"{'target':18}{'>= 1.50':>10}{'<= 0.20':>10}{'<= 0.25':>10}")


if __name__ == "__main__":
    main()
