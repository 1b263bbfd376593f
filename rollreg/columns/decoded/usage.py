"""How a read uses the decoded cache."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from rollreg.columns.decoded.lifetime import Lifetime


@dataclass(frozen=True, eq=False)
class CacheUse:
    """Says that a read goes through the decoded cache.

    Attributes:
        groups: For a loader with a `shuffle_buffer`, a lifetime for each group of episodes that the
            read has samples of, the newest last. Unless all the data fits into the cache, rows are
            kept only for that one.
        sizes: The bytes that all the rows of each store would take, for the stores that the loader
            has met. All its reads share this.
        is_first_epoch: Whether it belongs to a loader's first iteration.
    """

    groups: tuple[Lifetime, ...] = ()
    sizes: dict[int, int] = field(default_factory=dict)
    is_first_epoch: bool = False


def is_turned_off() -> bool:
    """Return whether the environment turns the decoded cache off."""
    return os.environ.get("ROLLREG_DECODED_CACHE", "").lower() in ("0", "false", "no", "off")
