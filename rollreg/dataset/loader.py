"""Epochs of batches: shuffled, sharded, prefetched and resumable."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rollreg.dataset.frameworks import TorchLoader, tensorflow_dataset
from rollreg.dataset.identity import identity
from rollreg.dataset.order import checked_seed, permutation
from rollreg.dataset.reading import Batch, sample_cost
from rollreg.dataset.recycling import Recycler
from rollreg.errors import RollregWarning, UsageError
from rollreg.spec import Rows
from rollreg.support.threads import ordered_map, spare_cpus
from rollreg.support.values import whole_number

if TYPE_CHECKING:
    from rollreg.dataset.dataset import Dataset

STATE_VERSION = 1
_WORTH_A_THREAD = 1 << 20  # A smaller copy takes less time than handing it over.
_PREFETCH_BYTES = 1 << 30

_warned_of: set[int] = set()


class Loader:
    """Iterating gives one epoch of batches. Make one with `Dataset.batches`.

    The order depends on the seed and the epoch alone. The epoch advances when an iteration is
    exhausted, so looking at the first batch changes nothing. An iteration of several batches
    that is left after its last counts as exhausted too, since some trainers go by `len`.

    Attributes:
        dataset: What it reads.
        batch_size: The samples in every batch but perhaps the last.
    """

    def __init__(
        self,
        dataset: Dataset,
        size: int,
        *,
        shuffle: bool,
        seed: int,
        shard: tuple[int, int],
        drop_last: bool,
        workers: int | None,
    ) -> None:
        self.dataset, self.batch_size = dataset, whole_number("the batch size", size, 1)
        self._shuffle, self._drop_last = bool(shuffle), bool(drop_last)
        self._seed = checked_seed("seed", seed)
        self._rank, self._ranks = _checked_shard(shard)
        self._workers = None if workers is None else whole_number("workers", workers)
        self._samples = len(dataset) // self._ranks
        self._epoch = self._resume_at = self._delivered = 0
        self._iteration: object = None
        self._allocate = Recycler(spare=len(dataset.specs) * (self._threads() + 3))
        if shuffle:
            _warn_if_slow(dataset)

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        full, rest = divmod(self._samples, self.batch_size)
        return full + (rest > 0 and not self._drop_last)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. Naming the current one keeps a position that was loaded."""
        epoch = checked_seed("epoch", epoch)
        self._move_to(epoch, self._resume_at if epoch == self._epoch else 0)

    def _move_to(self, epoch: int, batch: int) -> None:
        self._epoch, self._resume_at, self._delivered, self._iteration = epoch, batch, batch, None

    def __iter__(self) -> Generator[Batch, None, None]:
        if self._resume_at + 1 < self._delivered == len(self):
            self._move_to(self._epoch + 1, 0)
        self._iteration, self._delivered = object(), self._resume_at
        total = len(self.dataset)
        order = permutation(total, self._seed, self._epoch) if self._shuffle else range(total)
        own = order[self._rank :: self._ranks][: self._samples]
        return self._batches(own, range(self._resume_at, len(self)), self._iteration)

    def _batches(
        self, order: Rows | range, numbers: range, iteration: object
    ) -> Generator[Batch, None, None]:
        """Yield these batches of an epoch. Only the latest iteration may move the position."""
        size = self.batch_size

        def read(number: int) -> Batch:
            indices = np.asarray(order[number * size : (number + 1) * size], np.int64)
            return self.dataset._read(indices, allocate=self._allocate, threads=False)

        with closing(ordered_map(read, numbers, self._threads())) as batches:
            for number in numbers:
                ready = [next(batches)]
                if self._iteration is iteration:
                    self._delivered = number + 1
                yield ready.pop()  # No reference stays here to keep its memory from being reused.
        if self._iteration is iteration:
            self._move_to(self._epoch + 1, 0)

    def _threads(self) -> int:
        if self._workers is not None:
            return self._workers
        fields = self.dataset._fields
        cost = self.batch_size * sample_cost(fields)
        if cost < _WORTH_A_THREAD and all(f.column.access == "direct" for f in fields.values()):
            return 0
        size = self.batch_size * sum(spec.nbytes for spec in self.dataset.specs.values())
        return max(1, min(spare_cpus(), _PREFETCH_BYTES // max(size, 1)))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out, as plain JSON data."""
        position = {"seed": self._seed, "epoch": self._epoch, "batch": self._delivered}
        return {"version": STATE_VERSION, **self._settings(), **position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take a state's seed and position: the next iteration gives the rest of its epoch.

        Any rank can load any rank's state. One from another dataset, batch size, `shuffle`,
        `drop_last` or number of ranks is refused.
        """
        if state.get("version") != STATE_VERSION:
            found = state.get("version")
            raise UsageError(f"expected a loader state of version {STATE_VERSION}, found {found}")
        for name, own in self._settings().items():
            if state.get(name) != own:
                detail = "" if name == "dataset" else f" ({state.get(name)}, not {own})"
                raise UsageError(
                    f"this loader state is for another {name.replace('_', ' ')}{detail}"
                )
        seed, epoch = (checked_seed(key, state.get(key)) for key in ("seed", "epoch"))
        batch = whole_number("batch", state.get("batch"))
        if batch > len(self):
            raise UsageError(f"this loader state is at batch {batch}, but there are {len(self)}")
        self._seed = seed
        self._move_to(epoch, batch)

    def _settings(self) -> dict[str, Any]:
        return {
            "dataset": self._dataset_key,
            "batch_size": self.batch_size,
            "shuffle": self._shuffle,
            "drop_last": self._drop_last,
            "number_of_ranks": self._ranks,
        }

    @cached_property
    def _dataset_key(self) -> str:
        return identity(self.dataset)

    def to_torch(self) -> TorchLoader:
        """This loader, yielding torch tensors that share the batches' memory."""
        return TorchLoader(self)

    def to_tensorflow(self) -> Any:
        """This loader as a `tf.data.Dataset`. Each pass over it is the next epoch."""
        known_size = self._drop_last or self._samples % self.batch_size == 0
        return tensorflow_dataset(self, self.batch_size if known_size else None)

    def __repr__(self) -> str:
        return f"<Loader: {len(self)} batches of {self.batch_size}, epoch {self._epoch}>"


def _checked_shard(shard: Any) -> tuple[int, int]:
    numbers = [whole_number("shard", number) for number in np.ravel(shard).tolist()]
    if len(numbers) != 2 or numbers[0] >= numbers[1]:
        raise UsageError(f"shard is (rank, number of ranks), counting from 0, not {shard}")
    return numbers[0], numbers[1]


def _warn_if_slow(dataset: Dataset) -> None:
    slow = [name for name, field in dataset._fields.items() if field.column.access != "direct"]
    streams = set(dataset._table.streams.tolist())
    if slow and not streams <= _warned_of:
        _warned_of.update(streams)
        warnings.warn(
            f"{slow[0]!r} has to be decoded for every shuffled batch. It would be far faster "
            'packed: run rr.convert(ds, "some/folder", "packed") once, and open that',
            RollregWarning,
            stacklevel=4,
        )
