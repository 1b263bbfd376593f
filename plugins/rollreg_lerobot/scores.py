"""`scores/<name>.parquet`: values for some steps, by `episode_index` and `frame_index`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import interpreting
from rollreg.columns import group_by
from rollreg_lerobot.files import open_parquet, parquet, pyarrow
from rollreg_lerobot.originals import original_of

SCORE_KEYS = ("episode_index", "frame_index")
_DATASET, _INFO = b"lerobot.scores.dataset", b"lerobot.scores.info"


def score_files(root: rr.Source) -> dict[str, rr.Source]:
    """Return a dataset's files of scores, by their paths in it."""
    files = (root / "scores").glob("*.parquet") if (root / "scores").is_dir() else []
    return {file.relative_to(root): file for file in files}


def joinable_scores(roots: Sequence[rr.Source]) -> dict[str, list[rr.Source]]:
    """Return each path's files in these datasets, if they have the same columns and settings."""
    files: dict[str, list[rr.Source]] = {}
    for root in roots:
        for name, file in score_files(root).items():
            files.setdefault(name, []).append(file)
    return {name: own for name, own in files.items() if _are_joinable(own)}


def _are_joinable(files: Sequence[rr.Source]) -> bool:
    kinds = []
    with rr.FaultList().catch():  # A damaged file is not carried over, so the conversion refuses.
        for file in files:
            with open_parquet(file) as table:
                schema = table.schema_arrow
            kinds.append((schema.remove_metadata(), (schema.metadata or {}).get(_INFO)))
        return {"index", *SCORE_KEYS} <= set(schema.names) and kinds.count(kinds[0]) == len(kinds)
    return False


def write_scores(
    path: Path, name: str, data: rr.Dataset, first: tuple[int, int], existing: rr.Source | None
) -> None:
    """Write the scores of the steps that are written, under their new numbers.

    Args:
        path: The new file.
        name: Its path in each dataset.
        data: The written episodes, with the counters that they have in their sources.
        first: The `episode_index` and the `index` of their first step in the output.
        existing: The dataset that they are appended to, whose scores stay.
    """
    sources: dict[rr.Source | None, _Scores | None] = {}
    tables, start = list[Any](), first[1]
    for number, episode in enumerate(data.episodes, first[0]):
        if (root := original_of(episode)) not in sources:
            sources[root] = _Scores(root / name) if root and (root / name).exists() else None
        if scores := sources[root]:
            tables += scores.renumbered(episode.read(SCORE_KEYS), number, start)
        start += len(episode)
    known = [scores for scores in sources.values() if scores]
    if existing and (existing / name).exists():
        known.insert(0, _Scores(existing / name))
        tables.insert(0, known[0].table)
    if known:
        totals = {"total_episodes": first[0] + len(data.episodes), "total_frames": start}
        table = pyarrow().concat_tables(tables or [known[0].table[:0]])
        path.parent.mkdir(exist_ok=True)
        parquet().write_table(table.replace_schema_metadata(known[0].metadata(totals)), path)


class _Scores:
    """One file of scores."""

    def __init__(self, file: rr.Source) -> None:
        self._file = file
        with open_parquet(file) as table:
            self.table = table.read(use_threads=False)
            episodes, self._frames = (self.table[key].to_numpy() for key in SCORE_KEYS)
        self._rows = dict(group_by(episodes))

    def renumbered(self, counters: dict[str, rr.Array], number: int, start: int) -> Iterator[Any]:
        """Yield the rows of the steps with these counters, as episode `number` at index `start`."""
        episodes, frames = (counters[key] for key in SCORE_KEYS)
        if (rows := self._rows.get(episodes.item(0))) is None:
            return
        rows = rows[self._frames[rows].argsort()]
        found = rows.take(self._frames[rows].searchsorted(frames), mode="clip")
        steps = np.flatnonzero(self._frames[found] == frames)
        table = self.table.take(found[steps])
        keys = {"episode_index": np.full_like(steps, number), "frame_index": steps}
        for key, values in (keys | {"index": start + steps}).items():
            place = table.schema.get_field_index(key)
            table = table.set_column(place, table.schema.field(key), [values])
        yield table

    def metadata(self, totals: Mapping[str, int]) -> dict[bytes, bytes]:
        """Return its metadata for a dataset with these totals. LeRobot refuses a smaller one."""
        metadata = dict(self.table.schema.metadata or {})
        if _DATASET in metadata:
            with interpreting(self._file):
                metadata[_DATASET] = json.dumps(json.loads(metadata[_DATASET]) | totals).encode()
        return metadata
