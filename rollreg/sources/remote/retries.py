"""Retrying a request after a transient failure, and explaining a permanent one."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from rollreg.errors import (
    MISSING_STATUSES,
    FetchError,
    MissingFileError,
    RollregError,
    causes,
    http_status,
)
from rollreg.sources.credentials import has_credentials, without_credentials

T = TypeVar("T")

_PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # Seconds before the second attempt, the third...
LONGEST_PAUSE = 600.0  # The Hub counts requests over five minutes.
_RATE_LIMIT_RESET = re.compile(r"\bt=(\d+)")
_CHANGED = 412


def with_retries(url: str, request: Callable[[], T], login: str) -> T:
    """Make a request, and repeat it with growing pauses while its failure is transient.

    Args:
        url: What is asked for, as errors name it.
        request: Makes one attempt.
        login: Tells the user how to get access, if the server refuses it.

    Raises:
        MissingFileError: The server answers 404 or 410.
        FetchError: It fails in any other way.
    """
    pauses = iter(_PAUSES)
    while True:
        try:
            return request()
        except (RollregError, MemoryError):
            raise
        except Exception as error:  # Each store's client has errors of its own.
            status = _status(error)
            # A traceback shows the causes too, and clients put the whole URL in their messages.
            cause = None if any(has_credentials(str(link)) for link in causes(error)) else error
            if status in MISSING_STATUSES:
                raise MissingFileError("missing: the server has no such file", url) from cause
            if status == _CHANGED:
                raise changed_on_server(url) from cause
            pause = next(pauses, None) if is_transient(status) else None
            asked = max(requested_pause(_headers(link)) for link in causes(error))
            if pause is None or asked > LONGEST_PAUSE:
                advice = login if status in (401, 403) else "Try again: what has arrived is kept"
                raise FetchError(f"{url} cannot be fetched ({_reason(error)}). {advice}") from cause
            # Jitter keeps the workers of a job from all retrying at the same moment.
            time.sleep(asked + pause * random.SystemRandom().uniform(0.75, 1))


def changed_on_server(url: str) -> FetchError:
    """Return the error for a file whose version is no longer the one that was listed."""
    return FetchError(f"{url} has changed on the server: open the dataset again")


def is_transient(status: int | None) -> bool:
    """Return whether a failure with this HTTP status, or with none, is worth another attempt."""
    return status is None or status in (408, 425, 429) or status >= 500


def requested_pause(headers: Mapping[str, str]) -> float:
    """Return the seconds that an answer's `Retry-After` or `RateLimit` asks for, or else 0."""
    lowered = {name.lower(): value for name, value in headers.items()}
    if text := lowered.get("retry-after"):
        with suppress(ValueError):
            is_number = text.strip().replace(".", "", 1).isdigit()
            seconds = (
                float(text) if is_number else parsedate_to_datetime(text).timestamp() - time.time()
            )
            return max(0.0, seconds)
    # The Hub sends this header with every answer. Only `r=0` says that no request is left.
    limit = lowered.get("ratelimit", "")
    reset = _RATE_LIMIT_RESET.search(limit)
    return float(reset[1]) if reset and re.search(r"\br=0\b", limit) else 0.0


def _status(error: Exception) -> int | None:
    """Return the HTTP status that an error stands for, or None if the server did not answer."""
    chain = list(causes(error))
    if status := next(filter(None, map(http_status, chain)), None):
        return status
    # fsspec's HTTP client raises FileNotFoundError for any failure, so the first cause decides.
    if isinstance(chain[-1], FileNotFoundError):
        return 404
    refused = isinstance(chain[-1], PermissionError) or str(chain[-1]).startswith("Forbidden")
    return 403 if refused or type(chain[-1]).__name__ == "NoCredentialsError" else None


def _headers(error: BaseException) -> Mapping[str, str]:
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return dict(response.get("ResponseMetadata", {}).get("HTTPHeaders", {}))
    return getattr(error if response is None else response, "headers", None) or {}


def _reason(error: Exception) -> str:
    shown = (error.__cause__ or error) if isinstance(error, FileNotFoundError) else error
    return " ".join(without_credentials(f"{type(shown).__name__}: {shown}").split())
