"""One long stream of Pong frames, cut into clips for training a world model."""

from typing import Any

import rollreg as rr
from rollreg.support import require
from rollreg_pong import reader, sample
from rollreg_pong.loader import get_loader
from rollreg_pong.pixels import MEAN, STD, fixed2frame, z2frame

__all__ = ["MEAN", "STD", "fixed2frame", "get_loader", "mean", "std", "z2frame"]

# `MEAN` and `STD` as torch tensors (1, 1, 3, 1, 1). `__getattr__` makes them.
mean: Any
std: Any


def __getattr__(name: str) -> Any:
    """Make `mean` or `std` when it is first asked for, so that importing needs no torch."""
    if name not in ("mean", "std"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    values = MEAN if name == "mean" else STD
    globals()[name] = require("torch", "torch").tensor(values).view(1, 1, 3, 1, 1)
    return globals()[name]


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Provide the `pong` format."""
    return [
        rr.Format(
            name="pong",
            summary="One stream of frames and actions",
            api=1,
            layout="frames.npy and actions.npy, and perhaps rewards.npy",
            sniff=reader.is_pong,
            open=reader.open_pong,
            sample=sample.write_sample,
        )
    ]
