"""Deciding which episodes' videos share each of the few large files that v3.0 has."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.media.clips import Clip
from rollreg.media.packet_index import PacketIndex
from rollreg_lerobot.schema import timestamps

_TOLERANCE = 1e-4  # The seconds by which LeRobot lets a frame miss the time that it asked for.


def joinable_runs(videos: Iterable[Path], fps: float, limit: int) -> Iterator[list[Clip]]:
    """Divide a camera's videos, in their order, into the clips of each file.

    A file ends before it would pass `limit` bytes, where the encoder's settings change, and where
    LeRobot would no longer find the frames.
    """
    run: list[Clip] = []
    frames = size = 0
    for path in videos:
        clip, own_size = Clip(PacketIndex(rr.locate(path))), path.stat().st_size
        if run and not (
            size + own_size <= limit
            and clip.settings() == run[0].settings()
            and _lerobot_finds(frames, len(clip.frames), fps)
        ):
            yield run
            run, frames, size = [], 0, 0
        run.append(clip)
        frames, size = frames + len(clip.frames), size + own_size
    yield run


def _lerobot_finds(first: int, length: int, fps: float) -> bool:
    """Return whether LeRobot accepts each frame of an episode that starts at this one.

    It compares times as float32, whose steps are wider than its tolerance after 1,024 seconds.
    """
    steps = np.arange(length)
    asked = (first / fps + timestamps(steps, fps).astype(np.float64)).astype(np.float32)
    return bool(abs(asked - timestamps(first + steps, fps)).max() < _TOLERANCE)
