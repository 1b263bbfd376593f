"""A synthetic game of Pong."""

from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg_pong.pixels import BACKGROUND

_FRAMES, _SIZE, _PADDLE = 6000, 24, 5


def write_sample(folder: Path) -> None:
    """Write a bouncing ball, and two paddles that follow it."""
    time = np.arange(_FRAMES)
    x, y = 2 + _bounce(time, _SIZE - 6), _bounce(time + 7, _SIZE - 2)
    frames = np.full((_FRAMES, _SIZE, _SIZE, 3), BACKGROUND, np.uint8)
    for row, column in np.ndindex(2, 2):
        frames[time, y + row, x + column] = 255
    left, right = (np.clip(np.roll(y, lag) - 1, 0, _SIZE - _PADDLE) for lag in (2, 4))
    for row in range(_PADDLE):
        frames[time, left + row, 1], frames[time, right + row, -2] = (0, 255, 255), (255, 0, 0)
    np.save(folder / "frames.npy", frames)
    np.save(folder / "actions.npy", (np.diff(left, append=left[-1]).clip(-1, 1) + 1).astype("i4"))
    np.save(folder / "rewards.npy", (x == 2).astype(np.float32))


def _bounce(time: rr.Rows, far: int) -> rr.Rows:
    """Return the position of something that moves to and fro between 0 and `far`."""
    return far - np.abs(time % (2 * far) - far)
