"""Stand-ins for the ncps package's `AtariCloningDataset`, and for the scripts around it."""

import random
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.support import require, whole_number
from rollreg.transforms import NormalizePixels
from rollreg_atari.sequences import ROOT

SCALED = {"obs": NormalizePixels(0, 1, channels_first=True)}


def game_folder(root_dir: rr.Location, env_name: str) -> rr.Source:
    """Return where a game's sequences are, given `data_atari_seq` or the folder above it."""
    root = rr.locate(root_dir)
    return root / env_name if root.name == ROOT else root / ROOT / env_name


def states_and_actions(sequences: rr.Dataset, flatten: bool) -> tuple[rr.Array, rr.Array]:
    """Read every step of some sequences. With `flatten`, each state is a vector."""
    steps = sequences[:]
    states = steps["obs"]
    return states.reshape(len(states), -1) if flatten else states, steps["actions"]


class AtariCloningDataset:
    """Read a game's sequences as torch tensors, in place of ncps's class of this name.

    Item i is sequence i: its `obs / 255` as float32 (T, C, H, W), and its actions (T,).

    Args:
        env_name: The game, such as "breakout".
        split: "train" or "val".
        root_dir: The folder that holds `data_atari_seq/<env_name>/`. Nothing is downloaded.

    Raises:
        DataError: If the game has no sequences there. A damaged file raises when it is read.
    """

    def __init__(self, env_name: str, split: str = "train", root_dir: rr.Location = Path()) -> None:
        folder = game_folder(root_dir, env_name)
        self._sequences = rr.open(folder, "atari-sequences", split=split).map(SCALED)

    def __len__(self) -> int:
        """Return the number of sequences."""
        return len(self._sequences.episodes)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        """Read one sequence as the tensors (states, actions)."""
        torch, arrays = require("torch", "torch"), self._sequences.episodes[index].read()
        return torch.from_numpy(arrays["obs"]), torch.from_numpy(arrays["actions"])


def sample_sequences(
    dataset: AtariCloningDataset, count: int, *, flatten: bool = False, seed: int | None = None
) -> tuple[rr.Array, rr.Array]:
    """Read all the steps of `count` distinct random sequences as numpy arrays, without torch.

    Args:
        dataset: Where to draw them from.
        count: How many sequences to draw.
        flatten: Give each state as a vector in C, H, W order, for scikit-learn.
        seed: Makes the draw repeatable. By default, Python's global `random` draws them.

    Returns:
        States float32 (steps, C, H, W), and actions (steps,).

    Raises:
        UsageError: If the dataset has fewer than `count` sequences.
    """
    if (count := whole_number("count", count, 1)) > len(dataset):
        raise rr.UsageError(f"cannot draw {count} distinct sequences from {len(dataset)}")
    draw = random.sample if seed is None else random.Random(whole_number("seed", seed, None)).sample
    return states_and_actions(dataset._sequences.subset(draw(range(len(dataset)), count)), flatten)


def toy_batch(size: int, *, seed: int | None = None) -> tuple[rr.Array, rr.Array]:
    """Generate random samples as numpy arrays, as a smoke test for training code.

    Args:
        size: The number of samples.
        seed: Makes them repeatable. By default, they follow the global `np.random`.

    Returns:
        States float32 (size, 6), uniform from 0 to 1, and each row's sum truncated to int64.
    """
    rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)  # noqa: NPY002
    states = rng.random((whole_number("size", size), 6), np.float32)
    return states, states.sum(axis=1).astype(np.int64)
