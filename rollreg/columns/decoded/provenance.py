"""Where a column came from, which decides who may share its decoded rows, and for how long."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from rollreg.columns.decoded.lifetime import Lifetime
from rollreg.columns.ranges import Ranges
from rollreg.sources.changes import is_dated_after
from rollreg.sources.source import Source, status_of
from rollreg.sources.tree import Status
from rollreg.support.digest import PLAIN_TYPES


@dataclass(frozen=True)
class Opening:
    """One opening of a source by a format.

    Attributes:
        source: What was opened.
        settings: A hash of the format's name, its options and the name of its `open`.
        package: The name of the top-level package or module that defines the format.
        status: That of the file or folder at that place, if it is local.
        time_ns: When it was opened.
    """

    source: Source
    settings: str
    package: str
    status: Status | None
    time_ns: int

    def still_has(self, files: Iterable[Source]) -> bool:
        """Return whether the source and these files of it are still those that were opened."""
        then, now = self.status, local_status(self.source)
        if then and not (now and _is_the_same(then, now)):
            return False
        return unchanged_since(self.time_ns, files)


def local_status(source: Source) -> Status | None:
    """Return the status of a source, unless it is on a server, whose files are pinned anyway."""
    return None if source.is_remote else status_of(source)


def _is_the_same(then: Status, now: Status) -> bool:
    # A folder's stamp changes when it gains a file, and some file systems renumber their inodes.
    return then.stamp == now.stamp or (then.is_dir and then.inode == now.inode)


def unchanged_since(time_ns: int, files: Iterable[Source]) -> bool:
    """Return whether all the local files exist, and none was written or replaced after a time."""
    statuses = (status_of(file) for file in files if not file.is_remote)
    return all(status and not is_dated_after(status.changed_ns, time_ns) for status in statuses)


@dataclass(eq=False)
class Provenance:
    """What the decoded cache knows of one stored column.

    Attributes:
        name: Tells the column from the others of its dataset.
        episodes: Its episodes' rows, if they are known.
        opening: How it was opened, if any process that does the same gets the same values.
        lifetime: Holds its decoded rows if there is no `opening`.
        made_ns: When its dataset was made.
        state: What this process has worked out for the column. A pickled copy starts without.
    """

    name: str
    episodes: Ranges | None = None
    opening: Opening | None = None
    lifetime: Lifetime = field(default_factory=Lifetime)
    made_ns: int = field(default_factory=time.time_ns)
    state: dict[object, Any] = field(default_factory=dict)

    def still_has(self, files: Iterable[Source]) -> bool:
        """Return whether these files are still those from which the column's dataset was made."""
        if self.opening is None:
            return unchanged_since(self.made_ns, files)
        return self.opening.still_has(files)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"state": {}}


def is_plain_data(value: object) -> bool:
    """Return whether a value means the same in every process, which a function may not."""
    if isinstance(value, Mapping):
        return all(map(is_plain_data, value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(is_plain_data, value))
    return isinstance(value, (*PLAIN_TYPES, PurePath, Source))
