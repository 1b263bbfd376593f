"""Running a user's numpy function as a transform."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rollreg import kernels
from rollreg.errors import UsageError, WrongTypeError
from rollreg.spec import Array, Rows, Spec, as_steps
from rollreg.support.portable import Portable
from rollreg.support.values import whole_number
from rollreg.transforms.base import Transform
from rollreg.transforms.probing import USE_DERIVE, fault_of, made_up_steps
from rollreg.transforms.staged import keys_among

_BYTES_PER_CALL = 32 << 20
# A model needs far more memory for a frame than the frame's own bytes, however small it is.
_FRAMES_PER_CALL, _BYTES_OF_A_SMALL_FRAME = 256, 1 << 10


@dataclass(frozen=True)
class Apply(Transform):
    """Run a numpy function that maps (steps, ...) to (steps, ...), each step on its own.

    The steps of a call are any that a batch needs, from any episodes. So `Dataset.map` tries the
    function on a few made-up steps, and raises `UsageError` if the result for one step depends on
    the others or on its place among them, as with `np.diff`. Use `Dataset.derive` for those.

    A random function takes a parameter `rng`, and gets a `numpy.random.Generator` that follows from
    the loader's seed. It is called on one step at a time, and the steps of a sample get equal
    generators. A function that is random in any other way raises `UsageError`.

    Args:
        function: Takes an array of steps, which it may change, and returns an array of as many.
            It is also called on zeros, to learn the shape and dtype of its result. It may be a
            lambda, also for worker processes.
        batch_size: The most steps that one call gets. By default that is 32 MiB of them, and at
            most 256 frames.

    Example:
        >>> steps = rr.from_episodes([{"x": [1, 2, 3]}])
        >>> steps.map({"x": rr.transforms.Apply(np.square)})[:]["x"].tolist()
        [1, 4, 9]
    """

    function: Callable[..., Array]
    batch_size: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise WrongTypeError(f"Apply needs a function, not {type(self.function).__name__}")
        if self.batch_size is not None:
            vars(self).update(batch_size=whole_number("batch_size", self.batch_size, 1))

    @cached_property
    def key_count(self) -> int:
        """Return 1 if the function has a parameter `rng`, and otherwise 0."""
        try:
            return int("rng" in inspect.signature(self.function).parameters)
        except ValueError:  # A compiled function need not have a signature.
            return 0

    def spec(self, step: Spec) -> Spec:
        """Describe the result for such a step, or raise `UsageError` if it does not fit."""
        if step.varies:
            raise UsageError(f"Apply needs steps of one shape, not {step}: subclass Transform")
        if (shape_and_dtype := (step.shape, step.dtype)) not in self._is_probed:
            self._is_probed[shape_and_dtype] = step.kind != "text" and self._probe(
                made_up_steps(step, 0), made_up_steps(step, 2)
            )
        blank = np.full((1, *step.fixed_shape), "" if step.kind == "text" else 0, step.dtype)
        with np.errstate(all="ignore"):
            result = self._run(blank, 0)
        if result.shape[1:] == step.shape and step.kind == "image":
            return Spec(step.shape, result.dtype, "image", step.channels_first)
        return Spec.infer(result.shape[1:], result.dtype)

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        """Compute `out[put[i]]` from `data[take[i]]`."""
        if len(take) and self._is_probed.get((data.shape[1:], data.dtype)) is False:
            # The function takes text or refused made-up values, so the first real ones test it.
            self._probe(data[take[:4]], data[take[::-1][:4]])
            self._is_probed[data.shape[1:], data.dtype] = True
        keys = keys_among(others, len(take), self.key_count)
        declared, size = Spec(out.shape[1:], out.dtype), self._steps_per_call(data, out)
        for start in range(0, len(take), size):
            rows = take[start : start + size]
            steps = data[rows] if size == 1 else kernels.gather(data, rows)
            result = self._run(steps, None if keys is None else int(keys[start, 0]))
            if (found := Spec(result.shape[1:], result.dtype)) != declared:
                raise UsageError(f"{self.function!r} gave {declared} for zeros, but now {found}")
            out[put[start : start + size]] = result

    def __call__(self, steps: ArrayLike, *others: ArrayLike) -> Array:
        """Run the function on an array. It gets all the steps at once, so it may look across."""
        return as_steps(self._run(np.array(steps), None))

    def __getstate__(self) -> dict[str, Any]:
        return {"function": Portable(self.function), "batch_size": self.batch_size}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, function=state["function"].function)

    @cached_property
    def _is_probed(self) -> dict[tuple[tuple[int | None, ...], np.dtype[Any]], bool]:
        """For each shape and dtype that was met, whether the function could be tried on it."""
        return {}

    def _steps_per_call(self, data: Array, out: Array) -> int:
        if self.key_count:  # Only then do a step's draws not depend on the rest of its block.
            return 1
        if self.batch_size:
            return self.batch_size
        steps = max(1, _BYTES_PER_CALL // max(data[:1].nbytes, out[:1].nbytes, 1))
        is_frame = data.ndim > 2 and data[:1].nbytes >= _BYTES_OF_A_SMALL_FRAME
        return min(steps, _FRAMES_PER_CALL) if is_frame else steps

    def _run(self, steps: Array, seed: int | None) -> Array:
        options = {"rng": np.random.default_rng(seed)} if self.key_count else {}
        result = np.asarray(self.function(steps, **options))
        if result.shape[:1] != steps.shape[:1]:
            raise UsageError(
                f"{self.function!r} turned {len(steps)} steps into {result.shape}, but Apply needs "
                f"a result for each step. {USE_DERIVE}"
            )
        return result

    def _probe(self, steps: Array, neighbours: Array) -> bool:
        """Refuse the function if these steps show a fault. Return whether it took them at all."""

        def run(steps: Array) -> Array:
            return np.array(self._run(steps.copy(), 0))

        steps, neighbours = steps[: self.batch_size], neighbours[: self.batch_size]
        try:
            with np.errstate(all="ignore"):
                fault = fault_of(run, steps, neighbours, by_place=not self.key_count)
        except Exception:  # It may refuse made-up values. A real read reports its errors.
            return False
        if fault:
            raise UsageError(f"{self.function!r} {fault}")
        return True
