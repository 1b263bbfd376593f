"""Synthetic camera frames, no two of which are the same."""

import numpy as np


def camera_frames(seed, count, height, width):
    """Yield the frames of a camera that drifts over a textured scene, past a moving object."""
    from PIL import Image

    rng, margin = np.random.default_rng(seed), 64
    size = (width + 2 * margin, height + 2 * margin)
    scene = np.zeros((size[1], size[0], 3))
    for grain, weight, channels in (64, 0.7, 3), (16, 0.2, 1), (4, 0.1, 1):
        coarse = rng.integers(0, 256, (size[1] // grain, size[0] // grain, channels), np.uint8)
        layer = Image.fromarray(coarse.repeat(3 // channels, axis=2)).resize(size, Image.BICUBIC)
        scene += weight * np.asarray(layer)
    scene, side = scene.astype(np.uint8), height // 4
    for step in range(count):
        top, left = (round(margin * (1 + np.sin(step / period))) for period in (53, 37))
        frame = scene[top : top + height, left : left + width].copy()
        y, x = step * 2 % (height - side), step * 3 % (width - side)
        frame[y : y + side, x : x + side] = scene[:side, :side, ::-1]
        yield frame
