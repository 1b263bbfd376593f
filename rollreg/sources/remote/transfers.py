"""What a download asks of a server."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence

from rollreg.sources.files import Bytes
from rollreg.sources.remote.partial_copy import BLOCK
from rollreg.sources.tree import Tree

_BYTES_BUFFERED = 8 << 20


class Transfer:
    """One range of a remote file on its way into the cache.

    Args:
        path: The file, in its tree.
        start: The range's offset, at the start of a block.
        stop: Where it ends: at the end of a block or of the file.
        store: Writes whole blocks into the cache, given the number of the first.

    Attributes:
        start: The offset of the first byte that has not arrived, where a new attempt goes on.
    """

    def __init__(
        self, path: str, start: int, stop: int, store: Callable[[int, Bytes], None]
    ) -> None:
        self.path, self.start, self.stop = path, start, stop
        self._store, self._stored = store, start
        self._chunks: list[bytes] = []

    @property
    def remaining(self) -> int:
        """How many bytes have not arrived."""
        return self.stop - self.start

    def receive(self, chunk: bytes) -> None:
        """Take the next bytes. Any beyond the end of the range are dropped."""
        self._chunks.append(chunk[: self.remaining])
        self.start += len(self._chunks[-1])
        if self.start - self._stored >= _BYTES_BUFFERED:
            self.flush()

    def flush(self) -> None:
        """Store the whole blocks that have arrived."""
        data = b"".join(self._chunks)
        size = len(data) - (len(data) % BLOCK if self.remaining else 0)
        if size:
            self._store(self._stored // BLOCK, memoryview(data)[:size])
            self._stored += size
            self._chunks = [data[size:]]

    def require_done(self) -> None:
        """Raise a `ConnectionError` if the server's answer ended early."""
        if self.remaining:
            raise ConnectionError(f"the last {self.remaining} bytes did not arrive")


class Server(Tree):
    """A tree whose files are fetched into the cache.

    Attributes:
        piece: A file is fetched in pieces of at least so many bytes, or else whole.
        largest_request: A longer range is divided, and its parts are fetched at once.
    """

    is_remote = True
    piece = BLOCK
    largest_request = 16 << 20

    @abstractmethod
    def fetch(self, transfers: Sequence[Transfer]) -> None:
        """Carry out transfers, several at once. If one fails, the others may be left undone."""
