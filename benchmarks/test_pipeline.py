"""One warm step of a robot: a 640 x 480 frame and a state in, and a chunk of actions out."""

from functools import cache

import numpy as np
import pytest
from PIL import Image

import rollreg as rr
from rollreg.transforms import Normalize, NormalizePixels, RandomCrop, Relative, Resize

rng = np.random.default_rng(0)
STEP = {"image": rng.integers(0, 256, (480, 640, 3), np.uint8), "state": rng.random(7, np.float32)}
PREDICTED = rng.random((16, 7), np.float32)


@cache
def pipeline():
    episode = {name: value[None] for name, value in STEP.items()} | {"action": PREDICTED[:1]}
    chunks = rr.from_episodes([episode]).windows(
        {"image": [-1, 0], "action": range(16)}, pad="edge"
    )
    pixels = [Resize(256), RandomCrop(224), NormalizePixels(0.5, 0.5, channels_first=True)]
    scales = dict.fromkeys(["state", "action"], Normalize(1, 2))
    return (
        chunks.map_samples(Relative("action", "state")).map({"image": pixels, **scales}).pipeline()
    )


def with_rollreg(out):
    observed = pipeline().observe(STEP)
    return observed["image"], observed["state"], pipeline().act(PREDICTED)


def by_hand(out):
    image = Image.fromarray(STEP["image"]).resize((256, 256), Image.Resampling.BILINEAR)
    pixels = np.asarray(image, np.float32)[16:240, 16:240].transpose(2, 0, 1) / 127.5 - 1
    return np.stack([pixels, pixels]), (STEP["state"] - 1) / 2, PREDICTED * 2 + 1 + STEP["state"]


@pytest.mark.parametrize("side", ["rollreg", "pillow"])
def test_step(measure, side):
    found = measure(
        "pipeline/step", side, with_rollreg if side == "rollreg" else by_hand, one_cpu=True
    )
    for values, wanted in zip(found, by_hand(None), strict=True):
        np.testing.assert_allclose(values, wanted, atol=1.1 / 127.5)
