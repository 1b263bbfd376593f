"""Summing the rewards that are still to come."""

import numpy as np
from numpy.typing import ArrayLike

from rollreg.errors import UsageError
from rollreg.kernels.arguments import flat, read_only, require_numbers
from rollreg.kernels.compiler import lazy_kernel
from rollreg.spec import Array


def discounted_returns(rewards: ArrayLike, discount: float) -> Array:
    """Compute each step's discounted sum of rewards, from that step to the end of the episode.

    Step t gets `rewards[t] + discount * rewards[t + 1] + discount**2 * rewards[t + 2] + ...`,
    summed in float64. Use it with `Dataset.derive`.

    Args:
        rewards: One episode's rewards, shaped (steps,) or (steps, ...).
        discount: From 0 to 1. With 1, the result is Decision Transformer's returns-to-go.

    Returns:
        An array of the same shape: float64 if the rewards are, and otherwise float32.

    Raises:
        UsageError: The rewards are not an array of numbers, or the discount is outside 0 to 1.

    Example:
        >>> rr.kernels.discounted_returns([0, 0, 1], 0.5).tolist()
        [0.25, 0.5, 1.0]
    """
    values = np.asarray(rewards)
    require_numbers(values)
    if values.ndim == 0:
        raise UsageError("expected a reward for each step of an episode, not one number")
    if not isinstance(discount, int | float | np.number) or not 0 <= discount <= 1:
        raise UsageError(f"discount must be from 0 to 1, not {discount!r}")
    source, out = np.require(values, np.float64, ["C", "A"]), np.empty(values.shape)
    _discounted_returns_loop(read_only(flat(source)), flat(out), float(discount))
    return out if values.dtype.name == "float64" else out.astype(np.float32)


@lazy_kernel
def _discounted_returns_loop(rewards: Array, out: Array, discount: float) -> None:
    """Sum each column of (steps, values) backwards, from the last step."""
    for j in range(rewards.shape[1]):
        total = 0.0
        for t in range(len(rewards) - 1, -1, -1):
            total = rewards[t, j] + discount * total
            out[t, j] = total
