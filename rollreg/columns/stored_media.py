"""Finding the video frames that a view's steps are, so that a writer can copy them undecoded."""

from __future__ import annotations

from rollreg.columns.base import Column
from rollreg.columns.rearranged import Chained, Renumbered
from rollreg.columns.video_column import StoredFrames, VideoColumn, shows_its_videos
from rollreg.spec import Rows


def video_frames_of(column: Column, rows: Rows) -> list[StoredFrames] | None:
    """Return where one episode's rows are in the videos under a column.

    Returns:
        None if the rows are not video, or if a transform has changed their values.
    """
    if isinstance(column, VideoColumn):
        return column.video_frames(rows) if shows_its_videos(column) else None
    if not isinstance(column, Renumbered | Chained):
        return None
    described: list[StoredFrames] = []
    for inner, own in column._sources(rows):
        found = video_frames_of(inner, own) if inner.spec.dtype == column.spec.dtype else None
        if found is None:
            return None
        described += found
    return described
