"""Noticing that a file is no longer the one that was opened."""

from __future__ import annotations

import time
from typing import Any

from rollreg.errors import ChangedFileError, MissingFileError
from rollreg.sources.source import Source, status_of
from rollreg.sources.tree import Status

_SECONDS_BETWEEN_CHECKS = 0.25
_CLOCK_SKEW_NS = 60 * 10**9  # A file that is dated further ahead is on a server with a wrong clock.


def is_dated_after(changed_ns: int, time_ns: int) -> bool:
    """Return whether a file's date is later than a time, and plausible."""
    return time_ns < changed_ns < time.time_ns() + _CLOCK_SKEW_NS


class FileVersion:
    """A file as it is now. Make one before reading the header or index that describes the file.

    The checks are cheap enough for every read, since they ask the file system four times a second
    at most. A pickled copy stands for the same version, and asks at its first check.

    Attributes:
        file: The file.
        stamp: Its `Source.stamp()` at that time, for keys and fingerprints.
    """

    def __init__(self, file: Source) -> None:
        status = status_of(file) or Status(False)
        self.file, self.stamp, self._changed_ns = file, status.stamp, status.changed_ns
        self._next_check = self._next_map_check = 0.0
        self._inode: int | None = None

    def require_unchanged(self, *, now: bool = False) -> None:
        """Check that the path still leads to this version, before reading by its old layout.

        Args:
            now: Ask the file system even if it was asked a moment ago. Pass it right after
                opening or mapping the file.

        Raises:
            ChangedFileError: The file was rewritten or replaced.
            MissingFileError: It was deleted.
        """
        if not now and time.monotonic() < self._next_check:
            return
        self._next_check = 0.0  # Once a check has failed, so does every later one.
        status = status_of(self.file)
        if status is None and self.stamp:
            raise MissingFileError("missing: no such file or folder", self.file)
        if status is not None and status.stamp != self.stamp:
            raise self._changed()
        self._inode = status.inode if status else None
        self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS

    def require_not_rewritten(self) -> None:
        """Check that a map or descriptor that is already open still shows this version.

        Those outlive the deletion or replacement of their file, so unlike `require_unchanged`,
        this objects only to a file that was written in place.

        Raises:
            ChangedFileError: The file was rewritten in place.
        """
        if time.monotonic() < self._next_map_check:
            return
        status = status_of(self.file)
        if status and status.stamp != self.stamp and self._inode in (None, status.inode):
            raise self._changed()
        self._next_map_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS

    def is_from_the_future(self) -> bool:
        """Return whether the file is dated after now, since its server's clock is ahead."""
        return self._changed_ns > time.time_ns()

    def require_older_than(self, time_ns: int) -> None:
        """Check a file by its date, where a dataset has too many to note each one on opening.

        Args:
            time_ns: When the dataset was opened, by `time.time_ns()`.

        Raises:
            ChangedFileError: The file was written or replaced since then.
        """
        if is_dated_after(self._changed_ns, time_ns):
            raise self._changed()

    def _changed(self) -> ChangedFileError:
        return ChangedFileError("changed after it was opened: open it again", self.file)

    def __getstate__(self) -> dict[str, Any]:
        # Clocks and inode numbers mean nothing on another machine.
        return vars(self) | {"_next_check": 0.0, "_next_map_check": 0.0, "_inode": None}
