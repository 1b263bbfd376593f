"""The kernel behind `rollreg.kernels.discounted_returns`."""

from rollreg.kernels.compiler import kernel
from rollreg.spec import Array


@kernel
def discounted_returns(rewards: Array, out: Array, discount: float) -> None:
    """Sum each column of (steps, values) backwards, from the last step."""
    for j in range(rewards.shape[1]):
        total = 0.0
        for t in range(len(rewards) - 1, -1, -1):
            total = rewards[t, j] + discount * total
            out[t, j] = total
