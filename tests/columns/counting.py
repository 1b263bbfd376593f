"""A format whose column logs each unit that it decodes, in any process."""

import os
import time
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.columns import Block, group_by

LENGTH, SHAPE = 20, (16, 16, 3)
DECODER = "1"


class Frames(rr.Column):
    spec, access = rr.Spec(SHAPE, np.uint8, "image"), "step"

    def __init__(self, files, added):
        self._files, self._added = files, added

    def __len__(self):
        return len(self._files) * LENGTH

    def files(self, rows):
        return [self._files[number] for number in np.unique(rows // LENGTH)]

    def decoded_with(self, row):
        return range(row - row % LENGTH, row - row % LENGTH + LENGTH)

    def decoder_version(self):
        return DECODER

    def blocks(self, rows):
        for number, positions in group_by(rows // LENGTH):
            file = Path(self._files[number])
            with open(file.parent.with_suffix(".log"), "a") as log:
                log.write(f"{number}\n")
            time.sleep(float(os.environ.get("DECODING_SECONDS", 0)))
            steps = np.load(file)
            if steps[rows[positions] % LENGTH].max((1, 2, 3)).min() == 0:
                raise rr.DataError("has a black frame", file)
            yield Block(steps + np.uint8(self._added), rows[positions] % LENGTH, positions)


def open_frames(source, added=0):
    files = source.glob("*.npy")
    return rr.Dataset({"image": Frames(files, added)}, [LENGTH] * len(files))


def opened(folder, **options):
    registry = rr.Registry(discover=False)
    registry.register(rr.Format(name="frames", summary="Frames", api=1, open=open_frames))
    return registry.open(folder, "frames", **options)


def write(folder, episodes=4, seed=0):
    """Write a source, and return its frames."""
    frames = np.random.default_rng(seed).integers(1, 200, (episodes, LENGTH, *SHAPE), np.uint8)
    folder.mkdir(exist_ok=True)
    for number, episode in enumerate(frames):
        np.save(folder / f"{number:03d}.npy", episode)
    return np.concatenate(frames)


def decoded(folder):
    """The units that were decoded since the last call."""
    log = folder.with_suffix(".log")
    units = sorted(map(int, log.read_text().split())) if log.exists() else []
    log.unlink(missing_ok=True)
    return units
