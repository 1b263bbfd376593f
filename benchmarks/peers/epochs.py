"""Ten shuffled epochs of a real recording's camera, beside torchcodec and LeRobot 0.7.1's loader.

    tests/environments.sh lerobot-v3
    python -m benchmarks.peers.epochs PATH_TO_A_LEROBOT_DATASET

All read one copy in layout v3.0, which has the videos' packets as they are, and give uint8 frames
that are resized to 224x224. rollreg starts from an empty cache, and all its epochs are timed. The
other two keep nothing between epochs, so each is timed for some seconds, at its best tuning. They
take turns with rollreg, and each figure is the median of the turns.
"""

import argparse
import json
import os
import subprocess
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from benchmarks.peers import race

SIZE, EPOCHS, BATCH = (224, 224), 10, 32
PROBES = np.array([0, 1, 77, 200])
ROUNDING = 2  # Levels. torch resizes uint8 in fixed point.


def resized(frames):
    from torchvision.transforms.v2.functional import resize

    return resize(frames, SIZE, antialias=True)


class TorchcodecBatches:
    """Indexing it with an array of rows decodes their batch, with a decoder kept for each file."""

    def __init__(self, files):
        self._files, self._decoders = files, {}
        self.bounds = np.cumsum([0, *(len(self._open(file)) for file in files)])

    def _open(self, file):
        from torchcodec.decoders import VideoDecoder

        return VideoDecoder(file, num_ffmpeg_threads=1)

    def __getitem__(self, rows):
        import torch

        rows, frames = np.sort(rows), []
        numbers = self.bounds.searchsorted(rows, "right") - 1
        for number in np.unique(numbers).tolist():
            if (key := (threading.get_ident(), number)) not in self._decoders:
                self._decoders[key] = self._open(self._files[number])
            own = rows[numbers == number] - self.bounds[number]
            frames.append(resized(self._decoders[key].get_frames_at(own.tolist()).data))
        return torch.cat(frames)


def torchcodec_side(folder, camera):
    """Return the probed frames, and a function for each tuning that yields batches for ever."""
    from torch.utils.data import DataLoader

    files = sorted(folder.glob(f"videos/{camera}/*/*.mp4"))
    rows = partial(race.shuffled_rows, TorchcodecBatches(files).bounds[-1], BATCH)

    def on_threads():
        return race.on_threads(TorchcodecBatches(files).__getitem__, rows(), race.CPUS)

    def in_processes():
        yield from DataLoader(TorchcodecBatches(files), None, sampler=rows(), num_workers=race.CPUS)

    return TorchcodecBatches(files)[PROBES], [in_processes, on_threads]


def lerobot_side(folder, camera):
    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    options = {"video_backend": "torchcodec", "return_uint8": True, "image_transforms": resized}
    data = LeRobotDataset("local/copy", folder, **options)

    def in_processes():
        loader = torch.utils.data.DataLoader(
            data,
            BATCH,
            shuffle=True,
            drop_last=True,
            num_workers=race.CPUS,
            persistent_workers=True,
        )
        yield from chain.from_iterable(repeat(loader))

    # A worker would inherit a decoder that this process opened, and share its file's offset.
    probes = torch.utils.data.DataLoader(data, len(PROBES), sampler=PROBES.tolist(), num_workers=1)
    return next(iter(probes))[camera], [in_processes]


PEERS = {"torchcodec": torchcodec_side, "LeRobot": lerobot_side}


def measure_peers(folder, camera, seconds):
    """Print each tool's samples a second, and save its probed frames beside the folder."""
    import torch

    torch.set_num_threads(1)
    rates = {}
    for name, side in PEERS.items():
        probes, tunings = side(folder, camera)
        np.save(folder.with_name(f"{name}.npy"), probes.permute(0, 2, 3, 1).numpy())
        rates[name] = max(_rate(tuning(), seconds) for tuning in tunings)
    print(json.dumps(rates))


