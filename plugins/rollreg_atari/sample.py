"""A synthetic game of catch, in both layouts. The paddle always moves towards the ball."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg_atari import checkpoint, sequences

_FRAME_SIDE, _STACK, _SEQUENCE_STEPS = 84, 4, 32


def _play(steps: int, rng: np.random.Generator) -> dict[str, rr.Array]:
    """Play one episode, and return its four fields."""
    frames = np.full((steps, _FRAME_SIDE, _FRAME_SIDE), 40, np.uint8)
    actions, rewards = np.zeros(steps, np.int32), np.zeros(steps, np.float32)
    paddle, ball = rng.integers(1, 13, 2) * 6
    for step in range(steps):
        height = step % 10 * 7
        ball = ball if height else rng.integers(1, 13) * 6
        frames[step, height : height + 6, ball : ball + 6] = 236
        frames[step, 76:80, paddle - 3 : paddle + 9] = 148
        actions[step], rewards[step] = np.sign(ball - paddle) + 1, height == 63 and ball == paddle
        paddle += 6 * (actions[step] - 1)
    terminal = (np.arange(steps) == steps - 1).astype(np.uint8)
    return {"observation": frames, "action": actions, "reward": rewards, "terminal": terminal}


def write_replay(folder: Path) -> None:
    """Write a DQN Replay checkpoint of ten episodes into `folder`."""
    rng = np.random.default_rng(0)
    games = [_play(80 + 10 * (number % 3), rng) for number in range(10)]
    arrays: dict[str, Any] = {
        f"$store$_{name}": np.concatenate(
            [np.insert(game[name], [0] * checkpoint.PADDING, 0, axis=0) for game in games]
        )
        for name in checkpoint.FIELDS
    }
    arrays["add_count"] = np.array(len(arrays["$store$_action"]))
    for name, array in arrays.items():
        with gzip.GzipFile(folder / f"{name}_ckpt.0.gz", "wb", 1, mtime=0) as file:
            np.save(file, array)


def write_sequences(folder: Path) -> None:
    """Write twelve training sequences of one game below `folder`."""
    rng = np.random.default_rng(0)
    game = folder / sequences.ROOT / "catch"
    game.mkdir(parents=True)
    for number in range(12):
        played = _play(_SEQUENCE_STEPS + _STACK - 1, rng)
        stacks = np.lib.stride_tricks.sliding_window_view(played["observation"], _STACK, axis=0)
        actions = played["action"][_STACK - 1 :].astype(np.int64)
        np.savez_compressed(game / f"train_{number}.npz", obs=stacks, actions=actions)
