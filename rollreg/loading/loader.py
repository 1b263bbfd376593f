"""Epochs of batches: shuffled, sharded, read ahead and resumable."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from rollreg.columns.decoded.usage import CacheUse
from rollreg.errors import UsageError
from rollreg.kernels.row_files import load_kernels
from rollreg.loading.order import EpochOrder, Passes, Shuffles, WeightedDraws, Weights
from rollreg.loading.position import Layout, Position
from rollreg.loading.prefetching import EpochReader, choose_pace
from rollreg.loading.sharding import Sharding
from rollreg.loading.state import STATE_VERSION, require_settings, samples_key
from rollreg.loading.tensorflow_data import tensorflow_dataset
from rollreg.loading.torch_data import TorchLoader
from rollreg.samples.base import HasSamples
from rollreg.spec import Batch
from rollreg.support.recycling import Recycler
from rollreg.support.values import checked_seed, whole_number


@dataclass
class _Iteration:
    """How many batches an iteration has handed out, and whether it was left."""

    taken: int = 0
    is_closed: bool = False


class Loader:
    """The batches of a dataset, an epoch for each iteration. Make one with `Dataset.batches`.

    The order and every random draw depend on the seed and the epoch alone. An epoch ends when its
    last batch was handed out, or when a shuffled iteration is left early. One look at the first
    batch changes nothing, though a second in a row moves on. `len(loader)` is the number of
    batches in an epoch.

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
        shuffle_buffer: int | None = None,
        cache: bool = True,
    ) -> None:
        self.dataset: Any = dataset
        self.batch_size = whole_number("the batch size", size, 1)
        self._samples = samples = dataset.samples
        for view in samples.views():
            view.require_allowed("batches")
        self._total, self._shuffle, self._drop_last = len(samples), bool(shuffle), bool(drop_last)
        self._seed, self._sharding = checked_seed("seed", seed), Sharding(shard)
        self._steps = None if steps is None else whole_number("steps", steps, 1)
        if self._steps and not self._total:
            raise UsageError(f"steps={steps} needs samples, but the dataset has none")
        self._weights = None if weights is None else Weights(weights, self._total)
        self._is_random = self._shuffle or self._weights is not None
        self._buffer = self._checked_buffer(shuffle_buffer)
        self._shuffles = Shuffles(samples, self._buffer)
        if self._is_random:
            self._sharding.require_choice()
        workers = None if workers is None else whole_number("workers", workers)
        cost = samples.cost()
        uses_cache = cache and self._is_random and cost.access != "direct"
        is_even = uses_cache and not self._buffer
        self._pace = choose_pace(samples, cost, self.batch_size, workers, is_even=is_even)
        self._threads_were_chosen = workers is not None
        allocate = Recycler(spare=len(samples.fields) * (self._pace.threads + 3))
        use = CacheUse(is_first_epoch=True) if uses_cache else None
        if use:
            load_kernels()
        self._context = replace(dataset.context, cpus=1, allocate=allocate, decoded=use)
        self._key: str | None = None
        self._loaded: tuple[Position, Layout] | None = None  # Until an iteration goes on from it.
        self._is_resumed = False
        self._move_to(Position())

    def _checked_buffer(self, size: int | None) -> int | None:
        if size is None:
            return None
        if not self._shuffle or self._weights:
            raise UsageError("shuffle_buffer needs shuffle=True, and does not go with weights")
        return whole_number("shuffle_buffer", size, 1)

    def _layout(self) -> Layout:
        ranks = self._sharding.shard().ranks
        return Layout(self._total, self.batch_size, ranks, self._steps, self._drop_last)

    def __len__(self) -> int:
        return self._layout().batches()

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        return self._position.epoch + (self._iteration.is_closed and self._has_ended_epoch())

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration. Naming the current one keeps a loaded position.

        Raises:
            UsageError: The epoch is not a whole number from 0 and below 2**64.
        """
        epoch, position = checked_seed("epoch", epoch), self._position
        if epoch != position.epoch:
            position, self._loaded = self._layout().at_epoch(position, epoch), None
        self._move_to(position)

    def _move_to(self, position: Position) -> None:
        self._position, self._iteration = position, _Iteration()
        self._has_looked = False  # Whether the iteration before was left after one batch.

    def _has_ended_epoch(self) -> bool:
        """Return whether the latest iteration, which was not exhausted, still ends its epoch."""
        taken, position = self._iteration.taken, self._position
        if self._is_random:
            return taken > 1 or (taken == 1 and self._has_looked)
        # Some trainers take `len(loader)` batches, and never ask for another.
        return taken > 1 and position.batch + taken == self._layout().batches(position.offset)

    def __iter__(self) -> Generator[Batch, None, None]:
        return self._iterate()

    def _iterate(
        self, finish: Callable[[Batch], Any] | None = None, ahead: bool = False
    ) -> Generator[Any, None, None]:
        """Start an iteration. `finish` converts each batch; `ahead` asks for a thread for it."""
        self._require_sound()
        layout, taken = self._layout(), self._iteration.taken
        if self._loaded:  # The job may have started since, and so have another number of ranks.
            self._position = layout.carried_over(*self._loaded, has_groups=bool(self._buffer))
            self._loaded = None
        if self._has_ended_epoch():
            self._position = layout.at_epoch(self._position, self._position.epoch + 1)
        self._has_looked = taken == 1 if taken else self._has_looked
        self._iteration, position = _Iteration(), self._position
        # Weights belong to the samples of the first pass, so a mixture must not choose others.
        order_seed = 0 if self._weights else self._seed
        context = replace(
            self._context, seed=self._seed, epoch=position.epoch, order_seed=order_seed
        )
        reader = EpochReader(
            self._samples, self._order(layout), self._sharding.shard(), position.offset,
            layout.own_samples(position.offset), self.batch_size, context,
        )  # fmt: skip
        if context.decoded:
            later = replace(context.decoded, is_first_epoch=False)
            self._context = replace(self._context, decoded=later)
        threads = max(self._pace.threads, int(ahead and not self._threads_were_chosen))
        numbers = range(position.batch, layout.batches(position.offset))
        read = partial(reader.batches, pace=self._pace, threads=threads, finish=finish)
        return self._tracked(read, numbers, self._iteration)

    def _require_sound(self) -> None:
        """Refuse to start if ranks would repeat each other, or some samples could never come."""
        self._sharding.require_rank()
        if self._is_random:
            self._sharding.require_choice()
        # A run that an earlier release began goes on with the batches that it would have had.
        if self._weights and not self._is_resumed and (hidden := self._samples.hidden_samples()):
            raise UsageError(
                f"weights= draws from one pass over the mixture, which lacks {hidden} of its "
                "parts' samples, so those would never come. Give rr.mix a size= that holds each "
                "part whole"
            )

    def _order(self, layout: Layout) -> EpochOrder:
        position, seed = self._position, self._seed
        if self._weights is not None:
            return WeightedDraws(self._weights, seed, position.epoch)
        if not self._shuffle:
            return Passes(self._total, 0 if self._steps else layout.start_of(position), None)
        # Only with `steps` does the next epoch go on in the same pass, and need its order again.
        shuffles = self._shuffles if self._steps else Shuffles(self._samples, self._buffer)

        def shuffle(number: int) -> Any:
            dealt_ranks = position.dealt_ranks if number == position.dealt_pass else 0
            return shuffles.of(seed, number, dealt_ranks or layout.ranks)

        return Passes(self._total, layout.start_of(position), shuffle)

    def _tracked(
        self,
        read: Callable[[range], Generator[Any, None, None]],
        numbers: range,
        iteration: _Iteration,
    ) -> Generator[Any, None, None]:
        """Yield the batches, and count them. Only the latest iteration may move the position."""
        process, batches = os.getpid(), read(numbers)
        try:
            for done in range(len(numbers)):
                if process != os.getpid():  # A forked child lacks the threads that were reading.
                    process, batches = os.getpid(), read(numbers[done:])
                ready = [next(batches)]
                iteration.taken += 1
                yield ready.pop()  # Drop our reference, so that the buffer can be reused.
        finally:
            iteration.is_closed = True
            batches.close()
        if self._iteration is iteration:
            self._move_to(self._layout().at_epoch(self._position, self._position.epoch + 1))

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was handed out, as plain JSON data."""
        settings = {name: value for name, value in self._settings().items() if value is not None}
        layout = {"batch_size": self.batch_size, "number_of_ranks": self._layout().ranks}
        position = replace(self._position, batch=self._position.batch + self._iteration.taken)
        return {
            "version": STATE_VERSION,
            **settings,
            **layout,
            "seed": self._seed,
            **position.as_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take a state's seed and position, so that the next iteration gives the rest of its epoch.

        Under another batch size or number of ranks, it gives the samples that were not yet seen.

        Args:
            state: What `state_dict` returned, in any process and on any rank.

        Raises:
            UsageError: The state is damaged, or is from another dataset, `shuffle`, `drop_last`,
                `steps`, `weights` or `shuffle_buffer`. The loader is then unchanged.
        """
        require_settings(state, self._settings())
        seed, position = checked_seed("seed", state.get("seed")), Position.from_state(state)
        size, ranks = (whole_number(k, state.get(k), 1) for k in ("batch_size", "number_of_ranks"))
        old = self._layout()._replace(batch_size=size, ranks=ranks)
        old.require_holds(position)
        self._seed = seed
        self._move_to(self._layout().carried_over(position, old, has_groups=bool(self._buffer)))
        self._loaded, self._is_resumed = (position, old), True

    def _settings(self) -> dict[str, Any]:
        """Return what has to be the same for a state to load."""
        self._key = self._key or samples_key(self._samples)
        return {
            "dataset": self._key,
            "shuffle": self._shuffle,
            "drop_last": self._drop_last,
            "steps": self._steps,
            "weights": self._weights and self._weights.key(),
            "shuffle_buffer": self._buffer,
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
            all_full = self._layout().own_samples() % self.batch_size == 0
        return tensorflow_dataset(
            self.__iter__, self._samples.specs, self.batch_size if all_full else None
        )

    def __repr__(self) -> str:
        return f"<Loader: {len(self)} batches of {self.batch_size}, epoch {self.epoch}>"
