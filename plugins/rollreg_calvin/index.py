"""The files that say which frames make up CALVIN's episodes."""

from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import map_npy, read_pickled_npy

PLAY_INDEX = "ep_start_end_ids.npy"
PLAY_LENGTHS = "ep_lens.npy"
ANNOTATIONS = "auto_lang_ann.npy"
LANGUAGE_FOLDER = "lang_annotations"
FRAME_LIMIT = 10**7  # File names have seven digits.


class Index(NamedTuple):
    """Episodes. `spans` is (episodes, 2): the first and the last frame of each."""

    spans: rr.Rows
    instructions: list[str]
    metas: list[dict[str, Any]]


def annotations_file(split: rr.Source, folder: str = LANGUAGE_FOLDER) -> rr.Source:
    """Where a split's annotations are, or should be."""
    nested = split / folder / ANNOTATIONS
    flat = folder == LANGUAGE_FOLDER and not nested.exists() and (split / ANNOTATIONS).exists()
    return split / ANNOTATIONS if flat else nested


def is_split(source: rr.Source) -> bool:
    """Whether a folder has either index."""
    return (source / PLAY_INDEX).exists() or annotations_file(source).exists()


def read_language(file: rr.Source) -> Index:
    """The annotated spans, which are shuffled and overlap."""
    if not file.exists():
        advice = 'Without it, pass view="play", or -o view=play on the command line'
        raise rr.DataError(f"missing: the language view needs it. {advice}", file)
    notes = read_pickled_npy(file)
    try:
        texts, spans = list(notes["language"]["ann"]), _spans(notes["info"]["indx"], file)
        tasks = list(notes["language"].get("task", [""] * len(texts)))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = f"expected a dict with language/ann and info/indx ({error!r})"
        raise rr.DataError(problem, file) from error
    if not len(texts) == len(tasks) == len(spans) or not all(
        isinstance(t, str) for t in texts + tasks
    ):
        found = f"{len(texts)} instructions and {len(tasks)} tasks"
        raise rr.DataError(f"expected text for each of {len(spans)} spans, found {found}", file)
    metas = [{"task": str(task), **meta} for task, meta in zip(tasks, _bounds(spans), strict=True)]
    return Index(spans, list(map(str, texts)), metas)


def read_play(split: rr.Source) -> Index:
    """The unannotated recordings."""
    spans = _spans(map_npy(split / PLAY_INDEX), split / PLAY_INDEX)
    return Index(spans, [""] * len(spans), _bounds(spans))


def _spans(values: Any, file: rr.Source) -> rr.Rows:
    spans = np.array(values) if len(values) else np.empty((0, 2), np.int64)
    if spans.shape[1:] != (2,) or spans.dtype.kind not in "iu":
        problem = f"expected pairs of frame numbers, found {spans.dtype} {spans.shape}"
        raise rr.DataError(problem, file)
    first, last = spans.T
    for number in np.flatnonzero((first < 0) | (last < first) | (last >= FRAME_LIMIT)):
        raise rr.DataError(f"span {number} is not a range of frames: {spans[number]}", file)
    return spans.astype(np.int64)


def _bounds(spans: rr.Rows) -> list[dict[str, Any]]:
    return [{"first_frame": first, "last_frame": last} for first, last in spans.tolist()]
