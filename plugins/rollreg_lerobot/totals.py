"""`meta/stats.json`: the statistics of a whole dataset."""

from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import interpreting, read_json
from rollreg_lerobot.contents import Contents
from rollreg_lerobot.layout import Listed
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.statistics import (
    QUANTILES,
    as_entry,
    exact_entry,
    from_entry,
    has_exact_quantiles,
    merged,
    statistics_shape,
)

STATISTICS = "meta/stats.json"

# Appending reads about this many of the old steps at most, for quantiles, which cannot be merged.
_OLD_STEPS_READ = 1 << 18


class Totals:
    """Merges the statistics of episodes as they are listed.

    Attributes:
        features: The features that have statistics, by what LeRobot calls them.
    """

    def __init__(self, schema: Schema) -> None:
        self.features = {n: f for n, f in schema.written().items() if f.spec.kind != "text"}
        own = {name: f for name, f in self.features.items() if name not in schema.counted}
        self._vectors = [name for name, feature in own.items() if has_exact_quantiles(feature)]
        self._records: dict[str, list[rr.Array]] = {name: [] for name in self.features}

    def counting(self, episodes: Listed) -> Listed:
        """Add some episodes to the totals, and return them."""
        for name, records in self._records.items():
            records.append(merged(episodes.statistics[name]))
        return episodes

    def entries(self, written: rr.Source, existing: Contents | None) -> dict[str, Any] | None:
        """Return the file's content, or None for an existing dataset that has no such file.

        Args:
            written: A folder with the new episodes' tables and list. Quantiles need their values.
            existing: The dataset that they are appended to.
        """
        data = Contents(written).dataset(with_sidecar=False).select(*self._vectors or ["index"])
        if existing is None:
            entries = {name: self._entry(name) for name in self.features}
            for name in self._vectors:
                exact = exact_entry(data, name)
                entries[name] |= {key: exact[key] for key in QUANTILES}
            return entries
        if not (file := existing.info.root / STATISTICS).exists():
            return None
        old = existing.dataset(with_sidecar=False).select(*data.specs)
        with interpreting(file):
            entries = dict(read_json(file))
            for name in entries.keys() & self.features.keys():
                shape = statistics_shape(self.features[name])
                self._records[name].append(from_entry(entries[name], shape, len(old)))
                entries[name] = entries[name] | self._entry(name)
        both = rr.concat([old, data])
        stride = -(-len(old) // _OLD_STEPS_READ)
        sample = both.subset(range(0, len(both.episodes), stride))
        for name in self._vectors:
            exact = exact_entry(sample, name)
            known = entries.get(name) if stride > 1 else None
            entries[name] = exact | {"count": [len(both)]} | _without_quantiles(known or {})
        return entries

    def _entry(self, name: str) -> dict[str, Any]:
        return as_entry(merged(np.concatenate(self._records[name]))[0], quantiles=False)


def _without_quantiles(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in QUANTILES}
