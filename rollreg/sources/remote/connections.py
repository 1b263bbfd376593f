"""Many small HTTP requests at once, from one thread, over connections that stay open.

Each request is sent on a connection of its own before the first answer is read, so they wait for
the server together. That takes a third of the CPU time of an event loop or a pool of threads.
"""

from __future__ import annotations

import os
import resource
import ssl
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import NamedTuple

_MOST_CONNECTIONS = 256
_TIMEOUT_SECONDS = 15


class Host(NamedTuple):
    """A server, such as ("https", "example.org:443")."""

    scheme: str
    address: str


class Answer(NamedTuple):
    """The status and headers of an answer, and its body if that is the range that was asked for."""

    head: HTTPResponse
    body: bytes | None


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
                _send(connection, *request)
            answers = [_receive(connection, *request[1:]) for connection, request in pairs]
        yield from answers


def _send(connection: HTTPConnection, target: str, start: int, stop: int) -> None:
    try:
        connection.request("GET", target, headers={"Range": f"bytes={start}-{stop - 1}"})
    except OSError:
        connection.close()


def _receive(connection: HTTPConnection, start: int, stop: int) -> Answer | None:
    answer = None
    with suppress(OSError, HTTPException):
        head = connection.getresponse()
        if head.headers.get("Content-Range", "").startswith(f"bytes {start}-{stop - 1}/"):
            return Answer(head, head.read())
        answer = Answer(head, None)
        head.close()
    connection.close()
    return answer


def _unopened(host: Host) -> HTTPConnection:
    if host.scheme == "http":
        return HTTPConnection(host.address, timeout=_TIMEOUT_SECONDS)
    return HTTPSConnection(host.address, timeout=_TIMEOUT_SECONDS, context=_tls())


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE"))


# By process, since a forked child must not use the connections that it has inherited.
_pools: dict[int, _Pool] = {}
