"""Finding the video frames that a view's steps are, so that a writer can copy them undecoded."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from rollreg.columns.base import Column
from rollreg.columns.rearranged import Chained, Renumbered
from rollreg.columns.video_files import VideoColumn
from rollreg.spec import Rows


class StoredVideo(ABC):
    """A second base for a `Column` whose rows are frames of video files."""

    @abstractmethod
    def video_frames(self, rows: Rows) -> Sequence[object] | None:
        """Describe where these rows are stored, in their order, or return None if unknown."""


def video_frames_of(column: Column, rows: Rows) -> list[object] | None:
    """Return what the video under a column says of one episode's rows.

    Returns:
        None if the rows are not video, or if a transform has changed their values.
    """
    if isinstance(column, VideoColumn | StoredVideo):
        frames = column.video_frames(rows)
        return None if frames is None else list(frames)
    if not isinstance(column, Renumbered | Chained):
        return None
    described: list[object] = []
    for inner, own in column._sources(rows):
        found = video_frames_of(inner, own) if inner.spec.dtype == column.spec.dtype else None
        if found is None:
            return None
        described += found
    return described
