"""Trying a user's function, to see that a step's result depends on nothing but that step."""

import pickle
import random
import time
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rollreg.spec import Array, Spec, is_float

Run: TypeAlias = Callable[[Array], Array]

USE_DERIVE = "For a function of a whole episode, use Dataset.derive"
_RANDOM = (
    "is random, so its draws would repeat across workers and be lost on resuming. Give it a "
    "parameter `rng`, and draw only from that generator"
)
_ACROSS_STEPS = f"looks across steps, so its values would depend on the batch. {USE_DERIVE}"
_BY_PLACE = (
    f"depends on a step's place in the batch. {USE_DERIVE}. For noise, give it a parameter `rng`"
)
# A function that is seldom random needs many repeats to show it, which only a quick one gets.
_FEWEST_REPEATS, _MOST_REPEATS, _SECONDS_OF_REPEATS = 4, 200, 0.05
# How far results may differ, as a share of their size. Another batch size may make a model round
# differently, even in bfloat16.
_IN_A_REPEAT, _IN_ANOTHER_PLACE, _IN_ANOTHER_BATCH_SIZE = 1e-6, 1e-4, 3e-2


def made_up_steps(step: Spec, level: int) -> Array:
    """Return four steps of values from `level` to `level + 1`, which are small enough to index."""
    values = np.random.default_rng(level).random((4, *step.fixed_shape), np.float32) + level
    if step.dtype.kind == "b":
        return values >= 2
    return (values.round() if step.dtype.kind in "iu" else values).astype(step.dtype)


def fault_of(run: Run, steps: Array, neighbours: Array, *, by_place: bool) -> str | None:
    """Return what is wrong with a function, as the end of a sentence, or None.

    Args:
        run: The function, which leaves its argument as it is.
        steps: One or more steps to try it on.
        neighbours: As many other steps, among which the second of `steps` is tried too.
        by_place: Whether to check that a step's place in the block does not matter.
    """
    first = run(steps)
    if _is_random(run, steps, first):
        return _RANDOM
    if len(steps) < 2:
        return None
    among_others = neighbours.copy()
    among_others[1] = steps[1]
    if not _close(first[1], run(among_others)[1], _IN_ANOTHER_PLACE):
        return _ACROSS_STEPS
    if by_place and not (
        _close(first[1], run(np.roll(steps, -1, 0))[0], _IN_ANOTHER_PLACE)
        and _close(first[1], run(steps[1:2])[0], _IN_ANOTHER_BATCH_SIZE)
    ):
        return _BY_PLACE
    return None


def _is_random(run: Run, steps: Array, first: Array) -> bool:
    """Return whether repeats give other results, or each of them draws from a global generator."""
    states, deadline = {_global_state()}, time.monotonic() + _SECONDS_OF_REPEATS
    for repeat in range(_MOST_REPEATS):
        if not _close(first, run(steps), _IN_A_REPEAT):
            return True
        if repeat < _FEWEST_REPEATS:
            states.add(_global_state())
        elif time.monotonic() > deadline:
            break
    return len(states) > _FEWEST_REPEATS


def _global_state() -> bytes:
    return pickle.dumps([np.random.get_state(), random.getstate()])  # noqa: NPY002


def _close(one: Array, other: Array, tolerance: float) -> bool:
    """Return whether two results are equal, but for rounding."""
    one, other = np.asarray(one), np.asarray(other)
    if np.array_equal(one, other):
        return True
    if one.shape != other.shape or not (is_float(one.dtype) or one.dtype.kind == "c"):
        return False
    tolerance = max(tolerance, 1e-2) if one.dtype.itemsize == 2 else tolerance
    wide = np.complex128 if one.dtype.kind == "c" else np.float64
    one, other = one.astype(wide), other.astype(wide)
    size = abs(one).max(initial=0, where=np.isfinite(one))
    return np.allclose(one, other, rtol=0, atol=tolerance * size, equal_nan=True)
