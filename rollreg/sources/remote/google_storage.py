"""Connecting to Google Cloud Storage, anonymously when the user has no credentials."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from rollreg.support.extras import require

SCHEMES = ("gs", "gcs")
_MACHINE_MAKER = Path("/sys/class/dmi/id/product_name")


def connect(url: str) -> tuple[Any, str]:
    """Return gcsfs's client, and its name for a URL."""
    from fsspec.config import conf

    # The default class first asks for each bucket's kind over gRPC, which a reader does not need.
    kind = require("gcsfs.core", "gcs").GCSFileSystem
    is_chosen = any("token" in conf.get(scheme, {}) for scheme in SCHEMES)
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
