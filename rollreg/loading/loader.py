"""Epochs of batches: shuffled, sharded, read ahead and resumable."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from rollreg.errors import RollregWarning, UsageError
from rollreg.loading.order import EpochOrder, Passes, WeightedDraws, Weights
from rollreg.loading.prefetching import EpochReader, choose_pace
from rollreg.loading.sharding import Sharding
from rollreg.loading.state import samples_key
from rollreg.loading.tensorflow_data import tensorflow_dataset
from rollreg.loading.torch_data import TorchLoader
from rollreg.samples.base import HasSamples
from rollreg.spec import Batch
from rollreg.support.recycling import Recycler
from rollreg.support.values import checked_seed, whole_number

_STATE_VERSION = 2  # Version 1 is the same, but never has `steps` or `weights`.


class Loader:
    """The batches of a dataset, an epoch for each iteration. Make one with `Dataset.batches`.

    The order and every random draw depend on the seed and the epoch alone. The epoch advances
    when an iteration is exhausted, so looking at the first batch changes nothing. An iteration of
    several batches that is left after its last counts as exhausted too, since some trainers go by
    `len(loader)`, which is the number of batches in an epoch.

    Attributes:
        dataset: The `Dataset` that it reads.
        batch_size: The samples in every batch but perhaps the last.
    """

    def __init__(
        self,
        dataset: HasSamples,
        size: int,
        *,
        shuffle: bool,
        seed: int,
        shard: Any,
        drop_last: bool,
        workers: int | None,
        steps: int | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        samples, context = dataset.samples, dataset.context
        self.dataset: Any = dataset
        self.batch_size = whole_number("the batch size", size, 1)
        self._shuffle, self._drop_last = bool(shuffle), bool(drop_last)
        self._seed, self._sharding = checked_seed("seed", seed), Sharding(shard)
        self._steps = None if steps is None else whole_number("steps", steps, 1)
        self._samples, self._total = samples, len(samples)
        if self._steps and not self._total:
            raise UsageError(f"steps={steps} needs samples, but the dataset has none")
        self._weights = None if weights is None else Weights(weights, self._total)
        workers = None if workers is None else whole_number("workers", workers)
        self._pace = choose_pace(samples, self.batch_size, workers)
        self._threads_were_chosen = workers is not None
        allocate = Recycler(spare=len(samples.fields) * (self._pace.threads + 3))
        self._context = replace(context, cpus=1, allocate=allocate)
        self._key: str | None = None
        self._has_warned_of_repeats = False
        self._move_to(0, 0)

    def _own_samples(self) -> int:
        """Return how many samples this rank gets in an epoch, before any `drop_last`."""
        if self._steps:
            return self._steps * self.batch_size
        return self._total // self._sharding.shard().ranks

    def __len__(self) -> int:
        full, rest = divmod(self._own_samples(), self.batch_size)
        return full + (rest > 0 and not self._drop_last)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration. Naming the current one keeps a loaded position.

        Raises:
            UsageError: The epoch is not a whole number from 0 and below 2**64.
        """
        epoch = checked_seed("epoch", epoch)
        self._move_to(epoch, self._resume_at if epoch == self._epoch else 0)

    def _move_to(self, epoch: int, batch: int) -> None:
        self._epoch, self._resume_at, self._delivered = epoch, batch, batch
        self._iteration: object = None
        self._left_early: list[int] = []  # How many batches each abandoned iteration gave.

    def __iter__(self) -> Generator[Batch, None, None]:
        return self._iterate()

    def _iterate(
        self, finish: Callable[[Batch], Any] | None = None, ahead: bool = False
    ) -> Generator[Any, None, None]:
        """Start an iteration. `finish` converts each batch; `ahead` asks for a thread for it."""
        self._sharding.warn_if_ranks_repeat()
        if self._resume_at + 1 < self._delivered == len(self):
            self._move_to(self._epoch + 1, 0)
        self._note_early_exit()  # The last iteration may still be open.
        self._iteration, self._delivered = object(), self._resume_at
        # Weights belong to the samples as `ds[i]` gives them, so a mixture must not choose others.
        order_seed = 0 if self._weights else self._seed
        context = replace(self._context, seed=self._seed, epoch=self._epoch, order_seed=order_seed)
        shard, count = self._sharding.shard(), self._own_samples()
        reader = EpochReader(self._samples, self._order(), shard, count, self.batch_size, context)
        pace = self._pace
        if ahead and not self._threads_were_chosen:
            pace = pace._replace(threads=max(pace.threads, 1))
        numbers = range(self._resume_at, len(self))
        return self._tracked(reader.batches(numbers, pace, finish), numbers, self._iteration)

    def _order(self) -> EpochOrder:
        if self._weights is not None:
            return WeightedDraws(self._weights, self._seed, self._epoch)
        seed = self._seed if self._shuffle else None
        if not self._steps:
            return Passes(self._total, seed, self._epoch * self._total)
        per_epoch = self._own_samples() * self._sharding.shard().ranks
        return Passes(self._total, seed, self._epoch * per_epoch if self._shuffle else 0)

    def _tracked(
        self, batches: Generator[Any, None, None], numbers: range, iteration: object
    ) -> Generator[Any, None, None]:
        """Yield the batches, and keep the position. Only the latest iteration may move it."""
        with closing(batches):
            for number in numbers:
                ready = [next(batches)]
                if self._iteration is iteration:
                    self._delivered = number + 1
                try:
                    yield ready.pop()  # No reference stays to keep its memory from being reused.
                except GeneratorExit:
                    if self._iteration is iteration:
                        self._note_early_exit()
                    raise
        if self._iteration is iteration:
            self._move_to(self._epoch + 1, 0)

    def _note_early_exit(self) -> None:
        """Warn of a loop that keeps starting one epoch again. A look or two is no such loop."""
        was_left_early = self._iteration and self._resume_at < self._delivered < len(self)
        self._iteration = None
        if (
            not was_left_early
            or self._has_warned_of_repeats
            or not (self._shuffle or self._weights)
        ):
            return
        self._left_early.append(self._delivered - self._resume_at)
        if sum(count > 1 for count in self._left_early) > 1 or len(self._left_early) > 2:
            self._has_warned_of_repeats = True
            warnings.warn(
                "this shuffled epoch was left early and started again, so it gives the same "
                "batches each time. For shorter epochs pass steps= to batches, or call set_epoch",
                RollregWarning,
                stacklevel=3,
            )

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was handed out, as plain JSON data."""
        settings = {name: value for name, value in self._settings().items() if value is not None}
        position = {"seed": self._seed, "epoch": self._epoch, "batch": self._delivered}
        return {"version": _STATE_VERSION, **settings, **position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take a state's seed and position, so that the next iteration gives the rest of its epoch.

        Args:
            state: What `state_dict` returned, in any process and on any rank.

        Raises:
            UsageError: The state is damaged, or is from another dataset, batch size, `shuffle`,
                `drop_last`, `steps`, `weights` or number of ranks. The loader is then unchanged.
        """
        version = state.get("version") if isinstance(state, Mapping) else type(state).__name__
        if version not in (1, _STATE_VERSION):
            raise UsageError(f"expected a loader state of version 1 or 2, found {version}")
        for name, own in self._settings().items():
            if state.get(name) != own:
                shown = "" if name in ("dataset", "weights") else f" ({state.get(name)}, not {own})"
                what = {"steps": "number of steps", "weights": "set of weights"}.get(name, name)
                raise UsageError(
                    f"this loader state is for another {what.replace('_', ' ')}{shown}"
                )
        seed, epoch = (checked_seed(key, state.get(key)) for key in ("seed", "epoch"))
        batch = whole_number("batch", state.get("batch"))
        if batch > len(self):
            raise UsageError(f"this loader state is at batch {batch}, but there are {len(self)}")
        self._seed = seed
        self._move_to(epoch, batch)

    def _settings(self) -> dict[str, Any]:
        self._key = self._key or samples_key(self._samples)
        return {
            "dataset": self._key,
            "batch_size": self.batch_size,
            "shuffle": self._shuffle,
            "drop_last": self._drop_last,
            "number_of_ranks": self._sharding.shard().ranks,
            "steps": self._steps,
            "weights": self._weights and self._weights.key(),
        }

    def to_torch(self, device: Any = None, pin_memory: bool = False) -> TorchLoader:
        """Return this loader as one that yields torch tensors. Text stays an array of `str`.

        Args:
            device: Where to put the tensors, such as "cuda". A copy to a GPU overlaps the work on
                the batch before. By default they stay on the CPU, and share the batch's memory.
            pin_memory: Copy tensors that stay on the CPU to page-locked memory, from which your own
                `.to(device, non_blocking=True)` is faster. Without a GPU this does nothing.

        Raises:
            MissingExtraError: torch is not installed.
            UsageError: torch does not know the device, or cannot use it.
        """
        return TorchLoader(self, device, pin_memory)

    def to_tensorflow(self) -> Any:
        """Return this loader as a `tf.data.Dataset`. Each pass over it is the next epoch.

        Raises:
            MissingExtraError: TensorFlow is not installed.
        """
        all_full = self._drop_last or self._steps is not None
        if not all_full and not self._sharding.is_automatic:
            all_full = self._own_samples() % self.batch_size == 0
        return tensorflow_dataset(
            self.__iter__, self._samples.specs, self.batch_size if all_full else None
        )

    def __repr__(self) -> str:
        return f"<Loader: {len(self)} batches of {self.batch_size}, epoch {self._epoch}>"
