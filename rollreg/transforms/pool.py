"""Pooling tokens."""

from dataclasses import dataclass

import numpy as np

from rollreg import kernels
from rollreg.errors import UsageError
from rollreg.kernels.pooling import METHODS
from rollreg.roles.vocabulary import ACTIONS, PICTURES, Meaning
from rollreg.spec import Array, Rows, Spec
from rollreg.support.names import unknown_name
from rollreg.transforms.base import Transform


@dataclass(frozen=True)
class Pool(Transform):
    """Reduce each step's tokens, shaped (tokens, width), to one float32 vector (width,).

    Args:
        method: "mean", "first", "last" or "max", over the real tokens. A step that has none gives
            zeros.
        mask: The name of a field (tokens,) that is true for the real tokens. By default all are.
    """

    method: str = "mean"
    mask: str | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise unknown_name("pooling method", self.method, METHODS)

    @property
    def reads(self) -> tuple[str, ...]:
        """Return the name of the mask's field, if there is one."""
        return () if self.mask is None else (self.mask,)

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        if not step.shape or step.kind == "text":
            raise UsageError(f"Pool needs numbers shaped (tokens, ...), not {step}")
        return Spec(step.shape[1:], np.float32)

    def meaning(self, before: Meaning) -> Meaning:
        """Return what the result means: a pooled picture is a state, and the names stay."""
        if before.role in ACTIONS:
            return before._replace(role="action")
        return before._replace(role="state") if before.role in PICTURES else before

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Compute `out[put[i]]` from `data[take[i]]`, and from row i of the mask if it has one."""
        if len(others) < len(self.reads):
            raise UsageError(f"pass the mask {self.mask!r} after the tokens")
        kernels.pool(data, self.method, *others, take=take, out=out, put=put)
