"""Synthetic rollouts, for `rollreg sample` and the examples."""

import csv
from pathlib import Path

import numpy as np

from rollreg_pooling import manifest

_EPISODES, _WIDTH = 16, 64
_TOKEN_COUNTS = {"base_image": 16, "wrist_image": 16, "language": 12}


def write_sample(folder: Path) -> None:
    """Write episodes whose features drift in one direction when the policy fails."""
    rng = np.random.default_rng(0)
    drift = rng.normal(0, 0.3, _WIDTH)
    rows = [["task", "success", "n_policy", "dir"]]
    for number in range(_EPISODES):
        task, success, steps = ("basket", "drawer")[number % 2], number % 3 > 0, 8 + number % 5
        name = f"{task}/ep{number:03d}"
        shift = 0 if success else np.linspace(0.3, 1, steps)[:, None, None] * drift
        arrays = {
            field: (rng.normal(size=(steps, count, _WIDTH)) + shift).astype(np.float16)
            for field, count in _TOKEN_COUNTS.items()
        }
        mask = np.arange(_TOKEN_COUNTS["language"]) < rng.integers(3, 10, (steps, 1))
        arrays["language"][~mask] = 0
        (folder / name).mkdir(parents=True)
        np.savez_compressed(folder / name / manifest.ARCHIVE, language_mask=mask, **arrays)  # type: ignore[arg-type]
        rows.append([task, str(success), str(steps), name])
    with (folder / manifest.NAME).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
