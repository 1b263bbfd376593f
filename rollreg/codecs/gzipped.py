"""Gzipped files. Gzip has no random access, so each is inflated once into the cache."""

from collections.abc import Callable, Iterator
from pathlib import Path

from rollreg.codecs.npy import NpyHeader, npy_header, parse_header
from rollreg.codecs.tfrecord import GZIP_MARK, is_record_head
from rollreg.errors import DataError
from rollreg.sources.cache.entries import cache_path, cached_file
from rollreg.sources.files import RangeReader
from rollreg.sources.inflate import CHUNK, MAX_RATIO, Inflater
from rollreg.sources.locating import locate
from rollreg.sources.source import Source
from rollreg.support.progress import progress_bar
from rollreg.support.threads import ordered_map

_WHOLE = "inflated"


def is_gzipped(file: RangeReader) -> bool:
    """Return whether an open file starts as gzip does.

    A TFRecord file whose first length equals gzip's magic number is told apart by its checksum.
    """
    head = file.read(0, 12) if file.size >= 18 else b""
    return head.startswith(GZIP_MARK) and not is_record_head(head)


def gunzipped(source: Source) -> Source:
    """Return a gzipped file's content as a file in the cache, inflating it if it is not there.

    Raises:
        DataError: The file is not gzip, is truncated, or fails its CRC.
    """

    def inflate(draft: Path) -> None:
        with source.reader() as file, draft.open("wb") as out:
            stream = Inflater(file, 0, file.size, gzip=True)
            while chunk := stream.read(CHUNK):
                out.write(chunk)

    return locate(cached_file(source, "gunzipped", inflate))


def gzipped_npy_header(source: Source) -> NpyHeader:
    """Return the header of a gzipped npy file."""
    with source.reader() as file:
        return _start(file)[0]


def gunzipped_npy(source: Source, first_row: int = 0) -> tuple[Source, int]:
    """Return a verified npy file in the cache that has the rows from `first_row` on.

    Returns:
        The file, and the number that its first row has in the source.
    """
    if (whole := cache_path(source, _WHOLE)).exists():
        return locate(whole), 0
    if first_row and gzipped_npy_header(source).fortran_order:
        first_row = 0
    purpose = f"{_WHOLE} from row {first_row}" if first_row else _WHOLE
    path = cached_file(source, purpose, lambda draft: _inflate_npy(source, first_row, draft))
    return locate(path), first_row


def _start(file: RangeReader) -> tuple[NpyHeader, Inflater]:
    stream = Inflater(file, 0, file.size, gzip=True)
    header = parse_header(stream.read, file.name)
    header.require_plain(file.name, None)
    if header.nbytes > file.size * MAX_RATIO:
        raise DataError(
            f"truncated or corrupt: {file.size} bytes cannot hold {header.dtype} {header.shape}",
            file.name,
        )
    return header, stream


def _inflate_npy(source: Source, first_row: int, draft: Path) -> None:
    with source.reader() as file, draft.open("wb") as out:
        header, stream = _start(file)
        if first_row:
            skip = header.nbytes // header.shape[0] * first_row
            out.write(npy_header((header.shape[0] - first_row, *header.shape[1:]), header.dtype))
        else:
            skip = 0
            out.write(Inflater(file, 0, file.size, gzip=True).read(header.offset))

        def kept(advance: Callable[[int], None]) -> Iterator[memoryview]:
            for done in range(0, header.nbytes, CHUNK):
                size = min(CHUNK, header.nbytes - done)
                chunk = stream.read(size)
                if len(chunk) < size:
                    header.require_plain(source, header.offset + done + len(chunk))
                if done + size > skip:
                    yield memoryview(chunk)[max(0, skip - done) :]
                advance(size)

        large = header.nbytes > 100 * CHUNK
        with progress_bar(
            f"Inflating {source.name}", header.nbytes, None if large else False
        ) as advance:
            # Writing takes as long as inflating, so one other thread does it meanwhile.
            for _ in ordered_map(out.write, kept(advance), workers=int(large)):
                pass
        if stream.read(1):  # This also reaches the trailer, where the CRC is checked.
            raise DataError(f"corrupt: inflates past its declared shape {header.shape}", source)
