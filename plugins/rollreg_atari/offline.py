"""A stand-in for the `eorl` package's `OfflineDataset`."""

import sys
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.support import unknown_name, whole_number
from rollreg_atari.replay import list_runs


class _WindowStarts:
    """Hands out the first rows of one split's windows, and starts again after the last."""

    def __init__(self, first_row: int, count: int, stride: int, shuffle: bool) -> None:
        self._starts = first_row + (
            np.arange(count - 1) if shuffle else np.arange(0, count, stride)
        )
        self._shuffle_pending, self._position = shuffle, 0

    def __len__(self) -> int:
        return len(self._starts)

    def take(self, size: int) -> rr.Rows:
        if self._shuffle_pending:
            np.random.shuffle(self._starts)  # noqa: NPY002 - old results came from this generator.
            self._shuffle_pending = False
        positions = (self._position + np.arange(size)) % len(self)
        self._position = (self._position + size) % len(self)
        return self._starts[positions]


class OfflineDataset:
    """Sample the last rows of a DQN Replay checkpoint, exactly as `eorl` samples them.

    So that old results reproduce, windows cross episodes and include the padding between them.
    `rollreg.open` gives true episodes.

    Args:
        env: The game's folder in `root`. Of several runs it reads the first: "Pong/2" is another.
        dataset_size: How many rows to keep, from the end.
        train_split: The share of them, from the front, that is "train". The rest is "test".
        obs_only: Whether a batch is only its observations.
        framestack: Frames in an observation.
        shuffle: Shuffle the windows once, with the global `np.random`, and ignore `stride`.
        stride: Rows between windows.
        verbose: Whether to say on stderr what was opened.
        root: The folder that holds the games' folders.
        checkpoint: The number of the checkpoint to read. By default, the highest.

    Raises:
        DataError: If the checkpoint is missing or damaged, or has fewer rows than `dataset_size`.
        UsageError: If an argument is out of range.
    """

    def __init__(
        self,
        env: str,
        dataset_size: int = 500000,
        train_split: float = 1.0,
        obs_only: bool = False,
        framestack: int = 1,
        shuffle: bool = False,
        stride: int = 1,
        verbose: int = 1,
        *,
        root: rr.Location = Path(),
        checkpoint: int | None = None,
    ) -> None:
        size = self.dataset_size = whole_number("dataset_size", dataset_size, 1)
        stack = self.framestack = whole_number("framestack", framestack, 1)
        self.env, self.obs_only, stride = env, obs_only, whole_number("stride", stride, 1)
        if not 0 <= train_split <= 1:
            raise rr.UsageError(f"train_split must be from 0 to 1, not {train_split}")
        number = None if checkpoint is None else whole_number("checkpoint", checkpoint)
        folder = next(iter(list_runs(rr.locate(root) / env).values()))
        rows = rr.open(folder, "dqn-replay", checkpoint=number, raw_rows=size)
        if len(rows) < size:
            raise rr.DataError(f"has only {len(rows)} rows, but dataset_size is {size}", folder)
        self._windows = rows.windows(
            {"observation": range(1 - stack, 1), "next": ("observation", range(2 - stack, 2))}
        ).select("observation", "action", "reward", "terminal", "next")
        train = int(train_split * size)
        self._starts = {
            "train": _WindowStarts(0, train - stack, stride, shuffle),
            "test": _WindowStarts(train, size - train - stack, stride, shuffle),
        }
        if verbose:
            print(
                f"{env}: {train} train and {size - train} test rows from {folder}", file=sys.stderr
            )

    def batch(self, batch_size: int = 128, split: str = "train") -> rr.Array | tuple[rr.Array, ...]:
        """Return the next windows of a split. After the last window, it starts again.

        Args:
            batch_size: The number of windows, B.
            split: "train" or "test". Each keeps its own position between calls.

        Returns:
            `obs` uint8 (B, framestack, H, W); the action, reward and terminal of each window's
            last row; and `next_obs`, the window moved by one. With `obs_only`, just `obs`.

        Raises:
            UsageError: If the split is unknown, or too short for a window.
        """
        if self.obs_only:
            return self._read_next(batch_size, split, self._windows.select("observation"))[0]
        return self._read_next(batch_size, split, self._windows)

    def _read_next(self, size: int, split: str, windows: rr.Dataset) -> tuple[rr.Array, ...]:
        if split not in self._starts:
            raise unknown_name("split", split, self._starts)
        if not self._starts[split]:
            raise rr.UsageError(f"the {split} split is too short for a window: change train_split")
        starts = self._starts[split].take(whole_number("the batch size", size, 1))
        return tuple(windows.take(starts).values())


def expert_batch(
    dataset: OfflineDataset, size: int, *, flatten: bool = False
) -> tuple[rr.Array, rr.Array]:
    """Return the states and actions of a dataset's next training batch.

    Args:
        dataset: Where to take them from. Its position moves on, as with `batch`.
        size: The number of samples, which may be written like `1e4`.
        flatten: Give each state as the first frame of its stack in a vector, for scikit-learn.

    Returns:
        States uint8 (size, framestack, H, W) or (size, H x W), and actions (size,).
    """
    states, actions = dataset._read_next(
        size, "train", dataset._windows.select("observation", "action")
    )
    return states[:, 0].reshape(len(states), -1) if flatten else states, actions
