"""Fetching many small ranges from S3 at a small cost in CPU.

botocore takes several times as long to build, sign and parse one request as a JPEG takes to
decode. So s3fs signs one link for each file, with the credentials and the endpoint that it has
resolved, and the ranges are plain requests for that link. Whatever does not arrive this way is
left to s3fs, which knows about proxies, requester-pays buckets and what an error means.
"""

from __future__ import annotations

import time
import urllib.request
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from rollreg.sources.remote.connections import Host, get_ranges
from rollreg.sources.remote.retries import LONGEST_PAUSE, is_transient, requested_pause
from rollreg.sources.remote.transfers import Transfer

_LARGEST_RANGE = 1 << 20
_SECONDS_KEPT = 300  # botocore renews temporary credentials ten minutes before they expire.


class _Links:
    """The links that one s3fs client has signed within a few minutes.

    Attributes:
        unusable: The hosts that have refused a link, or that lie behind a proxy.
    """

    def __init__(self, fs: Any) -> None:
        self.unusable: set[Host] = set()
        self._fs = fs
        self._links: dict[str, tuple[Host, str]] = {}

    def of(self, path: str) -> tuple[Host, str] | None:
        """Return the host and the target at which to ask for a file, if there is a usable link."""
        if path not in self._links:
            try:
                url = urlsplit(_signer(self._fs, id(self._fs)).url(path, 3 * _SECONDS_KEPT))
            except Exception:  # s3fs either gets past the cause, or reports it.
                return None
            host = Host(url.scheme, url.netloc)
            if self._fs.config_kwargs.get("proxies") or (
                url.scheme in urllib.request.getproxies()
                and not urllib.request.proxy_bypass(url.netloc)
            ):
                self.unusable.add(host)
            self._links[path] = host, f"{url.path}?{url.query}".rstrip("?")
        return None if self._links[path][0] in self.unusable else self._links[path]


# fsspec's clients are equal when their arguments are, whatever the environment gave them. So these
# two are remembered by a client's `id` as well.
@lru_cache(maxsize=4)
def _links(fs: Any, identity: int, period: int) -> _Links:
    return _Links(fs)


@lru_cache(maxsize=4)
def _signer(fs: Any, identity: int) -> Any:
    """Return a twin of a client whose links every bucket accepts, whatever its age and region."""
    fs.connect()
    config = fs.config_kwargs | {"signature_version": "s3v4"}
    options = {"session": fs.session, "cache_regions": True, "config_kwargs": config}
    return type(fs)(*fs.storage_args, skip_instance_cache=True, **fs.storage_options | options)


def fetch_by_links(fs: Any, transfers: Sequence[Transfer]) -> None:
    """Try the small transfers all at once, with an s3fs client. Those that fail stay undone."""
    links = _links(fs, id(fs), int(time.time() // _SECONDS_KEPT))
    by_host = defaultdict(list)
    for transfer in transfers:
        if transfer.remaining <= _LARGEST_RANGE and (link := links.of(transfer.path)):
            by_host[link[0]].append((transfer, link[1]))
    pause = 0.0
    for host, wanted in by_host.items():
        try:
            answers = list(get_ranges(host, [(target, t.start, t.stop) for t, target in wanted]))
        except OSError:
            links.unusable.add(host)
            continue
        for (transfer, _), answer in zip(wanted, answers, strict=True):
            if answer is None:
                continue
            if answer.body:
                transfer.begin(answer.headers["content-range"], answer.headers.get("etag"))
                transfer.receive(answer.body)
            elif is_transient(answer.status):
                pause = max(pause, requested_pause(answer.headers))
            else:
                links.unusable.add(host)
    if 0 < pause <= LONGEST_PAUSE:
        time.sleep(pause)
