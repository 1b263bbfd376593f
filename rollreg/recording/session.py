"""Writing one recorder's episodes on a thread, and committing each to the disk."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollreg.codecs.images import encode_png
from rollreg.codecs.jpeg import encode_jpeg
from rollreg.codecs.npy import array_bytes
from rollreg.recording.layout import LOG, LogEntry
from rollreg.recording.live_steps import Row
from rollreg.recording.segment_writer import SegmentWriter, StoredField
from rollreg.sources.files import Bytes


class Session:
    """One recorder's folder within a recording. All methods are for the recorder's thread.

    Args:
        recording: The recording's folder.
        fields: How each field of a step is stored.
        qualities: For each field that is stored as images, the JPEG quality, or None for PNG.
        backlog: How many blocks of steps may be waiting to be written.

    Attributes:
        failure: What kept a part of the current episode from being written, if anything did.
    """

    def __init__(
        self,
        recording: Path,
        fields: Mapping[str, StoredField],
        qualities: Mapping[str, int | None],
        backlog: int,
    ) -> None:
        self._name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"
        self._folder, self._layout, self._qualities = recording / self._name, fields, qualities
        self._thread = ThreadPoolExecutor(1, "rollreg-recorder")
        self._waiting: deque[Future[None]] = deque()
        self._backlog = backlog
        self.failure: BaseException | None = None
        # Only the writing thread uses these.
        self._segment: SegmentWriter | None = None
        self._segments = self._episodes = self._steps = self._length = self._final_rows = 0
        self._last_end = 0

    def wait_for_room(self) -> None:
        """Wait until the queue of blocks is below its limit."""
        while self._waiting and (len(self._waiting) >= self._backlog or self._waiting[0].done()):
            self._waiting.popleft().result()

    def write(self, steps: Sequence[Sequence[Row]]) -> None:
        """Queue a block of steps of the current episode."""
        self._waiting.append(self._thread.submit(self._unless_failed, self._append, steps))

    def commit(self, steps: Sequence[Sequence[Row]], final: Mapping[str, Row], meta: Any) -> str:
        """Write an episode's last steps, and return its id once it is on disk or has failed."""
        id: str = self._thread.submit(
            self._unless_failed, self._commit, steps, final, meta
        ).result()
        return id

    def discard(self) -> None:
        """Drop what was written of the current episode, and forget any failure."""
        self._thread.submit(self._discard).result()

    def close(self) -> None:
        """Drop any steps that were not committed, close the files and end the thread."""
        self._thread.submit(self._close_segment)
        self._thread.shutdown()

    def _unless_failed(self, work: Callable[..., Any], *arguments: Any) -> Any:
        if self.failure is None:
            try:
                return work(*arguments)
            except BaseException as error:
                self.failure = error
        return None

    def _current_segment(self) -> SegmentWriter:
        if self._segment is None:
            self._segments, self._final_rows = self._segments + 1, 0
            self._segment = SegmentWriter(self._folder / str(self._segments - 1), self._layout)
        return self._segment

    def _append(self, steps: Sequence[Sequence[Row]]) -> None:
        for name, rows in zip(self._layout, zip(*steps, strict=True), strict=False):
            self._current_segment().append(name, self._encoded(name, rows))
        self._length += len(steps)

    def _encoded(self, name: str, rows: Sequence[Any]) -> Sequence[Bytes]:
        if name not in self._qualities:
            return rows if isinstance(rows[0], bytes) else list(map(array_bytes, rows))
        if quality := self._qualities[name]:
            return [encode_jpeg(frame, quality) for frame in rows]
        return list(map(encode_png, rows))

    def _commit(self, steps: Sequence[Sequence[Row]], final: Mapping[str, Row], meta: Any) -> str:
        self._append(steps)
        segment = self._current_segment()
        for name, row in final.items():
            segment.append(name, self._encoded(name, [row]), final=True)
        log = segment.file(LOG)
        segment.sync()
        self._last_end = max(self._last_end + 1, time.time_ns())  # The clock may be set back.
        entry = LogEntry(
            id=f"{self._name}-{self._episodes}",
            final_row=self._final_rows if final else -1,
            ended=self._last_end,
            stored_at=self._steps,
            skips_steps=False,
            meta=meta,
            **segment.finish_episode(self._length),
        )
        self._episodes, self._steps = self._episodes + 1, self._steps + self._length
        self._final_rows, self._length = self._final_rows + bool(final), 0
        try:
            log.write(entry.line())
        finally:
            segment.keep()  # A reader may have seen the line, even if what follows fails.
        log.sync()
        return entry.id

    def _discard(self) -> None:
        if self._segment:
            self._unless_failed(self._segment.roll_back)
        if self.failure:  # After a failed write or sync, the files' state is unknown.
            self._close_segment()
        self._length, self.failure = 0, None

    def _close_segment(self) -> None:
        if segment := self._segment:
            self._segment = None
            for step in (segment.roll_back, segment.close):
                with suppress(OSError):  # Readers ignore whatever the log does not list.
                    step()
