"""Fetching byte ranges of several remote files at once."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from rollreg.sources.remote.download import Download, prefetch
from rollreg.sources.source import Source


def fetch_ranges(wanted: Iterable[tuple[Source, ArrayLike, ArrayLike]]) -> None:
    """Bring ranges of several files into the cache at once, so that reading them does not wait.

    Args:
        wanted: Each file, with the arguments of `Source.read_ranges`. Local files are skipped.

    Raises:
        DataError: A file is missing, or a range does not lie within it.
        FetchError: The server cannot be reached, or refuses.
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
