"""Running a user's numpy function as a transform."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg import kernels
from rollreg.errors import RollregWarning, UsageError, WrongTypeError
from rollreg.spec import Array, Rows, Spec, is_float
from rollreg.support.portable import Portable
from rollreg.transforms.base import Transform

_USE_DERIVE = "For a function of a whole episode, use Dataset.derive"
_REPEATS = 16  # A random function gives two results this often in turn once in 2**32 times.


@dataclass(frozen=True)
class Apply(Transform):
    """Run a numpy function that maps (steps, ...) to (steps, ...), each step on its own.

    The steps of a call are any that a batch needs, from any episodes. So `Dataset.map` tries the
    function on a few made-up steps, and raises `UsageError` if the result for one step depends on
    the others, as with `np.diff` or `np.cumsum`. Use `Dataset.derive` for those.

    Args:
        function: Takes an array of steps, which it may change, and returns an array of as many.
            It is also called on zeros, to learn the shape and dtype of its result. It may be
            random, and it may be a lambda, also for worker processes.

    Example:
        >>> steps = rr.from_episodes([{"x": [1, 2, 3]}])
        >>> steps.map({"x": rr.transforms.Apply(np.square)})[:]["x"].tolist()
        [1, 4, 9]
    """

    function: Callable[[Array], Array]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise WrongTypeError(f"Apply needs a function, not {type(self.function).__name__}")

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        if step.varies:
            raise UsageError(f"Apply needs steps of one shape, not {step}: subclass Transform")
        if step not in self._probed:
            self._require_each_step_alone(step)
            self._probed[step] = step.kind != "text" and self._varies_by_chance(step)
        return self._spec_from_zeros(step)

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Compute `out[put[i]]` from `data[take[i]]`."""
        result = self._run(kernels.gather(data, take))
        found, declared = Spec(result.shape[1:], result.dtype), Spec(out.shape[1:], out.dtype)
        if found != declared:
            raise UsageError(f"{self.function!r} gave {declared} for zeros, but now {found}")
        out[put] = result

    def __call__(self, steps: ArrayLike, *others: ArrayLike) -> Array:
        """Run the function on an array. It gets all the steps at once, so it may look across."""
        data = np.asarray(steps)
        return self._into_new_array(data, self._spec_from_zeros(Spec(data.shape[1:], data.dtype)))

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_probed"}
        return state | {"function": Portable(self.function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, function=state["function"].function)

    @cached_property
    def _probed(self) -> dict[Spec, bool]:
        """The kinds of step on which the function keeps steps apart, and whether it is random."""
        return {}

    @property
    def _is_random(self) -> bool:
        return any(self._probed.values())

    def _varies_by_chance(self, step: Spec) -> bool:
        steps = _made_up_steps(step, 1)[:2]
        with suppress(Exception), np.errstate(all="ignore"):  # It may refuse made-up values.
            first = np.array(self._run(steps.copy()))
            return not all(_close(first, self._run(steps.copy())) for _ in range(_REPEATS // 2))
        return False

    def _spec_from_zeros(self, step: Spec) -> Spec:
        blank = np.full((1, *step.fixed_shape), "" if step.kind == "text" else 0, step.dtype)
        with np.errstate(all="ignore"):
            result = self._run(blank)
        if result.shape[1:] == step.shape and step.kind == "image":
            return Spec(step.shape, result.dtype, "image", step.channels_first)
        return Spec.infer(result.shape[1:], result.dtype)

    def _run(self, steps: Array) -> Array:
        result = np.asarray(self.function(steps))
        if result.shape[:1] != steps.shape[:1]:
            raise UsageError(
                f"{self.function!r} turned {len(steps)} steps into {result.shape}, but Apply needs "
                f"a result for each step. {_USE_DERIVE}"
            )
        return result

    def _require_each_step_alone(self, step: Spec) -> None:
        """Run the function on one step among lower ones, among higher ones, and alone."""
        if step.kind == "text":
            return
        low, middle, high = (_made_up_steps(step, level) for level in range(3))
        low[1] = high[1] = middle[1]
        if _always_differ(lambda: self._run(low.copy())[1], lambda: self._run(high.copy())[1]):
            raise UsageError(
                f"{self.function!r} looks across steps, so its values would depend on the batch. "
                f"{_USE_DERIVE}"
            )
        # Noise from a generator that is seeded anew in each call does this too, so only warn.
        if _always_differ(lambda: self._run(low.copy())[1], lambda: self._run(low[1:2].copy())[0]):
            message = f"{self.function!r} depends on a step's place in the batch. {_USE_DERIVE}"
            warnings.warn(message, RollregWarning, stacklevel=2)


def _made_up_steps(step: Spec, level: int) -> Array:
    """Return four steps of values from `level` to `level + 1`, which are small enough to index."""
    values = np.random.default_rng(level).random((4, *step.fixed_shape), np.float32) + level
    if step.dtype.kind == "b":
        return values >= 2
    return (values.round() if step.dtype.kind in "iu" else values).astype(step.dtype)


def _always_differ(first: Callable[[], Array], second: Callable[[], Array]) -> bool:
    """Return whether two computations each repeat their own result, and those are not the same.

    One that is random shows nothing, and neither does one that refuses made-up values.
    """
    with suppress(Exception), np.errstate(all="ignore"):
        one, other = np.array(first()), np.array(second())
        return not _close(one, other) and all(
            _close(other, second()) and _close(one, first()) for _ in range(_REPEATS)
        )
    return False


def _close(one: Array, other: ArrayLike) -> bool:
    """Return whether two results are equal, but for the rounding that a batch's size can cause."""
    other = np.asarray(other)
    if one.shape != other.shape or not (is_float(one.dtype) or one.dtype.kind == "c"):
        return np.array_equal(one, other)
    tolerance = 1e-2 if one.dtype.itemsize == 2 else 1e-4
    wide = np.complex128 if one.dtype.kind == "c" else np.float64
    one, other = one.astype(wide), other.astype(wide)
    size = abs(one).max(initial=0, where=np.isfinite(one))
    return np.allclose(one, other, rtol=0, atol=tolerance * size, equal_nan=True)
