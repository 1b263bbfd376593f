"""Fetching many small ranges from S3 at a small cost in CPU.

botocore takes several times as long to build, sign and parse one request as a JPEG takes to
decode. So s3fs signs one link for each file, with the credentials and the endpoint that it has
resolved, and the ranges are plain requests for that link. Whatever does not arrive this way is
left to s3fs, which knows about private certificates, requester-pays buckets and error messages.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import resource
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp
from fsspec.asyn import get_loop, sync
from yarl import URL

from rollreg.sources.retries import LONGEST_PAUSE, may_pass, requested_pause
from rollreg.sources.transfers import Transfer
from rollreg.sources.tree import Status

_LARGEST_RANGE = 4 << 20
_MOST_CONNECTIONS = 128
_SECONDS_KEPT = 300  # botocore renews temporary credentials ten minutes before they expire.
# One connection broke or stalled, which says nothing about the next.
_BROKEN = (aiohttp.ClientPayloadError, aiohttp.ClientConnectionError)
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=15)


class _Link(NamedTuple):
    url: URL
    proxy: str | None


class _Links:
    """The signed links and open connections of one s3fs client. It lives on fsspec's loop."""

    def __init__(self, fs: Any) -> None:
        self.fs = fs
        self._signer = type(fs)(
            *fs.storage_args,
            **fs.storage_options
            | {
                "asynchronous": True,
                "skip_instance_cache": True,
                "session": fs.session,
                "cache_regions": True,  # A link has to be signed for its bucket's region.
                "config_kwargs": fs.config_kwargs | {"signature_version": "s3v4"},
            },
        )
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._connections = min(_MOST_CONNECTIONS, open_files // 4 if open_files > 0 else 1 << 30)
        self._session: aiohttp.ClientSession | None = None
        self._signing = asyncio.Lock()
        self._links: dict[str, _Link] = {}
        self._refusing_buckets: set[str] = set()
        self._expiry = 0.0

    async def fetch(self, transfers: Sequence[Transfer], stamps: dict[str, str]) -> float:
        """Try each transfer once, and return the seconds that the server asks us to wait."""
        if time.monotonic() > self._expiry:
            self._links, self._refusing_buckets = {}, set()
            self._expiry = time.monotonic() + _SECONDS_KEPT
        attempts = [self._attempt(transfer, stamps[transfer.path]) for transfer in transfers]
        return max(await asyncio.gather(*attempts), default=0.0)

    async def _attempt(self, transfer: Transfer, stamp: str) -> float:
        bucket = transfer.path.partition("/")[0]
        if bucket in self._refusing_buckets:
            return 0.0
        try:
            url, proxy = self._links.get(transfer.path) or await self._sign(transfer.path)
            span = f"{transfer.start}-{transfer.stop - 1}"
            request = self._connected().get(
                url, headers={"Range": f"bytes={span}"}, proxy=proxy, allow_redirects=False
            )
            async with request as answer:
                if answer.status >= 400 and may_pass(answer.status):
                    return requested_pause(answer.headers)
                is_that_range = answer.headers.get("Content-Range", "").startswith(f"bytes {span}/")
                if is_that_range and stamp.endswith(answer.headers.get("ETag", "")):
                    transfer.receive(await answer.read())
                    return 0.0
        except Exception as error:  # s3fs either gets past the cause, or reports it.
            if isinstance(error, _BROKEN) and not isinstance(error, aiohttp.ClientConnectorError):
                return 0.0
        self._refusing_buckets.add(bucket)
        return 0.0

    async def _sign(self, path: str) -> _Link:
        async with self._signing:
            if not (link := self._links.get(path)):
                url = URL(await self._signer._url(path, 3 * _SECONDS_KEPT), encoded=True)
                proxies = self.fs.config_kwargs.get("proxies")
                if proxies is None and not urllib.request.proxy_bypass(url.raw_authority):
                    proxies = urllib.request.getproxies()
                link = self._links[path] = _Link(url, (proxies or {}).get(url.scheme))
            return link

    def _connected(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=self._connections),
                timeout=_TIMEOUT,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                headers={"Accept-Encoding": "identity"},
            )
        return self._session

    async def close(self) -> None:
        """Close the connections."""
        if self._session:
            await self._session.close()
        if signing_clients := getattr(self._signer, "_s3creator", None):
            await signing_clients.__aexit__(None, None, None)


# By process. A forked child must neither use nor close the connections that it has inherited.
_links: dict[int, _Links] = {}


def fetch_by_links(
    fs: Any, transfers: Sequence[Transfer], status: Callable[[str], Status | None]
) -> None:
    """Try the small ones among some transfers, all at once. Those that fail stay undone.

    Args:
        fs: The s3fs client.
        transfers: What to fetch.
        status: Gives the version of a file that is wanted.
    """
    small = [transfer for transfer in transfers if transfer.remaining <= _LARGEST_RANGE]
    stamps = {path: found.stamp for path in {t.path for t in small} if (found := status(path))}

    async def fetch() -> float:
        links = earlier = _links.get(os.getpid())
        if links is None or links.fs is not fs:
            await fs.set_session()
            links = _links[os.getpid()] = _Links(fs)
            if earlier:
                await earlier.close()
        return await links.fetch(small, stamps)

    if 0 < (pause := sync(get_loop(), fetch)) <= LONGEST_PAUSE:
        time.sleep(pause)


@atexit.register
def _close() -> None:
    if links := _links.get(os.getpid()):
        with suppress(Exception):
            sync(get_loop(), links.close, timeout=1)
