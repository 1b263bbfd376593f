"""Files on a web server, which has no folders and may not serve ranges."""

from __future__ import annotations

import base64
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import quote, unquote

from rollreg.errors import FetchError
from rollreg.sources.remote.retries import is_transient
from rollreg.sources.remote.transfers import WHOLE_FILE, Transfer
from rollreg.sources.remote.tree import RemoteTree
from rollreg.sources.tree import Status
from rollreg.support.extras import require

_CHUNK = 1 << 20
_TIMEOUT_SECONDS = 60
_ALREADY_ENCODED = "%/:?=&@!$'()*+,;[]"


class WebTree(RemoteTree):
    """Files at `http://` and `https://`, through fsspec's aiohttp session and its settings.

    Every request is conditional on the ETag or the date that the file had when it was opened. A
    file that has neither could change unnoticed. So it is fetched in one request, as is one whose
    server sends no ranges, and each `locate` fetches it anew.
    """

    login_advice = "Check the password, or whether the link has expired"

    def variant(self, path: str) -> str:
        status = self.status(path)
        return super().variant(path) + (status.stamp if status and not status.version else "")

    def request_sizes(self, path: str) -> tuple[int, int]:
        status = self.status(path)
        in_ranges = status and status.version and status.has_ranges
        return super().request_sizes(path) if in_ranges else (WHOLE_FILE, WHOLE_FILE)

    def _may_have_more(self, folder: str) -> bool:
        return True  # A folder looks like a file, or like nothing at all.

    def _look_up(self, path: str) -> Status:
        return self._ask(path, lambda fs, url: self._probe(fs, url, path))

    def _probe(self, fs: Any, url: str, path: str) -> Status:
        with self._answer(fs, "HEAD", url, {}) as answer:
            if is_transient(answer.status) and answer.status != 501:  # That is "not implemented".
                answer.raise_for_status()
            size = answer.headers.get("Content-Length", "") if answer.status == 200 else ""
            has_ranges = answer.headers.get("Accept-Ranges") == "bytes"
        if not (size and has_ranges):  # Also, a signed link is often valid only for GET.
            with self._answer(fs, "GET", url, {"Range": "bytes=0-0"}) as answer:
                has_ranges = answer.status in (206, 416)  # An empty file has no first byte.
                if has_ranges:
                    size = posixpath.basename(answer.headers.get("Content-Range", "0"))
                else:
                    answer.raise_for_status()
                    size = answer.headers.get("Content-Length", "")
        if not size.isdigit():
            raise FetchError(f"{self.describe(path)}: the server gives no size, so download it")
        version = _version(answer.headers) or ""
        stamp = f"{size}-{version or os.urandom(8).hex()}{self.credentials.variant}"
        date = parsedate_tz(answer.headers.get("Last-Modified", ""))
        changed_ns = mktime_tz(date) * 10**9 if date else 0
        return Status(
            False, int(size), stamp, version=version, has_ranges=has_ranges, changed_ns=changed_ns
        )

    def _request(self, fs: Any, name: str, transfer: Transfer) -> None:
        headers, version = {"Range": transfer.range_header}, transfer.status.version
        if version.endswith(" GMT"):
            headers["If-Unmodified-Since"] = version
        elif version.startswith('"'):  # A weak ETag never passes If-Match. `begin` compares it.
            headers["If-Match"] = version
        elif not version and transfer.start:
            raise FetchError(
                f"{transfer.url}: the download broke off, and the server gives no ETag or date "
                "that would show whether the rest is of the same version. Open it again"
            )
        with self._answer(fs, "GET", name, headers) as answer:
            answer.raise_for_status()
            is_range = answer.status == 206
            sent = answer.headers.get("Content-Range", "none") if is_range else None
            transfer.begin(sent, _version(answer.headers) if version else None)
            if not is_range:
                transfer.require_size(answer.content_length)
            while transfer.remaining and (chunk := _run(fs, lambda: answer.content.read(_CHUNK))):
                transfer.receive(chunk)

    @contextmanager
    def _answer(self, fs: Any, method: str, url: str, headers: dict[str, str]) -> Iterator[Any]:
        """Yield aiohttp's response to one request. Its body is read only on demand."""
        aiohttp, yarl = require("aiohttp", "http"), require("yarl", "http")
        if query := self.credentials.query:
            url = f"{url}?{query}"
        origin, slash, target = url.partition("://")[2].partition("/")
        # A signature covers the URL as it was given, so its escapes must not be normalised.
        exact = f"{self.scheme}://{origin}{slash}{quote(target, _ALREADY_ENCODED)}"
        headers = {**fs.kwargs.get("headers", {}), **headers, "Accept-Encoding": "identity"}
        if user_info := self.credentials.user_info:
            user, _, password = user_info.partition(":")
            login = base64.b64encode(unquote(f"{user}:{password}").encode())
            headers["Authorization"] = f"Basic {login.decode()}"
        limits = dict.fromkeys(["sock_connect", "sock_read"], _TIMEOUT_SECONDS)
        options = {"timeout": aiohttp.ClientTimeout(**limits), "allow_redirects": True}
        options |= fs.kwargs | {"headers": headers}

        async def send() -> Any:
            session = await fs.set_session()
            return await session.request(method, yarl.URL(exact, encoded=True), **options)

        answer = _run(fs, send)
        try:
            yield answer
        finally:
            fs.loop.call_soon_threadsafe(answer.release)

    def _client(self, path: str) -> tuple[Any, str]:
        require("aiohttp", "http")
        return require("fsspec.implementations.http", "http").HTTPFileSystem(), self.describe(path)


def _run(fs: Any, make_coroutine: Callable[[], Any]) -> Any:
    """Run a coroutine on the thread of fsspec's event loop, and return its result."""
    from fsspec.asyn import sync

    return sync(fs.loop, make_coroutine)


def _version(headers: Mapping[str, str]) -> str | None:
    return headers.get("ETag") or headers.get("Last-Modified")
