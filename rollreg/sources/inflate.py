"""Streaming decompression in bounded memory."""

from zlib_ng import zlib_ng

from rollreg.errors import DataError
from rollreg.sources.files import RangeReader

CHUNK = 1 << 20
MAX_RATIO = 1032  # Deflate cannot compress better than this.

_GZIP, _RAW = 31, -15
_FIRST_INPUT, _LARGEST_INPUT = 1 << 9, 1 << 17


class Inflater:
    """Reads a deflate stream from a range of a file.

    With `gzip`, the range is one or more gzip members, whose CRCs are checked as each ends.
    """

    def __init__(self, file: RangeReader, start: int, size: int, *, gzip: bool = False) -> None:
        self._file, self._position, self._end, self._gzip = file, start, start + size, gzip
        self._stream = zlib_ng.decompressobj(_GZIP if gzip else _RAW)
        self._input = b""

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer if the stream ends properly before that."""
        pieces = []
        while size and (not self._stream.eof or self._next_member()):
            starved = not self._input and not self._fetch(size)
            try:
                piece = self._stream.decompress(self._input, size)
            except zlib_ng.error as error:  # type: ignore[misc]
                raise DataError(f"corrupt compressed data ({error})", self._file.name) from error
            ended = self._stream.eof
            self._input = self._stream.unused_data if ended else self._stream.unconsumed_tail
            if piece:
                pieces.append(piece)
                size -= len(piece)
            elif starved and not ended:
                raise DataError("truncated: the compressed data ends early", self._file.name)
        return b"".join(pieces)

    def _fetch(self, wanted: int) -> bool:
        size = min(max(wanted, _FIRST_INPUT), _LARGEST_INPUT, self._end - self._position)
        self._input = self._file.read(self._position, size)
        self._position += size
        return size > 0

    def _next_member(self) -> bool:
        while self._gzip and (self._input or self._fetch(CHUNK)):
            self._input = self._input.lstrip(b"\0")  # gzip allows padding after a member.
            if self._input:
                self._stream = zlib_ng.decompressobj(_GZIP)
                return True
        return False
