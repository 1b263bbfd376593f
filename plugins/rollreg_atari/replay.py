"""The `dqn-replay` format: a ring buffer, saved as one gzipped npy file for each field."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import gunzipped, map_npy
from rollreg.columns import GzippedNpyColumn, Spans
from rollreg.support import unknown_name, whole_number

LAYOUT = "files like $store$_observation_ckpt.50.gz, for action, reward and terminal too"
FIELDS = ("observation", "action", "reward", "terminal")
PADDING = 3  # The rows of zeros before each episode, which fill its first frame stack.
_NAME = re.compile(rf"\$store\$_(?:{'|'.join(FIELDS)})_ckpt\.([0-9]+)\.gz")


def _checkpoints(source: rr.Source) -> list[int]:
    return sorted({int(m[1]) for file in source.iterdir() if (m := _NAME.fullmatch(file.name))})


def is_replay(source: rr.Source) -> bool:
    """Whether it has a checkpoint."""
    return source.has_entry(lambda file: _NAME.fullmatch(file.name))


def open_replay(
    source: rr.Source, *, checkpoint: int | None = None, raw_rows: int | None = None
) -> rr.Dataset:
    """Open one checkpoint's episodes, oldest first. Its files are inflated into the cache.

    Args:
        source: The folder.
        checkpoint: Its number; by default the highest.
        raw_rows: Instead give so many rows from the end of the files, as one episode, with
            their padding and any stale rows.
    """
    numbers = _checkpoints(source)
    if not numbers:
        raise rr.DataError(f"expected {LAYOUT}", source)
    number = numbers[-1] if checkpoint is None else whole_number("checkpoint", checkpoint)
    if number not in numbers:
        raise unknown_name("checkpoint", number, map(str, numbers))
    last = None if raw_rows is None else whole_number("raw_rows", raw_rows, 1)
    stored, meta = _columns(source, number, last), {"checkpoint": number}
    if last is not None:
        return rr.Dataset(stored, meta=meta)
    added = _add_count(source / f"add_count_ckpt.{number}.gz")
    capacity = len(stored["terminal"])
    wrapped = added is not None and added > capacity > 0
    if added is not None and wrapped:
        cursor = added % capacity
        written = [cursor, 0], [capacity - cursor, cursor]
    else:
        written = [0], [capacity if added is None else min(added, capacity)]
    ring = {name: Spans(column, *written) for name, column in stored.items()}
    starts, lengths, metas = _episodes(ring, wrapped)
    columns = {name: Spans(column, starts, lengths) for name, column in ring.items()}
    return rr.Dataset(columns, lengths, episode_meta=metas, meta=meta)


def _columns(source: rr.Source, number: int, last: int | None) -> dict[str, GzippedNpyColumn]:
    columns: dict[str, GzippedNpyColumn] = {}
    faults = rr.FaultList()
    for name in FIELDS:
        with faults.catch(field=name):
            file, is_frame = source / f"$store$_{name}_ckpt.{number}.gz", name == "observation"
            column = GzippedNpyColumn(file, "image" if is_frame else "array", last=last)
            rows, spec = next(iter(columns.values()), column).stored_rows, column.spec
            fits = len(spec.shape) == 2 and spec.dtype == np.uint8 if is_frame else not spec.shape
            if not fits or column.stored_rows != rows:
                expected = "uint8 (N, H, W)" if is_frame else f"({rows},)"
                found = f"{spec.dtype} {(column.stored_rows, *spec.shape)}"
                raise rr.DataError(f"expected {expected}, found {found}", file)
            columns[name] = column
    faults.raise_if_any()
    return columns


def _add_count(file: rr.Source) -> int | None:
    """How many rows were ever added, if that was saved."""
    if not file.exists():
        return None
    try:
        count = map_npy(gunzipped(file))
    except rr.DataError as error:
        raise rr.DataError(error.faults[0].message, file) from error
    if count.size != 1 or count.dtype.kind not in "iu" or count.item() < 0:
        raise rr.DataError(f"expected one count, found {count.dtype} {count.shape}", file)
    return int(count.item())


def _episodes(
    ring: Mapping[str, rr.Column], wrapped: bool
) -> tuple[list[int], list[int], list[dict[str, Any]]]:
    """The first row, length and metadata of each episode among rows that are oldest first."""
    rows = len(ring["terminal"])
    terminal = ring["terminal"].read(np.arange(rows))
    bounds = np.unique([0, *(np.flatnonzero(terminal) + 1), rows])
    heads = np.minimum(bounds[:-1, None] + np.arange(PADDING), rows - 1)
    blank, faults = np.ones(heads.shape, bool), rr.FaultList()
    for name, column in ring.items():
        with faults.catch(field=name):
            values = column.read(heads.reshape(-1))
            blank &= ~values.any(axis=tuple(range(1, values.ndim))).reshape(heads.shape)
    faults.raise_if_any()
    starts, lengths, metas = [], [], []
    for (start, stop), padding in zip(
        pairwise(bounds.tolist()), blank.cumprod(1).sum(1).tolist(), strict=True
    ):
        if stop > start + padding:
            starts.append(start + padding)
            lengths.append(stop - start - padding)
            lost_start = wrapped and start == 0 and padding == 0
            metas.append({"unfinished": not terminal[stop - 1], "start_overwritten": lost_start})
    return starts, lengths, metas
