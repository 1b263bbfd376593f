"""What a download asks of a server."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollreg.errors import FetchError
from rollreg.sources.files import Bytes
from rollreg.sources.remote.partial_copy import BLOCK
from rollreg.sources.remote.retries import changed_on_server
from rollreg.sources.tree import Status, Tree

WHOLE_FILE = 1 << 50
"""A size of request that no file reaches."""

_BYTES_BUFFERED = 8 << 20
_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+|\*)")


@dataclass
class Transfer:
    """One range of a remote file on its way into the cache.

    Attributes:
        path: The file, in its tree.
        url: The file, as errors name it.
        status: The size and version that the file had when it was opened.
        start: The offset of the first byte that has not arrived. At first, a block starts there.
        stop: Where the range ends: at the end of a block or of the file.
        store: Writes whole blocks into the cache, given the number of the first.
    """

    path: str
    url: str
    status: Status
    start: int
    stop: int
    store: Callable[[int, Bytes], None]

    def __post_init__(self) -> None:
        self._stored, self._to_skip = self.start, 0
        self._chunks: list[Bytes] = []

    @property
    def remaining(self) -> int:
        """How many bytes have not arrived."""
        return self.stop - self.start

    @property
    def range_header(self) -> str:
        """The value of the header `Range` that asks for the remaining bytes."""
        return f"bytes={self.start}-{self.stop - 1}"

    def begin(self, content_range: str | None, version: str | None = None) -> None:
        """Check a response's headers, before its body is passed to `receive`.

        Args:
            content_range: Its `Content-Range`, or None if the body is the whole file.
            version: Its ETag or the like, if it has one.

        Raises:
            FetchError: It is of another version of the file, or has another range.
        """
        expected = self.status.version
        if version and expected and version.strip('"') != expected.strip('"'):
            raise changed_on_server(self.url)
        self._to_skip = self.start if content_range is None else 0
        if content_range is None:
            return
        sent = _CONTENT_RANGE.fullmatch(content_range.strip())
        if sent and sent[3] != "*":
            self.require_size(int(sent[3]))
        if not sent or not self.start == int(sent[1]) <= int(sent[2]) < self.stop:
            raise FetchError(
                f"{self.url}: asked for {self.range_header}, the server or a proxy sent "
                f"another range ({content_range!r}). Download the file, and open the copy"
            )

    def require_size(self, size: int | None) -> None:
        """Raise a `FetchError` if a response gives the file another size than it had."""
        if size not in (None, self.status.size):
            raise changed_on_server(self.url)

    def receive(self, chunk: Bytes) -> None:
        """Take the next bytes of a response's body. Those outside the range are dropped."""
        skipped = min(self._to_skip, len(chunk))
        self._to_skip -= skipped
        self._chunks.append(chunk[skipped : skipped + self.remaining])
        self.start += len(self._chunks[-1])
        if self.start - self._stored >= _BYTES_BUFFERED:
            self.flush()

    def flush(self) -> None:
        """Store the whole blocks that have arrived."""
        data = self._chunks[0] if len(self._chunks) == 1 else b"".join(self._chunks)
        size = len(data) - (len(data) % BLOCK if self.remaining else 0)
        if size:
            self.store(self._stored // BLOCK, memoryview(data)[:size])
            self._stored += size
            self._chunks = [bytes(data[size:])]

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

    def request_sizes(self, path: str) -> tuple[int, int]:
        """Return `piece` and `largest_request` for one file."""
        return self.piece, self.largest_request

    @abstractmethod
    def fetch(self, transfers: Sequence[Transfer]) -> None:
        """Carry out transfers, several at once. If one fails, the others may be left undone."""
