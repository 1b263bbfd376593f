"""Finding the episodes that a dataset has already, by their values."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from rollreg.codecs.images import image_format
from rollreg.conversion.verifying import same_bits
from rollreg.dataset.dataset import Dataset
from rollreg.errors import FaultList
from rollreg.spec import Array, Spec
from rollreg.steps.episodes import Episode
from rollreg.support.digest import digest

_SMALL_STEP = 4096  # Bytes. Reading one such step of every episode costs little.
_RENUMBERED = ("counter", "time")
_TOLERANCE = 0.05  # Of a lossy field's range.
_BLOCK = 8  # Pixels along each side. A codec keeps the mean of such a block, even of noise.


def already_there(
    new: Dataset, existing: Dataset, names: Mapping[str, str], lossy: Collection[str]
) -> set[int]:
    """Return the positions of the new episodes whose values and task an existing one has.

    Counters, clocks and text that the writer rewrites are not compared. Video, and other numbers
    that are stored with loss, only have to be close.

    Args:
        new: The episodes, as they would read back.
        existing: The dataset that they are for.
        names: The name in `existing` of each of their fields.
        lossy: The fields that would be stored with loss.
    """
    rewritten = {
        name
        for name in lossy
        if name in new and (new.roles.get(name) in _RENUMBERED or new.specs[name].kind == "text")
    }
    names = {name: written for name, written in names.items() if name not in rewritten}
    small = {
        name: written
        for name, written in names.items()
        if name not in lossy and _is_small(new.specs[name]) and _is_small(existing.specs[written])
    }
    lengths = set(new.view.table.lengths.tolist())
    rivals = np.flatnonzero(np.isin(existing.view.table.lengths, list(lengths - {0})))
    candidates: dict[str, list[int]] = {}
    for position, key in zip(
        rivals.tolist(), _keys(existing.subset(rivals), [*small.values()]), strict=True
    ):
        candidates.setdefault(key, []).append(position)
    found = set()
    for position, episode in enumerate(new.episodes if candidates else ()):
        with FaultList().catch():  # A damaged episode is for the writing to report.
            for key in _keys(new.subset([position]), list(small)) if len(episode) else ():
                others = (existing.episodes[other] for other in candidates.get(key, ()))
                if any(_is_copy(episode, other, names, lossy) for other in others):
                    found.add(position)
    return found


def _is_small(spec: Spec) -> bool:
    return spec.kind == "array" and not spec.varies and spec.nbytes <= _SMALL_STEP


def _keys(data: Dataset, fields: list[str]) -> list[str]:
    """Return a hash of each episode's length and middle step, which is seldom a rest pose."""
    table, columns = data.view.table, data.view.columns
    middles = [columns[name].read(table.starts + table.lengths // 2) for name in fields]
    return [digest(*steps) for steps in zip(table.lengths.tolist(), *middles, strict=True)]


def _is_copy(new: Episode, old: Episode, names: Mapping[str, str], lossy: Collection[str]) -> bool:
    if new.instruction and new.instruction != old.instruction:
        return False
    for name in sorted(names, key=lambda name: new.column(name).spec.nbytes):
        spec = new.column(name).spec
        is_exact = name not in lossy and not _may_have_lost(old, names[name], new, name)
        start = 0
        for chunk in new.chunks([name]):
            ours = chunk[name]
            theirs = old.read([names[name]], start, start + len(ours))[names[name]]
            if ours.shape != theirs.shape:
                return False
            if not same_bits(ours, theirs) and (is_exact or not _is_close(ours, theirs, spec)):
                return False
            start += len(ours)
    return True


def _may_have_lost(old: Episode, stored: str, new: Episode, field: str) -> bool:
    """Return whether an earlier run, with other options, may have stored a field with loss."""
    if old.video_frames(stored) is not None:
        return True
    files = old.encoded(stored, 0, 1)
    return bool(files and image_format(files[0]) == "jpeg" and not new.encoded(field, 0, 1))


def _is_close(a: Array, b: Array, spec: Spec) -> bool:
    scale = 255 if a.dtype == np.uint8 else float(np.nanmax(abs(a), initial=0))
    for first, second in zip(a, b, strict=True):
        error = np.nan_to_num(first.astype(np.float32) - second.astype(np.float32))
        if spec.kind == "image":
            error = _block_means(np.moveaxis(error, -3, -1) if spec.channels_first else error)
        if (abs(error) > _TOLERANCE * scale).any():
            return False
    return True


def _block_means(image: Array) -> Array:
    """Return the mean of each block of an image (H, W, ...), over its pixels and channels."""
    height, width = (max(size // _BLOCK, 1) for size in image.shape[:2])
    whole = image[: height * _BLOCK, : width * _BLOCK]
    blocks = whole.reshape(height, len(whole) // height, width, -1)
    return np.asarray(blocks.mean((1, 3)))
