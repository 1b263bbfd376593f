"""One long stream of Pong frames, cut into clips for training a world model."""

import rollreg as rr
from rollreg_pong import reader, sample
from rollreg_pong.loader import get_loader
from rollreg_pong.pixels import MEAN, STD, fixed2frame, z2frame

__all__ = ["MEAN", "STD", "fixed2frame", "get_loader", "z2frame"]


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """The `pong` format."""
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
