"""Each transform beside its numpy twin, and Pillow or OpenCV where they have it, on one CPU."""

from functools import cache

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy.spatial.transform import Rotation

import rollreg as rr
from rollreg import transforms
from rollreg.kernels import reference, rotation_twins, twins
from rollreg.kernels.offsets import offset_by
from rollreg.kernels.rotations import compose_poses
from rollreg.support.randomness import derive_keys
from rollreg.transforms.fusing import fuse

cv2.setNumThreads(1)
rng = np.random.default_rng(0)

FRAMES = rng.integers(0, 256, (16, 256, 256, 3), np.uint8)
ATARI = rng.integers(0, 256, (128, 84, 84, 4), np.uint8)
ACTIONS = rng.standard_normal((4000, 16, 14), np.float32)
POSES = rng.uniform(-1, 1, (256, 16, 7)).astype(np.float32)
LABELS = rng.integers(0, 9, (16, 256, 256), np.uint8)
KEYS = derive_keys(np.arange(len(ACTIONS))[:, None], [0, 1])
SIZE, SCALE, RATIO = (224, 224), (0.8, 1), (3 / 4, 4 / 3)
CROP = SIZE, SCALE, RATIO, "antialiased"
FACTORS = [(0.8, 1.2), (0.8, 1.2), (0.8, 1.2), (0, 0)]
WITH_HUE = [*FACTORS[:3], (-0.05, 0.05)]


def ours(data, *chain):
    """Run a chain as a read does: prepared once, and writing into a batch that is reused."""
    step = rr.Spec(data.shape[1:], data.dtype)
    (fused,) = fuse(chain, step)
    result, rows = fused.spec(step), np.arange(len(data))
    out, keys = np.empty((len(data), *result.shape), result.dtype), KEYS[rows, : fused.key_count]

    def run():
        fused.apply(data, rows, out, rows, keys)
        return out

    return run


def twin(function, data, *options, random=False):
    keys = [KEYS[: len(data), 0]] * random
    return lambda: function(data[:, None], *keys, *options)[:, 0]


def each(function, data=FRAMES):
    return lambda: [np.asarray(function(frame, n)) for n, frame in enumerate(data)]


@cache
def box(n):
    top, left, height, width = twins.random_box(KEYS[n, 0], 256, 256, SCALE, RATIO)
    return left, top, left + width, top + height


@cache
def adjustments(n, stage):
    kinds = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    drawn = twins.jitter_draws(KEYS[n, stage], FACTORS)
    return [(kinds[kind], factor) for kind, factor in drawn if kind < 3]


def pillow_crop(frame, n):
    return Image.fromarray(frame).crop(box(n)).resize(SIZE, Image.Resampling.BILINEAR)


def pillow_jitter(image, n, stage=0):
    for enhancer, factor in adjustments(n, stage):
        image = enhancer(image).enhance(factor)
    return image


def normalized(image):
    return (np.asarray(image, np.float32) / 255 - 0.5) / 0.5


def scipy_6d():
    rows = Rotation.from_euler("xyz", POSES[..., 3:6].reshape(-1, 3)).as_matrix()[:, :2]
    return np.concatenate([POSES[..., :3], rows.reshape(256, 16, 6), POSES[..., 6:]], -1)


