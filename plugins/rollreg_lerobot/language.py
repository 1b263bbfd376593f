"""LeRobot's language annotations, which rollreg gives as JSON text.

`language_persistent` repeats, at each step, all of its episode's subtasks, plans and paraphrases,
each with the time from which it holds. `language_events` has what happens at that one step.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.columns import Block
from rollreg_lerobot.files import pyarrow
from rollreg_lerobot.info import LANGUAGE_PERSISTENT, TEXT, TIMESTAMP


def _keys(column: str) -> tuple[str, ...]:
    timed = (TIMESTAMP,) if column == LANGUAGE_PERSISTENT else ()
    return "role", "content", "style", *timed, "camera", "tool_calls"


def language_from_arrow(values: Any, column: str) -> rr.Array:
    """Return each step's annotations as JSON text. Raise a ValueError if the column has none."""
    texts, blank = np.empty(len(values), object), dict.fromkeys(_keys(column))
    previous, text = list[Any](), "[]"
    for step, rows in enumerate(values.to_pylist()):
        if rows != previous:
            try:
                text = json.dumps([blank | row for row in rows or ()], ensure_ascii=False)
            except TypeError:
                raise ValueError(f"expected lists of annotations, found {values.type}") from None
        texts[step], previous = text, rows
    return texts


def language_to_arrow(texts: Iterable[str], column: str) -> Any:
    """Return the column for steps of JSON text. Raise a ValueError if LeRobot cannot hold one."""
    pa, keys = pyarrow(), _keys(column)
    kinds = {TIMESTAMP: pa.float32(), "tool_calls": pa.list_(pa.string())}
    kind = pa.list_(pa.struct([(key, kinds.get(key, pa.string())) for key in keys]))
    distinct: dict[str, int] = {}
    numbers = [distinct.setdefault(text, len(distinct)) for text in texts]
    try:
        steps = list(map(json.loads, distinct))
        if unknown := {key for rows in steps for row in rows for key in row} - set(keys):
            raise TypeError(f"unknown keys {sorted(unknown)}")
        return pa.array(steps, kind).take(numbers)
    except (TypeError, ValueError) as error:
        raise ValueError(f"expected LeRobot's language annotations as JSON: {error}") from None


def retimed(texts: rr.Array, old: rr.Array, new: rr.Array) -> rr.Array:
    """Return persistent annotations that begin at the same steps under new timestamps.

    Args:
        texts: Some steps of an episode.
        old: The time of each of the episode's steps in the source.
        new: Their times in the output.
    """

    def moved(row: dict[str, Any]) -> dict[str, Any]:
        # Times outside the episode keep their distance from it, and so their order.
        inside = np.clip(row[TIMESTAMP], old[0], old[-1])
        time = np.interp(inside, known, new[firsts]) + (row[TIMESTAMP] - inside)
        return row | {TIMESTAMP: float(time)}

    old = old.astype(np.float64)
    known, firsts = np.unique(old, return_index=True)
    changed = {text: json.dumps(list(map(moved, json.loads(text)))) for text in set(texts)}
    return np.array([changed[text] for text in texts], object)


def active_subtasks(texts: rr.Array, times: rr.Array) -> rr.Array:
    """Return the subtask that holds at each step, or empty text before the first."""
    pairs = zip(map(_subtasks, texts), times.astype(np.float32).tolist(), strict=True)
    found = [next((text for start, text in own if start <= time), "") for own, time in pairs]
    return np.array(found, object)


@lru_cache(1024)
def _subtasks(text: str) -> Sequence[tuple[float, str]]:
    """Return the start and the text of each subtask, the latest first."""
    rows = (row for row in json.loads(text) if row.get("style") == "subtask")
    return sorted(((row[TIMESTAMP] or 0.0, row["content"] or "") for row in rows), reverse=True)


class SubtaskColumn(rr.Column):
    """The subtask of each step, from the persistent annotations and the timestamps."""

    spec, access = TEXT, "step"

    def __init__(self, annotations: rr.Column, times: rr.Column) -> None:
        self._annotations, self._times = annotations, times

    def __len__(self) -> int:
        return len(self._times)

    def blocks(self, rows: rr.Rows) -> Iterator[Block]:
        texts = active_subtasks(self._annotations.read(rows), self._times.read(rows))
        yield Block(texts, np.arange(len(rows)), np.arange(len(rows)))

    def decoded_with(self, row: int) -> range | None:
        return self._annotations.decoded_with(row)

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return self._annotations.files(rows)
