"""Noticing that the cache's disk is slower than decoding."""

import time

_FAST_ENOUGH = 100e6  # Bytes a second. A disk that keeps up with this is never given up.
_PATIENCE = 1.0  # The seconds that may be lost to the disk before a pause.
_SHARE_LOST = 0.03  # Of the time that passes, on a disk that stays slow.
_MEASURING_SECONDS = 0.1
_SMOOTHING = 0.25


class DiskSpeed:
    """Compares the time that rows take on the disk with the time that decoding them takes."""

    def __init__(self) -> None:
        self._decoding = 0.0  # Seconds for a shuffled row. 0 until it has been measured.
        self._lost = self._paused_until = 0.0

    @property
    def is_paused(self) -> bool:
        """Whether reads should go around the cache for now."""
        return time.monotonic() < self._paused_until

    def pause(self, seconds: float) -> None:
        """Have reads go around the cache for so long."""
        self._paused_until = time.monotonic() + seconds

    def note_decoding(self, seconds: float, units: int) -> None:
        """Record how long it took to decode some units. Without the cache, each row costs one."""
        share = _SMOOTHING if self._decoding else 1
        self._decoding += share * (seconds / units - self._decoding)

    def note_transfer(self, seconds: float, rows: int, row_bytes: int) -> None:
        """Record how long it took to read or write some rows, and pause if it does not pay."""
        allowed = rows * max(self._decoding, row_bytes / _FAST_ENOUGH)
        self._lost = max(0.0, self._lost + seconds - allowed)
        if self._lost > _PATIENCE:
            self.pause(self._lost / _SHARE_LOST if self._decoding else _MEASURING_SECONDS)
            self._lost = 0.0
