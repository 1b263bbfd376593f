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
    """The episodes of one view of a split.

    Attributes:
        file: Where they are listed.
        spans: The numbers of each one's first and last frame, (episodes, 2).
        instructions: The text of each.
        metas: The metadata of each.
        embeddings: Whatever the file stores as the instructions' embeddings, or None.
    """

    file: rr.Source
    spans: rr.Rows
    instructions: list[str]
    metas: list[dict[str, Any]]
    embeddings: Any = None


def annotations_file(split: rr.Source, folder: str = LANGUAGE_FOLDER) -> rr.Source:
    """Return where a split's annotations are, or should be."""
    nested = split / folder / ANNOTATIONS
    flat = folder == LANGUAGE_FOLDER and not nested.exists() and (split / ANNOTATIONS).exists()
    return split / ANNOTATIONS if flat else nested


def is_split(source: rr.Source) -> bool:
    """Return whether a folder lists its recordings, or has annotations."""
    return (source / PLAY_INDEX).exists() or annotations_file(source).exists()


def read_language(file: rr.Source) -> Index:
    """Read the annotated spans, which are shuffled and overlap."""
    if not file.exists():
        advice = 'Without it, pass view="play", or -o view=play on the command line'
        raise rr.DataError(f"missing: the language view needs it. {advice}", file)
    annotations = read_pickled_npy(file)
    try:
        texts = list(annotations["language"]["ann"])
        spans = _spans(annotations["info"]["indx"], file)
        tasks = list(annotations["language"].get("task", [""] * len(texts)))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = f"expected a dict with language/ann and info/indx ({error!r})"
        raise rr.DataError(problem, file) from error
    if not len(texts) == len(tasks) == len(spans) or not all(
        isinstance(t, str) for t in texts + tasks
    ):
        found = f"{len(texts)} instructions and {len(tasks)} tasks"
        raise rr.DataError(f"expected text for each of {len(spans)} spans, found {found}", file)
    metas = [
        {"task": str(task), **meta} for task, meta in zip(tasks, _frame_metas(spans), strict=True)
    ]
    return Index(file, spans, list(map(str, texts)), metas, annotations["language"].get("emb"))


def read_play(split: rr.Source) -> Index:
    """Read the bounds of the whole recordings, which have no instructions."""
    file = split / PLAY_INDEX
    spans = _spans(map_npy(file), file)
    return Index(file, spans, [""] * len(spans), _frame_metas(spans))


def checked_embeddings(episodes: Index) -> rr.Array:
    """Return the embeddings as an array with a row for each episode, or raise a `DataError`."""
    count = len(episodes.spans)
    problem = f"expected language/emb to have floats of one shape for each of {count} spans"
    try:
        embeddings = np.asarray(episodes.embeddings)
    except ValueError as error:
        raise rr.DataError(problem, episodes.file) from error
    if embeddings.shape[:1] != (count,) or embeddings.dtype.kind != "f":
        raise rr.DataError(problem, episodes.file)
    return embeddings


def _spans(values: Any, file: rr.Source) -> rr.Rows:
    """Return pairs of frame numbers as int64 (episodes, 2), or raise a `DataError`."""
    spans = np.asarray(values)
    if spans.shape[:1] == (0,):
        return np.empty((0, 2), np.int64)
    if spans.shape[1:] != (2,) or spans.dtype.kind not in "iu":
        problem = f"expected pairs of frame numbers, found {spans.dtype} {spans.shape}"
        raise rr.DataError(problem, file)
    first, last = spans.T
    for number in np.flatnonzero((first < 0) | (last < first) | (last >= FRAME_LIMIT)):
        raise rr.DataError(f"span {number} is not a range of frames: {spans[number]}", file)
    return spans.astype(np.int64)


def _frame_metas(spans: rr.Rows) -> list[dict[str, Any]]:
    return [{"first_frame": first, "last_frame": last} for first, last in spans.tolist()]
