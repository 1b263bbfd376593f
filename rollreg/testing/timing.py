"""Timing two functions against each other, on a machine whose speed comes and goes.

In each round, each function has a short turn, and its best call counts. A slow spell of the machine
mostly falls on both turns of a round, so the ratio is taken within rounds, and the median decides.
"""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

# A quick function is called several times in its turn, since the other side has just pushed its
# data out of the CPU's cache. Turns are counted in calls, not by the clock, so that one is not used
# up in waiting for a busy CPU.
_TURN_SECONDS, _LEAST_CALLS, _MOST_CALLS = 0.03, 3, 100
# A call that takes this long is a whole turn. A shorter one may only have waited for fresh memory.
_LONG_ENOUGH_ALONE = 0.5
# Short turns are at the mercy of short spells, so they get many rounds. Long ones need only two.
_LEAST_ROUNDS, _ROUNDS_IF_QUICK, _QUICK_SECONDS = 2, 15, 0.4
# A ratio that is still in doubt after this many rounds, and this long, is taken as it is.
_PATIENCE_ROUNDS, _PATIENCE_SECONDS = 7, 12.0


class Round(NamedTuple):
    """The best time, in seconds, that each of two functions reached in neighbouring turns."""

    own: float
    other: float

    @property
    def ratio(self) -> float:
        """How many times as fast our function was."""
        return self.other / self.own


def median_round(rounds: Sequence[Round]) -> Round:
    """Return the round with the median ratio, or of two such the one with the lower."""
    return sorted(rounds, key=lambda each: each.ratio)[(len(rounds) - 1) // 2]


def take_turn(
    function: Callable[[], object], prepare: Callable[[], object] = lambda: None
) -> list[float]:
    """Call a function for one turn, and return the time of each call. `prepare` is not timed."""
    times: list[float] = []
    while True:
        prepare()
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
        calls, best = len(times), min(times)
        is_enough = calls >= _LEAST_CALLS and calls * best >= _TURN_SECONDS
        if is_enough or calls == _MOST_CALLS or best > _LONG_ENOUGH_ALONE:
            return times


def _time_in_turns(own: Callable[[], object], other: Callable[[], object], floor: float) -> Round:
    """Time two functions in alternation, and return the round with the median ratio.

    It stops once three quarters of the rounds clear `floor`, by a margin that shrinks as they grow
    in number. So a noisy or a narrow case gets more rounds.
    """
    rounds: list[Round] = []
    start = perf_counter()
    while True:
        rounds.append(Round(min(take_turn(own)), min(take_turn(other))))
        count = len(rounds)
        is_long = count * min(map(sum, rounds)) >= _QUICK_SECONDS
        if count < (_LEAST_ROUNDS if is_long else _ROUNDS_IF_QUICK):
            continue
        lower_quartile = sorted(each.ratio for each in rounds)[(count - 1) // 4]
        is_clear = lower_quartile >= floor * (1 + 1 / count)
        if is_clear or (count >= _PATIENCE_ROUNDS and perf_counter() - start >= _PATIENCE_SECONDS):
            return median_round(rounds)


def assert_faster(
    kernel: Callable[..., Any], twin: Callable[..., Any], *args: Any, ratio: float, **kwargs: Any
) -> float:
    """Assert that a kernel is at least `ratio` times as fast as its numpy twin.

    Each function is called once untimed, so that compiling does not count. Then they take turns,
    and the median of the rounds' ratios counts. That takes about a second when the kernel is well
    clear of `ratio`, and twelve seconds when it is too slow or the noise leaves a doubt.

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
    median = _time_in_turns(own, other, ratio)
    if median.ratio < ratio:
        raise AssertionError(
            f"the kernel is {median.ratio:.2f} times as fast as its twin, and should be "
            f"{ratio:g}: {median.own * 1e3:.3g} ms against {median.other * 1e3:.3g} ms"
        )
    return median.ratio
