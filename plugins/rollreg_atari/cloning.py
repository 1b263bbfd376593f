"""Stand-ins for the ncps package's `AtariCloningDataset`, and for the scripts around it."""

import random
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.support import require, whole_number
from rollreg.transforms import NormalizePixels
from rollreg_atari.sequences import ROOT


class AtariCloningDataset:
    """Item i is sequence i as torch tensors: `obs / 255`, float32 (T, C, H, W), and the actions.

    Args:
        env_name: The game.
        split: "train" or "val".
        root_dir: Holds `data_atari_seq/<env_name>/`. Nothing is downloaded.
    """

    def __init__(self, env_name: str, split: str = "train", root_dir: rr.Location = Path()) -> None:
        root = rr.locate(root_dir)
        folder = root / env_name if root.name == ROOT else root / ROOT / env_name
        sequences = rr.open(folder, "atari-sequences", split=split)
        self._sequences = sequences.map({"obs": NormalizePixels(0, 1, channels_first=True)})

    def __len__(self) -> int:
        return len(self._sequences.episodes)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        torch, arrays = require("torch", "torch"), self._sequences.episodes[index].read()
        return torch.from_numpy(arrays["obs"]), torch.from_numpy(arrays["actions"])


def sample_sequences(
    dataset: AtariCloningDataset, count: int, *, flatten: bool = False, seed: int | None = None
) -> tuple[rr.Array, rr.Array]:
    """All the steps of `count` distinct random sequences, as numpy arrays. It needs no torch.

    Args:
        dataset: Where to draw them from.
        count: How many.
        flatten: Give each state as a vector in C, H, W order, for scikit-learn.
        seed: By default, Python's global `random` draws them.

    Returns:
        States float32 (steps, C, H, W), and actions (steps,).
    """
    if (count := whole_number("count", count, 1)) > len(dataset):
        raise rr.UsageError(f"cannot draw {count} distinct sequences from {len(dataset)}")
    draw = random.sample if seed is None else random.Random(whole_number("seed", seed, None)).sample
    steps = dataset._sequences.subset(draw(range(len(dataset)), count))[:]
    states = steps["obs"]
    return states.reshape(len(states), -1) if flatten else states, steps["actions"]


def toy_batch(size: int, *, seed: int | None = None) -> tuple[rr.Array, rr.Array]:
    """A smoke test for training code: uniform float32 (size, 6), and each row's sum as int64.

    Without a seed, it follows the global `np.random`.
    """
    rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)  # noqa: NPY002
    states = rng.random((whole_number("size", size), 6), np.float32)
    return states, states.sum(axis=1).astype(np.int64)
