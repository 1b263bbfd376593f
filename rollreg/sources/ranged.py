"""Reading many byte ranges of a file in one call, wherever the file is.

Of a remote file, only what the cache lacks is fetched, with all requests under way at once, and
what arrives is kept in the cache. These functions may be called from any thread or process.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rollreg.sources.files import Offsets, RangeReader
from rollreg.sources.remote.download import Download, prefetch
from rollreg.sources.source import Source

_FEW_RANGES = 8  # Python checks so many faster than numpy does.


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
    with file.reader() as reader:
        first, length = _checked(reader, starts, sizes)
        data = reader._read_ranges(first, length) if len(first) else bytearray()
    return np.frombuffer(data, np.uint8)


def read_scattered(wanted: Sequence[tuple[Source, int, int]]) -> list[memoryview]:
    """Return the bytes of each (file, start, size), in order. It is `read_ranges` across files."""
    positions = defaultdict(list)
    for position, (file, _, _) in enumerate(wanted):
        positions[file].append(position)
    starts, sizes = np.array([item[1:] for item in wanted], np.int64).reshape(-1, 2).T
    if len(positions) > 1:
        fetch_ranges((file, starts[own], sizes[own]) for file, own in positions.items())
    pieces = {}
    for file, own in positions.items():
        data, start = read_ranges(file, starts[own], sizes[own]).data, 0
        for position in own:
            pieces[position] = data[start : (start := start + wanted[position][2])]
    return [pieces[position] for position in range(len(wanted))]


def fetch_ranges(wanted: Iterable[tuple[Source, ArrayLike, ArrayLike]]) -> None:
    """Bring ranges of several files into the cache at once, so that reading them does not wait.

    Args:
        wanted: For each file, the arguments of `read_ranges`. Local files are passed over.
    """
    remote = []
    for file, starts, sizes in wanted:
        if file.is_remote:
            with file.reader() as reader:
                first, length = _checked(reader, starts, sizes)
                origin, offset = reader._origin()
            if isinstance(origin, Download) and len(first):
                remote.append((origin, first + offset, length))
    prefetch(remote)


def is_on_disk(file: Source) -> bool:
    """Return whether all of a file is on this machine, so that mapping it fetches nothing."""
    if not file.is_remote:
        return True
    with file.reader() as reader:
        origin, _ = reader._origin()
    return not isinstance(origin, Download) or origin.is_complete()


def _checked(reader: RangeReader, starts: ArrayLike, sizes: ArrayLike) -> tuple[Offsets, Offsets]:
    """Check that a file holds some ranges, and drop empty ones. Of many, neighbours are joined."""
    first = np.asarray(starts).astype(np.int64).ravel()
    length = np.empty_like(first)
    length[:] = np.asarray(sizes).astype(np.int64).ravel()
    if len(first) <= _FEW_RANGES:
        for start, size in zip(first.tolist(), length.tolist(), strict=True):
            reader.require(start, size)
        return (first, length) if length.all() else (first[length > 0], length[length > 0])
    outside = (first < 0) | (length < 0) | (length > reader.size - first)
    for wrong in np.flatnonzero(outside)[:1]:
        reader.require(int(first[wrong]), int(length[wrong]))
    first, length = first[length > 0], length[length > 0]
    is_new = np.ones(len(first), bool)
    is_new[1:] = first[1:] != (first + length)[:-1]
    return first[is_new], np.add.reduceat(length, np.flatnonzero(is_new))
