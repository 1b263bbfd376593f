"""Reading many byte ranges of a file in one call, wherever the file is.

Of a remote file, only what the cache lacks is fetched, with all requests under way at once, and
what arrives is kept in the cache. These functions may be called from any thread or process.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rollreg.sources.remote.download import Download, prefetch
from rollreg.sources.source import Source


def read_ranges(file: Source, starts: ArrayLike, sizes: ArrayLike) -> NDArray[np.uint8]:
    """Return the bytes of some ranges, end to end in the order given, in one new array.

    Args:
        file: A file in a folder, in a zip or at a URL. A zip's CRC is not checked.
        starts: The offset of each range. Ranges may come in any order, repeat and overlap.
        sizes: The length of each, or one length for them all.

    Raises:
        DataError: The file is missing, or a range does not lie within it.
        FetchError: The server cannot be reached, or refuses.
    """
    return file.read_ranges(starts, sizes)


def fetch_ranges(wanted: Iterable[tuple[Source, ArrayLike, ArrayLike]]) -> None:
    """Bring ranges of several files into the cache at once, so that reading them does not wait.

    Args:
        wanted: For each file, the arguments of `read_ranges`. Local files are passed over.
    """
    remote = []
    for file, starts, sizes in wanted:
        if file.is_remote:
            with file.reader() as reader:
                first, length = reader._checked_ranges(starts, sizes)
                origin, offset = reader._origin()
            if isinstance(origin, Download) and len(first):
                remote.append((origin, first + offset, length))
    prefetch(remote)


def is_on_disk(file: Source) -> bool:
    """Return whether all of a file is on this machine, so that mapping it fetches nothing."""
    return file.is_on_disk
