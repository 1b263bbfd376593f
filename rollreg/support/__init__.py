"""Small tools that the core and plugins share."""

from rollreg.support.extras import require
from rollreg.support.names import SPLIT_NAMES, abridged, natural_key, unknown_name
from rollreg.support.progress import progress_bar
from rollreg.support.threads import ordered_map, usable_cpus
from rollreg.support.toy import toy_episodes
from rollreg.support.values import whole_number

__all__ = [
    "SPLIT_NAMES",
    "abridged",
    "natural_key",
    "ordered_map",
    "progress_bar",
    "require",
    "toy_episodes",
    "unknown_name",
    "usable_cpus",
    "whole_number",
]
