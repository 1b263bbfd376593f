"""Many small HTTP requests at once, from one thread, over connections that stay open.

Each request is sent on a connection of its own before the first answer is read, so they wait for
the server together. That takes far less CPU time than s3fs does. obstore is as fast, but hangs in
a forked worker once its parent has used it.

Only the one usual response is understood: the range that was asked for, with its length. Parsing
its headers with `http.client` would cost more than all the rest. After any other response the
connection is closed, and the caller falls back on a full client.
"""

from __future__ import annotations

import os
import resource
import socket
import ssl
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple

_MOST_CONNECTIONS = 256
_TIMEOUT_SECONDS = 15
_LONGEST_HEADERS = 1 << 14


class Host(NamedTuple):
    """A server, such as ("https", "example.org:443")."""

    scheme: str
    address: str


class Answer(NamedTuple):
    """A response. It has headers in lower case, and a body only if that is the requested range."""

    status: int
    headers: dict[str, str]
    body: memoryview | None


class _Pool:
    """This process's connections. They take a quarter of the limit on open files at most."""

    def __init__(self) -> None:
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.limit = (
            min(_MOST_CONNECTIONS, open_files // 4) if open_files > 0 else _MOST_CONNECTIONS
        )
        self._idle: dict[Host, list[HTTPConnection]] = defaultdict(list)
        self._lent = 0
        self._changed = threading.Condition()

    @contextmanager
    def borrowed(self, host: Host, count: int) -> Iterator[list[HTTPConnection]]:
        """Yield `count` connections, of which some may not be open."""
        with self._changed:
            self._changed.wait_for(lambda: self._lent + count <= self.limit)
            self._lent += count
            idle = self._idle[host]
            taken = [idle.pop() if idle else _unopened(host) for _ in range(count)]
            surplus = self._lent + sum(map(len, self._idle.values())) - self.limit
            for others in self._idle.values():
                while others and surplus > 0:
                    others.pop(0).close()
                    surplus -= 1
        try:
            yield taken
        except BaseException:
            for connection in taken:  # An answer that is still on its way would go to the next.
                connection.close()
            raise
        finally:
            with self._changed:
                self._lent -= count
                self._idle[host] += [connection for connection in taken if connection.sock]
                self._changed.notify_all()


def get_ranges(host: Host, wanted: Sequence[tuple[str, int, int]]) -> Iterator[Answer | None]:
    """Ask once for each (target, start, stop). Yield its answer, or None if the connection broke.

    Raises:
        OSError: No connection can be made.
    """
    pool = _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), _Pool())
    for at in range(0, len(wanted), pool.limit):
        some = wanted[at : at + pool.limit]
        with pool.borrowed(host, len(some)) as connections:
            if unopened := [connection for connection in connections if not connection.sock]:
                with ThreadPoolExecutor(32, "rollreg-connect") as threads:
                    list(threads.map(lambda connection: connection.connect(), unopened))
            pairs = list(zip(connections, some, strict=True))
            for connection, request in pairs:
                _send(connection, host, *request)
            answers = [_receive(connection, *request[1:]) for connection, request in pairs]
        yield from answers


def _send(connection: HTTPConnection, host: Host, target: str, start: int, stop: int) -> None:
    lines = [f"GET {target} HTTP/1.1", f"Host: {host.address}", f"Range: bytes={start}-{stop - 1}"]
    try:
        connection.sock.sendall("\r\n".join([*lines, "", ""]).encode())
    except OSError:
        connection.close()


def _receive(connection: HTTPConnection, start: int, stop: int) -> Answer | None:
    answer = None
    if connection.sock:
        with suppress(OSError, ValueError):
            answer = _read_answer(connection.sock, start, stop)
    if not (answer and answer.body) or answer.headers.get("connection", "").lower() == "close":
        connection.close()
    return answer


def _read_answer(stream: socket.socket, start: int, stop: int) -> Answer:
    received = b""
    while b"\r\n\r\n" not in received:
        if not (more := stream.recv(_LONGEST_HEADERS - len(received))):
            raise ConnectionError("the headers end early, or are too long")
        received += more
    head, _, received = received.partition(b"\r\n\r\n")
    status_line, *lines = head.decode("latin-1").split("\r\n")
    pairs = (line.partition(":") for line in lines)
    status, headers = (
        int(status_line[9:12]),
        {name.lower(): text.strip() for name, _, text in pairs},
    )
    if (
        not headers.get("content-range", "").startswith(f"bytes {start}-{stop - 1}/")
        or headers.get("content-length") != str(stop - start)
        or "transfer-encoding" in headers
    ):
        return Answer(status, headers, None)
    body, filled = memoryview(bytearray(stop - start)), len(received)
    body[:filled] = received
    while filled < len(body):
        if not (count := stream.recv_into(body[filled:])):
            raise ConnectionError("the body ends early")
        filled += count
    return Answer(status, headers, body)


def _unopened(host: Host) -> HTTPConnection:
    if host.scheme == "http":
        return HTTPConnection(host.address, timeout=_TIMEOUT_SECONDS)
    return HTTPSConnection(host.address, timeout=_TIMEOUT_SECONDS, context=_tls())


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE"))


# By process, since a forked child must not use the connections that it has inherited.
_pools: dict[int, _Pool] = {}
