"""Pooling tokens."""

from dataclasses import dataclass

import numpy as np

from rollreg import kernels
from rollreg.errors import UsageError
from rollreg.kernels.pooling import METHODS
from rollreg.spec import Array, Rows, Spec
from rollreg.support.names import unknown_name
from rollreg.transforms.base import Transform


@dataclass(frozen=True)
class Pool(Transform):
    """Reduce a step's (tokens, width) to float32 (width,).

    Attributes:
        method: "mean", "first", "last" or "max", over the real tokens. With none, it gives zeros.
        mask: The name of a field (tokens,) that is true for the real ones.
    """

    method: str = "mean"
    mask: str | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise unknown_name("pooling method", self.method, METHODS)

    @property
    def reads(self) -> tuple[str, ...]:
        return () if self.mask is None else (self.mask,)

    def spec(self, step: Spec) -> Spec:
        if not step.shape or step.kind == "text":
            raise UsageError(f"Pool needs numbers shaped (tokens, ...), not {step}")
        return Spec(step.shape[1:], np.float32)

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        if len(others) < len(self.reads):
            raise UsageError(f"pass the mask {self.mask!r} after the tokens")
        kernels.pool(data, self.method, *others, take=take, out=out, put=put)