def _rate(batches, seconds):
    """Time whole rounds, in which each worker gives a batch, after one that is not timed."""
    with closing(batches):
        ends = []
        while len(ends) < 2 or ends[-1] - ends[0] < seconds:
            for _ in range(race.CPUS):
                next(batches)
            ends.append(time.perf_counter())
    return (len(ends) - 1) * race.CPUS * BATCH / (ends[-1] - ends[0])


def write_copy(source, folder, frames):
    """Copy the episodes that have their video, as often as it takes. Return the camera's name."""
    import rollreg as rr

    data = rr.open(source)
    camera = data.roles.having("camera")[0]
    filmed = data.select(camera, "action").filter(
        lambda e: all(f.exists() for f in e.files(camera))
    )
    repeated = rr.concat([filmed] * -(-frames // len(filmed)))
    rr.convert(repeated, folder, "lerobot", video="copy", leave_out="all")
    return camera


def measure_rollreg(folder, camera):
    """Return the seconds of each epoch, the samples in one, and the probed frames."""
    import rollreg as rr

    data = rr.open(folder).select(camera).map({camera: rr.transforms.Resize(SIZE)})
    data[:2]  # Loads the kernels, as the others have their libraries.
    loader, ends = data.batches(BATCH, shuffle=True), [time.perf_counter()]
    for _ in range(EPOCHS):
        assert sum(len(batch[camera]) for batch in loader) == len(data)
        ends.append(time.perf_counter())
    return np.diff(ends), len(data), data.take(PROBES)[camera]


def take_turn(folder, camera, python, seconds):
    """Return the samples a second of rollreg's first, later and all epochs, and of each tool."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as cache:
        os.environ["ROLLREG_CACHE"] = cache
        epochs, count, probes = measure_rollreg(folder, camera)
    command = [python, "-m", __spec__.name, folder, f"--peers-on={camera}", f"--seconds={seconds}"]
    rates = json.loads(subprocess.check_output(command, cwd=race.ROOT).splitlines()[-1])
    for name in PEERS:
        theirs = np.load(folder.with_name(f"{name}.npy")).astype(int)
        np.testing.assert_allclose(theirs, probes, 0, ROUNDING, err_msg=name)
    own = {"first": epochs[:1], "later": epochs[1:], "all": epochs}
    return rates | {which: count / times.mean() for which, times in own.items()}


def report(turns):
    rates = {key: np.array([turn[key] for turn in turns]) for key in turns[0]}
    first, later = np.median(rates["first"]), np.median(rates["later"])
    print(f"rollreg: {first:,.0f} a second at first, and {later:,.0f} later")
    for name in PEERS:
        print(f"{name}: {np.median(rates[name]):,.0f} a second, with equal values. rollreg is")
        for which in "first", "later", "all":
            low, median, high = np.percentile(rates[which] / rates[name], [0, 50, 100])
            print(f"  {which}: {median:.2f}x, from {low:.2f}x to {high:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--frames", type=int, default=3000, help="at least, in the copy")
    parser.add_argument("--seconds", type=float, default=4, help="for each tuning of each tool")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--python", type=Path, default=race.ROOT / ".venv-lerobot-v3/bin/python")
    parser.add_argument("--peers-on", metavar="CAMERA", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peers_on:
        measure_peers(arguments.source, arguments.peers_on, arguments.seconds)
        return
    if not arguments.python.exists():
        parser.error(f"{arguments.python} is missing: run tests/environments.sh lerobot-v3")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "copy")
        os.environ.update(ROLLREG_CACHE=f"{temporary}/cache", HF_HOME=f"{temporary}/hf")
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
        camera = write_copy(arguments.source, folder, arguments.frames)
        turn = partial(take_turn, folder, camera, arguments.python, arguments.seconds)
        report([turn() for _ in range(arguments.turns)])


if __name__ == "__main__":
    main()
