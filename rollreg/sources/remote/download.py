"""Reading a remote file through its copy in the cache, which is filled in as it is read."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np

from rollreg.errors import MissingFileError
from rollreg.sources.cache.claims import claims_in
from rollreg.sources.cache.entries import CacheKey, handed_out, release_handed_out, writing_to_cache
from rollreg.sources.cache.eviction import make_room
from rollreg.sources.cache.holds import held, hold
from rollreg.sources.files import Bytes, LocalReader, Offsets, RangeReader
from rollreg.sources.mapping import map_file
from rollreg.sources.remote.partial_copy import BLOCK, PartialCopy
from rollreg.sources.remote.transfers import Server, Transfer
from rollreg.sources.source import Source
from rollreg.support.progress import progress_bar

T = TypeVar("T")
Run: TypeAlias = tuple[int, int]  # The blocks first:stop.

_LARGEST_READ_AHEAD = 16 << 20
_LARGEST_COPIED = 8 << 20  # A map would keep all of a partial copy from being evicted.
# Holes of up to _SMALL_HOLE blocks are filled where _SHARE_READ of the _NEARBY blocks is there.
_SMALL_HOLE, _NEARBY, _SHARE_READ = (512 << 10) // BLOCK, (4 << 20) // BLOCK, 0.2
_HOLES_PER_GAP = 3
_WORTH_A_BAR = 1 << 20
# One round of requests is bounded, for the sake of memory. A long transfer streams into the cache,
# so it counts for no more than _BYTES_COUNTED.
_BYTES_IN_A_ROUND, _BYTES_COUNTED, _RUNS_IN_A_ROUND = 128 << 20, 16 << 20, 1024


class Download(RangeReader):
    """Fetches each block of a file when it is first read, once among all threads and processes.

    Nothing stays open between reads.
    """

    def __init__(self, server: Server, path: str) -> None:
        source = Source(server, path)
        if (status := server.status(path)) is None:
            raise MissingFileError("missing: no such file or folder", source)
        super().__init__(str(source), status.size)
        self._server, self._path, self._status = server, path, status
        self._piece, self._largest_request = server.request_sizes(path)
        self._key = CacheKey.of(source, "download")
        self._whole = self._key.path()
        self._blocks = -(-self.size // BLOCK)

    def complete(self) -> Path:
        """Fetch all that is missing, and return the file."""
        with writing_to_cache(self._whole):
            while not (path := held(self._whole)):
                if copy := self._open_copy():
                    release_handed_out()
                    with closing(copy):
                        self._fill_and_hold(copy, (0, self._blocks))
                        copy.finish()
        return handed_out(path)

    def close(self) -> None:
        """Do nothing, since nothing is open."""

    def _is_complete(self) -> bool:
        """Return whether the cache has the whole file."""
        return os.access(self._whole, os.F_OK)

    def _read(self, offset: int, size: int) -> bytes:
        def from_part(copy: PartialCopy) -> bytes:
            if not size:
                copy.finish()  # An empty file is never written to.
                return b""
            run = _blocks_of(offset, size)
            data = copy.read(*run) or self._fetched(copy, [run], in_order=True)[0]
            return bytes(data[offset % BLOCK :][:size])

        return self._through_copy(lambda whole: whole.read(offset, size), from_part)

    def _read_ranges(self, starts: Offsets, sizes: Offsets) -> bytearray:
        def from_part(copy: PartialCopy) -> bytearray:
            runs = _runs_of(starts, sizes)
            data = self._fetched(copy, runs)
            run_starts = np.array([first for first, _ in runs], np.int64) * BLOCK
            which = run_starts.searchsorted(starts, "right") - 1
            places = zip(
                which.tolist(), (starts - run_starts[which]).tolist(), sizes.tolist(), strict=True
            )
            return bytearray().join([data[run][at : at + size] for run, at, size in places])

        return self._through_copy(lambda whole: whole._read_ranges(starts, sizes), from_part)

    def _map(self, offset: int, size: int) -> memoryview:
        def from_part(copy: PartialCopy) -> memoryview:
            if size <= _LARGEST_COPIED and size < self.size:
                return memoryview(self._read(offset, size))
            self._fill_and_hold(copy, _blocks_of(offset, size))
            return map_file(copy.descriptor, offset, size)

        return self._through_copy(lambda whole: whole.map(offset, size), from_part)

    def _through_copy(
        self, from_whole: Callable[[LocalReader], T], from_part: Callable[[PartialCopy], T]
    ) -> T:
        """Open the cache's copy, and call the function that suits its state."""
        while True:
            if self._is_complete():
                with suppress(MissingFileError), LocalReader(self._whole, self.name) as whole:
                    return from_whole(whole)
            if copy := self._open_copy():
                with closing(copy), writing_to_cache(self._whole):
                    return from_part(copy)

    def _open_copy(self) -> PartialCopy | None:
        return PartialCopy.open(self._key, self._whole, self.size)

    def _fetched(
        self, copy: PartialCopy, runs: list[Run], in_order: bool = False
    ) -> list[memoryview]:
        """Return the bytes of each run, fetching what the copy lacks."""
        found = {run: data for run in runs if (data := copy.read(*run))}
        with ExitStack() as stack:
            while lacking := [run for run in runs if run not in found]:
                ahead = [self._read_ahead(copy, *runs[0])] if in_order else _holes(copy, lacking)
                wanted = self._in_pieces(ahead)
                size = self._make_room(copy, wanted)
                # If making room evicted this copy, what arrives has to go into a new one.
                if copy.is_evicted and (successor := self._open_copy()):
                    copy = stack.enter_context(closing(successor))
                    wanted = self._in_pieces(lacking)
                with self._progress(size if in_order else 0) as advance:
                    _fill([(self, run) for run in wanted], copy, advance)
                found |= {run: data for run in lacking if (data := copy.read(*run))}
        return [found[run] for run in runs]

    def _fill_and_hold(self, copy: PartialCopy, run: Run) -> None:
        """Fetch what the copy lacks of a run, and keep the copy from being evicted meanwhile."""
        hold(copy.descriptor)
        while copy.missing(*run) or not copy.has(*run):
            wanted = self._in_pieces([run])
            with self._progress(self._make_room(copy, wanted)) as advance:
                _fill([(self, run) for run in wanted], copy, advance)
            if run == (0, self._blocks) and not copy.is_evicted and self._whole.exists():
                return  # Finishing it has checked every block.

    def _make_room(self, copy: PartialCopy, runs: list[Run]) -> int:
        """Make room for the blocks that the copy lacks of some runs, and return their size."""
        size = BLOCK * sum(stop - first for run in runs for first, stop in copy.missing(*run))
        make_room(self._whole.parent.parent, size := min(size, self.size))
        return size

    @contextmanager
    def _progress(self, size: int) -> Iterator[Callable[[int], None]]:
        label = f"Downloading {self.name.rpartition('/')[2]}"
        with progress_bar(label, size, None if size > _WORTH_A_BAR else False) as advance:
            yield advance

    def _read_ahead(self, copy: PartialCopy, first: int, stop: int) -> Run:
        """Lengthen a run, so that requests double in size while a file is read in order."""
        if self._piece > BLOCK or not (gaps := copy.missing(first, stop)):
            return first, stop
        gap = gaps[0][0]
        furthest = max(0, gap - _LARGEST_READ_AHEAD // BLOCK)
        present_from = max((end for _, end in copy.missing(furthest, gap)), default=furthest)
        return first, min(max(stop, gap + max(2, gap - present_from)), self._blocks)

    def _in_pieces(self, runs: list[Run]) -> list[Run]:
        """Widen rising runs to the server's pieces, and divide them at its largest request.

        The last piece includes what is left over, so that none is short.
        """
        piece, most = self._piece // BLOCK, self._largest_request // BLOCK
        last = max(0, self.size // self._piece - 1) * piece if piece > 1 else self._blocks
        wide: list[Run] = []
        for first, stop in runs:
            first = min(first // piece * piece, last)
            stop = self._blocks if stop > last else -(-stop // piece) * piece
            if wide and first <= wide[-1][1]:
                first = wide.pop()[0]
            wide.append((first, stop))
        return [
            (at, min(at + most, stop)) for first, stop in wide for at in range(first, stop, most)
        ]

    @contextmanager
    def _borrowed(self, copy: PartialCopy | None) -> Iterator[PartialCopy | None]:
        """Yield the open copy, or else open one for the block. It is None for a finished file."""
        if copy is None and (copy := self._open_copy()):
            with closing(copy):
                yield copy
        else:
            yield copy


def prefetch(wanted: Sequence[tuple[Download, Offsets, Offsets]]) -> None:
    """Fetch what the cache lacks of ranges (starts, sizes) of several files, all at once."""
    runs = []
    for file, starts, sizes in wanted:
        if not file._is_complete():
            with file._borrowed(None) as copy:
                if copy is None:
                    continue
                gaps = _holes(copy, _runs_of(starts, sizes))
            runs += [(file, run) for run in file._in_pieces(gaps)]
    if runs:
        size = BLOCK * sum(stop - first for _, (first, stop) in runs)
        cache = runs[0][0]._whole.parent.parent
        with writing_to_cache(runs[0][0]._whole):
            make_room(cache, size)
            _fill(runs, None, lambda amount: None)


def _fill(
    wanted: list[tuple[Download, Run]], copy: PartialCopy | None, advance: Callable[[int], None]
) -> None:
    """Fetch the missing blocks of some runs, or wait for whoever is fetching them.

    Args:
        wanted: Runs that do not overlap, each with its file.
        copy: The open copy, if there is one file. Copies of several are opened one at a time.
        advance: Is told how many bytes have arrived.
    """
    if not wanted:
        return
    claims, pending = claims_in(wanted[0][0]._whole.parent.parent), deque(wanted)
    while pending:
        mine: dict[Download, list[Run]] = defaultdict(list)
        taken, size = [], 0
        try:
            for _ in range(len(pending)):
                file, (first, stop) = item = pending.popleft()
                # Each file's blocks are numbered from a place that its entry's name gives.
                base = int(file._whole.parent.name[-7:], 16) << 34
                if not claims.take(base + first, base + stop):
                    pending.append(item)
                    continue
                taken.append((base + first, base + stop))
                mine[file].append((first, stop))
                size += min((stop - first) * BLOCK, _BYTES_COUNTED)
                if size >= _BYTES_IN_A_ROUND or len(taken) == _RUNS_IN_A_ROUND:
                    break
            _fetch_claimed(mine, copy, advance)
        finally:
            if taken:
                claims.release(taken)
        if not taken:
            claims.wait()


def _fetch_claimed(
    runs: dict[Download, list[Run]], open_copy: PartialCopy | None, advance: Callable[[int], None]
) -> None:
    def store(file: Download, first: int, data: Bytes) -> None:
        with file._borrowed(open_copy) as copy:
            if copy:
                copy.store(first, data)
        advance(len(data))

    by_server: dict[Server, list[Transfer]] = defaultdict(list)
    for file in runs:
        with file._borrowed(open_copy) as copy:
            gaps = [gap for run in runs[file] for gap in copy.missing(*run)] if copy else []
        about = file._path, file.name, file._status
        by_server[file._server] += [
            Transfer(*about, first * BLOCK, min(stop * BLOCK, file.size), partial(store, file))
            for first, stop in gaps
        ]
    for server, transfers in by_server.items():
        try:
            if transfers:
                server.fetch(transfers)
        finally:
            for transfer in transfers:
                transfer.flush()
    for file in runs:
        with file._borrowed(open_copy) as copy:
            if copy:
                copy.finish()


def _holes(copy: PartialCopy, runs: list[Run]) -> list[Run]:
    """Return what to fetch for some rising runs: their missing blocks, and small holes nearby.

    Where much has been read already, the holes are likely to be wanted too. Fetching them now
    saves a wait for each later.
    """
    gaps = [gap for run in runs for gap in copy.missing(*run)]
    if not gaps or not copy.fits_the_cache:
        return gaps
    windows = _merged((max(0, a - _NEARBY), min(b + _NEARBY, copy.blocks)) for a, b in gaps)
    small = []
    for first, stop in windows:
        holes = copy.missing(first, stop)
        if sum(b - a for a, b in holes) <= (1 - _SHARE_READ) * (stop - first):
            small += [(a, b) for a, b in holes if b - a <= _SMALL_HOLE]
    starts = np.array([first for first, _ in gaps])
    small.sort(key=lambda hole: abs(starts - sum(hole) // 2).min())  # The nearest come first.
    return _merged(gaps + small[: _HOLES_PER_GAP * len(gaps)])


def _blocks_of(offset: int, size: int) -> Run:
    return offset // BLOCK, -(-(offset + size) // BLOCK)


def _runs_of(starts: Offsets, sizes: Offsets) -> list[Run]:
    """Return the rising runs of blocks that hold some ranges, of which none is empty."""
    return _merged(map(_blocks_of, starts.tolist(), sizes.tolist()))


def _merged(unsorted: Iterable[Run]) -> list[Run]:
    """Return runs in rising order, with those that touch or overlap made one."""
    runs: list[Run] = []
    for first, stop in sorted(unsorted):
        if runs and first <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(stop, runs[-1][1])
        else:
            runs.append((first, stop))
    return runs