@cache
def cases():
    """Return each case's sides, and how far their values may be from rollreg's."""
    resize, crop = transforms.Resize(SIZE), transforms.RandomResizedCrop(SIZE, scale=SCALE)
    nearest_four, scale = (
        transforms.Resize(SIZE, antialias=False),
        transforms.NormalizePixels(0.5, 0.5),
    )
    jitter, rewards = transforms.ColorJitter(*FACTORS), ACTIONS[:, 0].ravel()[:20_000].copy()
    poses, offsets = (
        (POSES, POSES[:, 0, :6], "rotvec", "rotvec", 0),
        (ACTIONS, ACTIONS[:, 0], [3, 4, 5]),
    )
    return {
        "resize": (1, {
            "rollreg": ours(FRAMES, resize),
            "numpy": twin(twins.resize, FRAMES, SIZE, "stretch", "antialiased"),
            "pillow": each(lambda x, n: Image.fromarray(x).resize(SIZE, Image.Resampling.BILINEAR)),
        }),
        "resize-normalize": (1.1 / 127.5, {
            "rollreg": ours(FRAMES, nearest_four, scale),
            "opencv": each(lambda x, n: normalized(cv2.resize(x, SIZE))),
        }),
        "center-crop": (0, {
            "rollreg": ours(FRAMES, transforms.CenterCrop(SIZE)),
            "numpy": twin(twins.center_crop, FRAMES, SIZE),
        }),
        "random-crop": (0, {
            "rollreg": ours(ATARI, transforms.RandomCrop(84, padding=4)),
            "numpy": twin(twins.random_crop, ATARI, (84, 84), 4, random=True),
        }),
        "random-resized-crop": (1, {
            "rollreg": ours(FRAMES, crop),
            "numpy": twin(twins.random_resized_crop, FRAMES, *CROP, random=True),
            "pillow": each(pillow_crop),
        }),
        "color-jitter": (4, {  # Pillow rounds down after each adjustment.
            "rollreg": ours(FRAMES, jitter),
            "pillow": each(lambda x, n: pillow_jitter(Image.fromarray(x), n)),
        }),
        "color-jitter-hue": (1, {
            "rollreg": ours(FRAMES[:4], transforms.ColorJitter(*WITH_HUE)),
            "numpy": twin(twins.color_jitter, FRAMES[:4], WITH_HUE, random=True),
        }),
        "crop-jitter-normalize": (6 / 127.5, {
            "rollreg": ours(FRAMES, crop, jitter, scale),
            "pillow": each(lambda x, n: normalized(pillow_jitter(pillow_crop(x, n), n, 1))),
        }),
        "flip": (0, {
            "rollreg": ours(FRAMES, transforms.Flip(horizontal=True)),
            "numpy": twin(twins.flip, FRAMES, True, True),
        }),
        "pad-to": (0, {
            "rollreg": ours(ACTIONS, transforms.PadTo(32)),
            "numpy": lambda: twins.pad_to(ACTIONS, 32),
        }),
        "cast": (0, {
            "rollreg": ours(ACTIONS, transforms.Cast("float16")),
            "numpy": lambda: twins.cast(ACTIONS, "float16"),
        }),
        "clip": (0, {
            "rollreg": ours(ACTIONS, transforms.Clip(-1, 1)),
            "numpy": lambda: twins.clip(ACTIONS, np.float32(-1), np.float32(1)),
        }),
        "resize-nearest": (0, {
            "rollreg": ours(LABELS, transforms.Resize(SIZE, interpolation="nearest")),
            "numpy": lambda: twins.resize(LABELS[:, None, ..., None], SIZE, "stretch", "nearest")[
                :, 0, ..., 0
            ],
        }),
        "binarize": (0, {
            "rollreg": ours(ACTIONS, transforms.Binarize([6, 13])),
            "numpy": lambda: twins.binarize(ACTIONS, [6, 13], 0.5),
        }),
        "rotation": (1e-6, {
            "rollreg": ours(POSES, transforms.Rotation("euler_xyz", "rot6d_rows", start=3)),
            "numpy": lambda: rotation_twins.convert_rotations(POSES, "euler_xyz", "rot6d_rows", 3),
            "scipy": scipy_6d,
        }),
        "relative-pose": (1e-5, {
            "rollreg": lambda: compose_poses(*poses, undo=False)[0],
            "numpy": lambda: rotation_twins.compose_poses(*poses, undo=False),
        }),
        "relative": (1e-6, {
            "rollreg": lambda: offset_by(*offsets, undo=False),
            "numpy": lambda: twins.offset_by(*offsets, undo=False),
        }),
        "discounted-returns": (0, {
            "rollreg": lambda: rr.kernels.discounted_returns(rewards, 0.99),
            "numpy": lambda: reference.discounted_returns(rewards, 0.99),
        }),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("case", "side"), [(case, side) for case, (_, sides) in cases().items() for side in sides]
)
def test_transform(measure, case, side):
    tolerance, sides = cases()[case]
    result = measure(f"transform/{case}", side, lambda out: sides[side](), one_cpu=True)
    np.testing.assert_allclose(np.array(result, float), sides["rollreg"](), rtol=0, atol=tolerance)
