"""Files on Google Cloud Storage, read anonymously when the user has no credentials."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from rollreg.sources.remote.retries import changed_on_server
from rollreg.sources.remote.transfers import Transfer
from rollreg.sources.remote.tree import RemoteTree
from rollreg.sources.tree import Status
from rollreg.support.extras import require

GOOGLE_SCHEMES = ("gs", "gcs")
_MACHINE_MAKER = Path("/sys/class/dmi/id/product_name")


class GoogleTree(RemoteTree):
    """Buckets, through gcsfs. Every request is conditional on the generation that was listed."""

    login_advice = "Log in with `gcloud auth application-default login`"

    def _status_from(self, entry: Mapping[str, Any]) -> Status:
        return super()._status_from(entry)._replace(version=str(entry.get("generation") or ""))

    def _request(self, fs: Any, name: str, transfer: Transfer) -> None:
        try:
            headers, body = fs.call(
                "GET",
                fs.url(name),
                headers={"Range": transfer.range_header},
                ifGenerationMatch=transfer.status.version or None,
            )
        except FileExistsError as error:  # How gcsfs reports a failed precondition.
            raise changed_on_server(transfer.url) from error
        transfer.begin(headers.get("Content-Range"), headers.get("X-Goog-Generation"))
        transfer.receive(body)

    def _connect(self, url: str) -> tuple[Any, str]:
        return connect(url)


def connect(url: str) -> tuple[Any, str]:
    """Return gcsfs's client, and its name for a URL."""
    from fsspec.config import conf

    # The default class first asks for each bucket's kind over gRPC, which a reader does not need.
    kind = require("gcsfs.core", "gcs").GCSFileSystem
    is_chosen = any("token" in conf.get(scheme, {}) for scheme in GOOGLE_SCHEMES)
    # Left to itself, gcsfs turns anonymous only after it has waited in vain for a metadata server.
    options = {} if is_chosen or _may_have_credentials() else {"token": "anon"}
    return kind(**options), kind._strip_protocol(url)


def _may_have_credentials() -> bool:
    gcloud = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    return (
        bool(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"))
        or os.path.exists(f"{gcloud}/application_default_credentials.json")
        or _runs_at_google()
    )


@cache
def _runs_at_google() -> bool:
    with suppress(OSError):
        return _MACHINE_MAKER.read_text().startswith("Google")
    return False
