"""Kernels with their arguments prepared, and running several of them on a few steps at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.kernels.arguments import read_only, route
from rollreg.spec import Array, Rows
from rollreg.support.randomness import Keys

# The size of the buffer between two stages. It fits the CPU's cache, and is enough work that
# threads do not contend for the GIL between kernels.
_BYTES_BETWEEN_STAGES = 1 << 20
_NO_KEYS = read_only(np.empty(0, np.uint64))


class Stage(NamedTuple):
    """A kernel that is ready for steps of one shape, so that a call costs about a microsecond.

    Attributes:
        run: `run(data, take, out, put, keys)` computes `out[put[i]]` from `data[take[i]]`, and
            draws from `keys[i]`. It checks nothing. `data` and `out` are (rows, values).
        reads: The dtype that `data` must have. Other dtypes are converted to it first.
        writes: The dtype of `out`.
        shape: The shape of one step of the result.
        is_random: Whether it needs keys. If not, `keys` is empty.
        scaling: The mean and the std of each channel, if all that it does is to normalise uint8
            pixels to float32 in the same layout.
        with_scaling: Returns a stage that also does such a `scaling`, if it can. Writing floats
            is memory-bound, and a fused loop hides that latency.
    """

    run: Callable[[Array, Rows, Array, Rows, Keys], None]
    reads: np.dtype[Any]
    writes: np.dtype[Any]
    shape: tuple[int, ...]
    is_random: bool = False
    scaling: Array | None = None
    with_scaling: Callable[[Array], Stage] | None = None


class StageRunner:
    """Stages that run one after another on a few steps, while those are in the CPU's cache.

    Args:
        step_shape: The shape of the steps that the first stage was prepared for.
        stages: One or more, each prepared for the result of the one before.
    """

    def __init__(self, step_shape: tuple[int, ...], stages: Sequence[Stage]) -> None:
        stages = _merged(stages)
        self._step_shape, self._stages = step_shape, stages
        self._sizes = [math.prod(stage.shape) for stage in stages]
        self._key_count = sum(stage.is_random for stage in stages)
        between = [n * s.writes.itemsize for n, s in zip(self._sizes, stages[:-1], strict=False)]
        self._steps_at_a_time = max(1, _BYTES_BETWEEN_STAGES // max([1, *between]))

    def __call__(
        self,
        data: Array,
        take: ArrayLike | None = None,
        out: Array | None = None,
        put: ArrayLike | None = None,
        keys: Keys | None = None,
    ) -> Array:
        """Compute `out[put[i]]` from `data[take[i]]`, and return `out`.

        Row i of `keys` has a key for each random stage.
        """
        first, last = self._stages[0], self._stages[-1]
        if data.shape[1:] != self._step_shape:
            raise UsageError(f"expected steps of {self._step_shape}, not {data.shape[1:]}")
        data, take, out, put = route(
            data, take, out, put, reads=first.reads, writes=last.writes, shape=last.shape
        )
        keys_of_stages = self._keys_of_stages(keys, len(take))
        if not len(take) or not self._sizes[-1]:
            return out
        source, result = data.reshape(len(data), -1), out.reshape(len(out), -1)
        if len(self._stages) == 1:
            first.run(source, take, result, put, keys_of_stages[0])
        else:
            self._run_in_chunks(source, take, result, put, keys_of_stages)
        return out

    def _keys_of_stages(self, keys: Keys | None, steps: int) -> list[Keys]:
        if not self._key_count:
            return [_NO_KEYS] * len(self._stages)
        if keys is None or keys.shape != (steps, self._key_count):
            raise UsageError(f"expected {self._key_count} keys for each of {steps} steps")
        columns = iter(read_only(np.ascontiguousarray(keys.T, np.uint64)))
        return [next(columns) if stage.is_random else _NO_KEYS for stage in self._stages]

    def _run_in_chunks(
        self, data: Array, take: Rows, out: Array, put: Rows, keys: Sequence[Keys]
    ) -> None:
        size = min(self._steps_at_a_time, len(take))
        buffers = [
            np.empty((size, values), stage.writes)
            for values, stage in zip(self._sizes, self._stages[:-1], strict=False)
        ]
        in_order = np.arange(size)
        for start in range(0, len(take), size):
            chunk = slice(start, start + size)
            source, rows = data, take[chunk]
            buffer_rows = in_order[: len(rows)]
            for stage, target, own_keys in zip(self._stages, [*buffers, out], keys, strict=True):
                if source.dtype != stage.reads:
                    source = source[: len(rows)].astype(stage.reads)
                places = put[chunk] if target is out else buffer_rows
                stage.run(source, rows, target, places, own_keys[chunk])
                source, rows = target, buffer_rows


def _merged(stages: Sequence[Stage]) -> list[Stage]:
    """Return the stages, with each `scaling` taken over by the stage before it where possible."""
    merged = [stages[0]]
    for stage in stages[1:]:
        if stage.scaling is not None and (with_scaling := merged[-1].with_scaling):
            merged[-1] = with_scaling(stage.scaling)
        else:
            merged.append(stage)
    return merged


def through_float32(stage: Stage, dtype: np.dtype[Any]) -> Stage:
    """Return a stage that writes `dtype`, given one that writes float32. Integers are rounded."""
    if stage.writes == dtype:
        return stage

    def run(data: Array, take: Rows, out: Array, put: Rows, keys: Keys) -> None:
        result = np.empty((len(take), out.shape[1]), np.float32)
        stage.run(data, take, result, np.arange(len(take)), keys)
        out[put] = np.rint(result) if dtype.kind in "iu" else result

    return stage._replace(run=run, writes=dtype)
