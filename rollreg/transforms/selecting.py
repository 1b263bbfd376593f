"""Picking and ordering the dimensions of a step's last axis."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rollreg.errors import UsageError
from rollreg.roles.vocabulary import Meaning
from rollreg.spec import Array, Rows, Spec
from rollreg.transforms.base import Transform
from rollreg.transforms.dimensions import Dim, positions, width_of


@dataclass(frozen=True)
class SelectDims(Transform):
    """The transform behind `Dataset.select_dims`.

    Attributes:
        dims: The dimensions of the result, by name or by number.
        fill: The value of a name that the field lacks. With None, such a name is refused.
        sources: Once it is fitted, each dimension's position in the field, or None if it is filled.
        width: Once it is fitted, the field's width.
    """

    dims: tuple[Dim, ...]
    fill: float | None = None
    sources: tuple[int | None, ...] = ()
    width: int = 0

    def __post_init__(self) -> None:
        vars(self).update(dims=tuple(self.dims), sources=tuple(self.sources))

    def fitted_to(self, step: Spec, meaning: Meaning) -> SelectDims:
        width, names = width_of(step), meaning.names
        if step.kind == "text" or not width or not self.dims:
            raise UsageError(f"cannot select the dimensions {list(self.dims)} of {step}")
        may_fill = self.fill is not None and names is not None
        sources = tuple(
            None
            if may_fill and isinstance(dim, str) and dim not in (names or ())
            else positions("select_dims", [dim], width, names)[0]
            for dim in self.dims
        )
        return replace(self, sources=sources, width=width)

    def meaning(self, before: Meaning) -> Meaning:
        if before.names is None:
            return before
        names = (
            str(dim) if source is None else before.names[source]
            for dim, source in zip(self.dims, self.sources, strict=True)
        )
        return before._replace(names=tuple(names))

    def spec(self, step: Spec) -> Spec:
        shape = (*step.shape[:-1], len(self.sources))
        return replace(step, shape=shape)

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        steps = data[take] if data.ndim > 1 else data[take, None]
        chosen = steps[..., [source or 0 for source in self.sources]]
        if self.fill is not None:
            chosen[..., [source is None for source in self.sources]] = self.fill
        out[put] = chosen

    def undo(self, values: Array, step: Spec) -> Array:
        """Put the real dimensions back in their places. Those that were dropped are NaN, or 0."""
        blank = np.nan if values.dtype.kind == "f" else 0
        restored = np.full((*values.shape[:-1], self.width), blank, values.dtype)
        for position, source in enumerate(self.sources):
            if source is not None:
                restored[..., source] = values[..., position]
        return restored if step.shape else restored[..., 0]
