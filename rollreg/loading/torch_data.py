"""Handing batches to torch, on the CPU or on a device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.spec import Array, Batch, is_bfloat16
from rollreg.support.extras import require

if TYPE_CHECKING:
    from rollreg.loading.loader import Loader


class TorchLoader:
    """A `Loader` that yields dicts of torch tensors. Make one with `Loader.to_torch`.

    It shares its epoch and position with the loader that made it.

    Attributes:
        dataset: The `Dataset` that it reads.
        batch_size: The samples in every batch but perhaps the last.
        sampler: Has `set_epoch`, which is where Lightning and other trainers look for it.
    """

    def __init__(self, loader: Loader, device: Any, pin_memory: bool) -> None:
        self._device, self._pin_memory = _checked_device(device), bool(pin_memory)
        self._loader, self.dataset, self.batch_size = loader, loader.dataset, loader.batch_size
        self.sampler = _EpochSetter(loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        torch = require("torch", "torch")
        if self._device.type == "cuda":
            copier = _CudaCopier(torch, self._device)
            with closing(self._loader._iterate(copier.start_copy, ahead=True)) as copies:
                yield from map(copier.hand_over, copies)
            return
        pin = self._pin_memory and torch.cuda.is_available()
        convert = partial(_tensors_on, torch, self._device, pin)
        with closing(self._loader._iterate(convert, ahead=pin)) as batches:
            yield from batches

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        return self._loader.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration, as `Loader.set_epoch` does."""
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was handed out, as plain JSON data."""
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position, as `Loader.load_state_dict` does."""
        self._loader.load_state_dict(state)


class _EpochSetter:
    """Stands in for the sampler of a torch DataLoader, on which trainers set the epoch."""

    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader.set_epoch


class _CudaCopier:
    """Copies batches to a GPU on a stream of their own, while the trainer works on earlier ones."""

    def __init__(self, torch: Any, device: Any) -> None:
        # "cuda" means the trainer's current device, which the loader's threads do not share.
        index = torch.cuda.current_device() if device.index is None else device.index
        self._torch, self._device = torch, torch.device("cuda", index)
        self._stream = torch.cuda.Stream(self._device)

    def start_copy(self, batch: Batch) -> tuple[dict[str, Any], Any]:
        """Start a batch's copy, on a reading thread. Return its tensors and the copy's event.

        The GPU reads from a page-locked copy, which torch keeps until the transfer has ended. So
        the batch's own memory is free to be recycled as soon as this returns.
        """
        with self._torch.cuda.device(self._device), self._torch.cuda.stream(self._stream):
            tensors = _tensors_on(self._torch, self._device, True, batch)
            return tensors, self._stream.record_event()

    def hand_over(self, copy: tuple[dict[str, Any], Any]) -> dict[str, Any]:
        """Make the trainer's stream wait for a batch's copy, and return the tensors."""
        tensors, copied = copy
        stream = self._torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        for tensor in tensors.values():
            if not isinstance(tensor, np.ndarray):
                tensor.record_stream(stream)  # Its memory is not reused until that stream is done.
        return tensors


def _checked_device(device: Any) -> Any:
    torch = require("torch", "torch")
    try:
        checked = torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"torch has no device {device!r}: {error}") from error
    if checked.type == "cuda" and not torch.cuda.is_available():
        raise UsageError(f"cannot put batches on the device {device!r}: torch finds no CUDA device")
    return checked


def _tensors_on(torch: Any, device: Any, pin: bool, batch: Batch) -> dict[str, Any]:
    def convert(array: Array) -> Any:
        if array.dtype.hasobject:
            return array
        if is_bfloat16(array.dtype):
            tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(array)
        if pin:
            tensor = tensor.pin_memory()
        return tensor if device.type == "cpu" else tensor.to(device, non_blocking=pin)

    return {name: convert(array) for name, array in batch.items()}
