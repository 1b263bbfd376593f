"""Finding the episodes that a dataset has already, by their values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum

import numpy as np

from rollreg.codecs.images import image_format
from rollreg.conversion.originals import RENUMBERED, Originals
from rollreg.conversion.verifying import same_bits
from rollreg.dataset.dataset import Dataset
from rollreg.errors import FaultList
from rollreg.spec import Array, Spec
from rollreg.steps.episodes import Episode
from rollreg.support.digest import digest

_SMALL_STEP = 4096  # Bytes. Reading one such step of every episode costs little.
_TOLERANCE = 0.05  # Of a lossy field's range.
_BLOCK = 8  # Pixels along each side. A codec keeps the mean of such a block, even of noise.


class Likeness(IntEnum):
    """How an episode compares with a stored one. `ALIKE` may be the same, stored with loss."""

    OTHER = 0
    ALIKE = 1
    SAME = 2


def compare_with_stored(
    new: Dataset,
    existing: Dataset,
    names: Mapping[str, str],
    lossy: Collection[str],
    originals: Originals,
) -> list[Likeness]:
    """Return for each new episode whether an existing one has its values and task.

    Counters, clocks and text that the writer rewrites are not compared.

    Args:
        new: The episodes, as they would read back.
        existing: The dataset that they are for.
        names: The name in `existing` of each of their fields.
        lossy: The fields that would be stored with loss.
        originals: Knows the episodes that were stored with loss.
    """
    rewritten = {
        name
        for name in lossy
        if name in new and (new.roles.get(name) in RENUMBERED or new.specs[name].kind == "text")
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
    found = [Likeness.OTHER] * len(new.episodes)
    for position, episode in enumerate(new.episodes if candidates else ()):
        with FaultList().catch():  # A damaged episode is for the writing to report.
            for key in _keys(new.subset([position]), list(small)) if len(episode) else ():
                pairs = {
                    other: _Pair(episode, existing.episodes[other], names, lossy)
                    for other in candidates.get(key, ())
                }
                if matching := {at: p for at, p in pairs.items() if p.agrees_where_exact()}:
                    found[position] = _verdict(matching, originals, position)
    return found


def _verdict(pairs: Mapping[int, _Pair], originals: Originals, position: int) -> Likeness:
    """Judge a new episode that differs from the stored ones in `pairs` only where they had loss."""
    is_listed = originals.lists(position)
    if is_listed and not originals.unlisted:
        return Likeness.SAME
    closest = Likeness.OTHER
    for stored, pair in pairs.items():
        if (likeness := pair.likeness_where_lossy()) is Likeness.SAME:
            return likeness
        if not originals.has_digest(stored):  # With one, it would have been listed.
            closest = max(closest, likeness)
    if not is_listed:
        return closest
    # It was written once, but may have been deleted since, unless the dataset has only grown.
    has_grown = originals.unlisted > 0 and closest is Likeness.ALIKE
    return Likeness.SAME if has_grown else Likeness.ALIKE


def _is_small(spec: Spec) -> bool:
    return spec.kind == "array" and not spec.varies and spec.nbytes <= _SMALL_STEP


def _keys(data: Dataset, fields: list[str]) -> list[str]:
    """Return a hash of each episode's length and middle step, which is seldom a rest pose."""
    table, columns = data.view.table, data.view.columns
    middles = [columns[name].read(table.starts + table.lengths // 2) for name in fields]
    return [digest(*steps) for steps in zip(table.lengths.tolist(), *middles, strict=True)]


class _Pair:
    """A new episode and a stored one of the same length. See `compare_with_stored`."""

    def __init__(
        self, new: Episode, old: Episode, names: Mapping[str, str], lossy: Collection[str]
    ) -> None:
        self._new, self._old, self._names = new, old, names
        fields = sorted(names, key=lambda name: new.column(name).spec.nbytes)
        self._lossy = [n for n in fields if n in lossy or _may_have_lost(old, names[n], new, n)]
        self._exact = [name for name in fields if name not in self._lossy]

    def agrees_where_exact(self) -> bool:
        """Return whether they have the same task, and equal fields but for the lossy ones."""
        if self._new.instruction and self._new.instruction != self._old.instruction:
            return False
        return all(a.shape == b.shape and same_bits(a, b) for a, b, _ in self._runs(self._exact))

    def likeness_where_lossy(self) -> Likeness:
        """Compare the fields that may have been stored with loss."""
        likeness = Likeness.SAME
        for ours, theirs, spec in self._runs(self._lossy):
            if ours.shape == theirs.shape and same_bits(ours, theirs):
                continue
            if ours.shape != theirs.shape or not _is_close(ours, theirs, spec):
                return Likeness.OTHER
            likeness = Likeness.ALIKE
        return likeness

    def _runs(self, fields: Sequence[str]) -> Iterator[tuple[Array, Array, Spec]]:
        for name in fields:
            start, stored = 0, self._names[name]
            for chunk in self._new.chunks([name]):
                stop = start + len(chunk[name])
                theirs = self._old.read([stored], start, stop)[stored]
                yield chunk[name], theirs, self._new.column(name).spec
                start = stop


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
