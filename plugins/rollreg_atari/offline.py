"""A stand-in for the `eorl` package's `OfflineDataset`."""

import sys
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.support import unknown_name, whole_number


class _Starts:
    """The first rows of one split's windows, which cycle for ever."""

    def __init__(self, first_row: int, count: int, stride: int, shuffle: bool) -> None:
        self._starts = first_row + (
            np.arange(count - 1) if shuffle else np.arange(0, count, stride)
        )
        self._unshuffled, self._position = shuffle, 0

    def __len__(self) -> int:
        return len(self._starts)

    def next(self, size: int) -> rr.Rows:
        if self._unshuffled:
            np.random.shuffle(self._starts)  # noqa: NPY002 - old results came from this generator.
            self._unshuffled = False
        positions = (self._position + np.arange(size)) % len(self)
        self._position = (self._position + size) % len(self)
        return self._starts[positions]


class OfflineDataset:
    """The last rows of a DQN Replay checkpoint, sampled exactly as `eorl` samples them.

    So that old results reproduce, windows cross episodes and include the padding between them.
    `rollreg.open` gives true episodes.

    Args:
        env: The game: a folder in `root`.
        dataset_size: How many rows to keep, from the end.
        train_split: The share of them, from the front, that is "train". The rest is "test".
        obs_only: Whether a batch is only its observations.
        framestack: Frames in an observation.
        shuffle: Shuffle the windows once, with the global `np.random`, and ignore `stride`.
        stride: Rows between windows.
        verbose: Whether to say on stderr what was opened.
        root: Holds the games' folders.
        checkpoint: By default, the highest.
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
        folder = rr.locate(root) / env
        rows = rr.open(folder, "dqn-replay", checkpoint=checkpoint, raw_rows=size)
        if len(rows) < size:
            raise rr.DataError(f"has only {len(rows)} rows, but dataset_size is {size}", folder)
        self._windows = rows.windows(
            {"observation": range(1 - stack, 1), "next": ("observation", range(2 - stack, 2))}
        ).select("observation", "action", "reward", "terminal", "next")
        train = int(train_split * size)
        self._starts = {
            "train": _Starts(0, train - stack, stride, shuffle),
            "test": _Starts(train, size - train - stack, stride, shuffle),
        }
        if verbose:
            print(
                f"{env}: {train} train and {size - train} test rows from {folder}", file=sys.stderr
            )

    def batch(self, batch_size: int = 128, split: str = "train") -> rr.Array | tuple[rr.Array, ...]:
        """The next windows of a split.

        Returns:
            `obs` uint8 (B, framestack, H, W); the action, reward and terminal of each window's
            last row; and `next_obs`, the window moved by one. With `obs_only`, just `obs`.
        """
        if self.obs_only:
            return self._next(batch_size, split, self._windows.select("observation"))[0]
        return self._next(batch_size, split, self._windows)

    def _next(self, size: int, split: str, windows: rr.Dataset) -> tuple[rr.Array, ...]:
        if split not in self._starts:
            raise unknown_name("split", split, self._starts)
        if not self._starts[split]:
            raise rr.UsageError(f"the {split} split is too short for a window: change train_split")
        starts = self._starts[split].next(whole_number("the batch size", size, 1))
        return tuple(windows.take(starts).values())


def expert_batch(
    dataset: OfflineDataset, size: int, *, flatten: bool = False
) -> tuple[rr.Array, rr.Array]:
    """The states and actions of the next training batch.

    With `flatten`, a state is the first frame of its stack as a vector, for scikit-learn.
    """
    states, actions = dataset._next(size, "train", dataset._windows.select("observation", "action"))
    return states[:, 0].reshape(len(states), -1) if flatten else states, actions
