"""Which steps make up each sample."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from rollreg.errors import UsageError
from rollreg.spec import Rows, Spec
from rollreg.storage.base import Column
from rollreg.storage.sinks import Block
from rollreg.support.names import unknown_name
from rollreg.support.values import whole_number

Pad: TypeAlias = Literal["drop", "edge", "zero"]
Offsets: TypeAlias = Iterable[int] | tuple[str, Iterable[int]]

_PADS = ("drop", "edge", "zero")
_MAX_OFFSET = 1 << 40


class Field(NamedTuple):
    """A column, and the steps of it that a sample holds: those at `offsets`, or else just one.

    `lineage` names the stored fields that it is made of, whatever it is called now. A conversion
    needs it, since two columns of one class and one file look alike from outside.
    """

    column: Column
    offsets: Rows | None = None
    pad: Pad = "drop"
    lineage: object = None

    @property
    def spec(self) -> Spec:
        """Of one sample."""
        step = self.column.spec
        if self.offsets is None:
            return step
        return Spec((len(self.offsets), *step.shape), step.dtype, step.kind, step.channels_first)


class Anchors(NamedTuple):
    """The steps of an episode that have a sample: every `stride`-th, within the margins."""

    before: int = 0
    after: int = 0
    stride: int = 1

    def counts(self, lengths: Rows) -> Rows:
        """How many each episode has."""
        return np.maximum(0, -(-(lengths - self.before - self.after) // self.stride))


class _Present(Column):
    """True for every step. Padded with zeros, it marks the real steps of a window."""

    spec = Spec((), bool)

    def __init__(self, rows: int) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return self._rows

    def blocks(self, rows: Rows) -> Iterator[Block]:
        yield Block(np.ones(len(rows), bool), np.arange(len(rows)), np.arange(len(rows)))


def windowed(
    fields: Mapping[str, Field], requests: Mapping[str, Offsets], stride: int, pad: Pad
) -> tuple[dict[str, Field], Anchors]:
    """The fields and anchors of `Dataset.windows`."""
    if pad not in _PADS:
        raise unknown_name("pad", pad, _PADS)
    result, masks, lowest, highest = dict(fields), {}, 0, 0
    for name, request in requests.items():
        stored, offsets = _parse(name, request)
        if stored not in fields:
            raise unknown_name("field", stored, fields)
        if stored != name and name in fields:
            raise UsageError(f"cannot window {stored!r} as {name!r}: that field exists")
        column = fields[stored].column
        result[name] = Field(column, offsets, pad)
        lowest, highest = min(lowest, int(offsets.min())), max(highest, int(offsets.max()))
        if pad != "drop":
            masks[f"{name}_valid"] = Field(_Present(len(column)), offsets, "zero")
    if clashes := sorted(masks.keys() & result.keys()):
        raise UsageError(f"padding adds the field {clashes[0]!r}, which exists: rename that first")
    margins = (-lowest, highest) if pad == "drop" else (0, 0)
    return result | masks, Anchors(*margins, whole_number("stride", stride, 1))


def _parse(name: str, request: Any) -> tuple[str, Rows]:
    aliased = (
        isinstance(request, tuple | list) and len(request) == 2 and isinstance(request[0], str)
    )
    stored, given = request if aliased else (name, request)
    offsets = np.array(list(given) if isinstance(given, Iterable) else [])
    valid = offsets.ndim == 1 and offsets.size and offsets.dtype.kind in "iu"
    if not valid or max(-int(offsets.min()), int(offsets.max())) > _MAX_OFFSET:
        raise UsageError(
            f"the offsets of {name!r} must be whole numbers, such as range(4) or [1], not {given!r}"
        )
    return stored, offsets.astype(np.int64)
