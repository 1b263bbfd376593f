"""Handing batches to torch and TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from rollreg.dataset.reading import Batch
from rollreg.spec import Array, is_bfloat16
from rollreg.support.extras import require

if TYPE_CHECKING:
    from rollreg.dataset.loader import Loader


class TorchLoader:
    """A `Loader` that yields dicts of torch tensors. Text stays an array of `str`.

    It shares its epoch and position with the loader that made it.
    """

    def __init__(self, loader: Loader) -> None:
        require("torch", "torch")
        self._loader, self.dataset, self.batch_size = loader, loader.dataset, loader.batch_size

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with closing(iter(self._loader)) as batches:
            yield from map(_tensors, batches)

    @property
    def epoch(self) -> int:
        """As on `Loader`."""
        return self._loader.epoch

    def set_epoch(self, epoch: int) -> None:
        """As on `Loader`."""
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """As on `Loader`."""
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As on `Loader`."""
        self._loader.load_state_dict(state)


def _tensors(batch: Batch) -> dict[str, Any]:
    torch = require("torch", "torch")

    def convert(array: Array) -> Any:
        if is_bfloat16(array.dtype):
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return array if array.dtype.hasobject else torch.from_numpy(array)

    return {name: convert(array) for name, array in batch.items()}


def tensorflow_dataset(loader: Loader, batch_size: int | None) -> Any:
    """A `tf.data.Dataset` whose signature has every shape and dtype."""
    tf = require("tensorflow", "tensorflow")
    signature = {
        name: tf.TensorSpec(
            (batch_size, *spec.shape), tf.string if spec.kind == "text" else tf.as_dtype(spec.dtype)
        )
        for name, spec in loader.dataset.specs.items()
    }
    options = tf.data.Options()
    # The loader reads ahead itself. If TensorFlow did, a saved state would skip those batches.
    options.experimental_optimization.inject_prefetch = False
    batches = tf.data.Dataset.from_generator(loader.__iter__, output_signature=signature)
    return batches.with_options(options)
