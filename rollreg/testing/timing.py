"""Timing two functions against each other, on a machine whose speed comes and goes.

Noise only ever adds time, so each side is judged by its best call. The sides take turns, so that a
slow spell of the machine falls on both.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

# A quick function is called several times in its turn, since the other side has just pushed its
# data out of the CPU's cache.
_TURN_SECONDS = 0.05
_LEAST_ROUNDS, _LEAST_SECONDS = 2, 0.6
# A ratio that is still in doubt after this many rounds, and this long, is taken as it is.
_PATIENCE_ROUNDS, _PATIENCE_SECONDS = 6, 10.0


@dataclass
class Comparison:
    """The best time, in seconds, that each of two functions reached in each round."""

    own: list[float] = field(default_factory=list)
    other: list[float] = field(default_factory=list)

    @property
    def ratio(self) -> float:
        """Return how many times as fast our best call was as the other side's best call."""
        return min(self.other) / min(self.own)

    @property
    def noise(self) -> float:
        """Return the factor by which the ratio may be off. It falls towards 1 with more rounds.

        A best time is the more trustworthy the closer another round came to it. But on a busy
        machine, two rounds out of a few can both be slow by chance.
        """
        (own, own_next), (other, other_next) = sorted(self.own)[:2], sorted(self.other)[:2]
        return own_next / own * other_next / other * (1 + 1 / len(self.own))


def time_in_turns(
    own: Callable[[], object],
    other: Callable[[], object],
    floor: float,
    prepare: Callable[[], object] = lambda: None,
) -> Comparison:
    """Time two functions in alternation, until their ratio clears `floor` by more than its noise.

    A ratio that does not clear it is timed for long enough to outlast a slow spell. `prepare` runs
    before each call, and is not timed. Both functions should have been called once already.
    """
    comparison, start = Comparison(), perf_counter()
    while True:
        comparison.own.append(_best_of_turn(own, prepare))
        comparison.other.append(_best_of_turn(other, prepare))
        rounds, seconds = len(comparison.own), perf_counter() - start
        if rounds < _LEAST_ROUNDS or seconds < _LEAST_SECONDS:
            continue
        out_of_patience = rounds >= _PATIENCE_ROUNDS and seconds >= _PATIENCE_SECONDS
        if out_of_patience or comparison.ratio / comparison.noise >= floor:
            return comparison


def _best_of_turn(function: Callable[[], object], prepare: Callable[[], object]) -> float:
    times: list[float] = []
    end = perf_counter() + _TURN_SECONDS
    while not times or perf_counter() < end:
        prepare()
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return min(times)


def assert_faster(
    kernel: Callable[..., Any], twin: Callable[..., Any], *args: Any, ratio: float, **kwargs: Any
) -> float:
    """Assert that a kernel is at least `ratio` times as fast as its numpy twin.

    Each function is called once untimed, so that compiling does not count. Then they are timed in
    alternation, and their best times are compared. That takes under a second when the kernel is
    well clear of `ratio`, and about ten seconds when it is too slow or the noise leaves a doubt.

    Args:
        kernel: The function to hold to its speed.
        twin: The plain function that does the same work.
        *args: Passed to both, in every call. Choose a size that takes a millisecond or more.
        ratio: The lowest accepted value of the twin's time divided by the kernel's. About 60% of
            what you measure leaves room for other machines.
        **kwargs: Passed to both.

    Returns:
        The ratio that was measured.

    Raises:
        AssertionError: If the kernel is too slow. The message gives both times.
    """
    own, other = partial(kernel, *args, **kwargs), partial(twin, *args, **kwargs)
    own()
    other()
    comparison = time_in_turns(own, other, ratio)
    if comparison.ratio < ratio:
        raise AssertionError(
            f"the kernel is {comparison.ratio:.2f} times as fast as its twin, and should be "
            f"{ratio:g}: {min(comparison.own) * 1e3:.3g} ms against "
            f"{min(comparison.other) * 1e3:.3g} ms, at best of {len(comparison.own)} rounds"
        )
    return comparison.ratio
