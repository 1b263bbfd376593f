"""The rate of a dataset that is written, and its column `timestamp`."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
from numpy.typing import DTypeLike

import rollreg as rr
from rollreg_lerobot.batching import holds_everywhere
from rollreg_lerobot.info import TIMESTAMP, frame_rate

TOLERANCE = 1e-4  # The seconds by which LeRobot lets a frame miss the time that it asked for.
_LONGEST_EPISODE = 24 * 3600  # Seconds. Later times are a wall clock's.


def timestamps(steps: rr.Array, fps: float, dtype: DTypeLike = np.float32) -> rr.Array:
    """Return what LeRobot expects in the column `timestamp` at these steps of an episode."""
    return (steps / fps).astype(dtype)


def one_rate(data: rr.Dataset, given: float | None) -> float:
    """Return the rate to write a dataset with.

    Raises:
        UsageError: Nothing says the rate, or the episodes and `given` do not agree on it.
    """
    # After `concat`, each episode has the rate of its part if those differ.
    stated = [data.meta.get("fps")]
    if stated == [None]:
        stated = [episode.meta.get("fps") for episode in data.episodes]
    rates = sorted({frame_rate(rate) for rate in stated if isinstance(rate, Real)})
    if rates and not math.isclose(rates[0], rates[-1], rel_tol=1e-6):
        raise rr.UsageError(
            f"LeRobot has one rate, but the episodes have {' and '.join(f'{r:g}' for r in rates)} "
            f"fps: use resample({rates[0]:g}), or --resample {rates[0]:g} on the command line"
        )
    if given is None and (not rates or None in stated):
        raise rr.UsageError(
            "LeRobot needs a frame rate, and the source has none: pass one like fps=30, or "
            "-w fps=30 on the command line"
        )
    if given and rates and not math.isclose(given, rates[0], rel_tol=1e-6):
        raise rr.UsageError(
            f"fps={given:g} would mislabel steps that were recorded at {rates[0]:g} fps. To change "
            f"their rate, use resample({given:g}) or --resample {given:g}. If the source's rate is "
            f"wrong, use with_meta(fps={given:g}) or --meta fps={given:g}"
        )
    return given or rates[0]


def has_written_times(data: rr.Dataset, fps: float) -> bool:
    """Return whether the field `timestamp` has just the values that the writer would give it."""

    def is_equal(steps: dict[str, rr.Array], numbers: rr.Rows) -> bool:
        times = steps[TIMESTAMP]
        return times.tobytes() == timestamps(numbers, fps, times.dtype).tobytes()

    return holds_everywhere(data, [TIMESTAMP], is_equal)


def counts_frames(data: rr.Dataset, rates: Sequence[float]) -> bool:
    """Return whether the field `timestamp` only counts frames at one of these rates.

    It then says nothing that a new count would lose, unlike the times of a real clock.
    """

    def is_on_a_grid(steps: dict[str, rr.Array], numbers: rr.Rows) -> bool:
        stored = steps[TIMESTAMP]
        times, slack = stored.astype(np.float64), TOLERANCE + np.spacing(stored.astype(np.float32))
        fits = [abs(times - np.rint(times * rate) / rate) <= slack for rate in rates]
        return bool((np.any(fits, axis=0) & (abs(times) < _LONGEST_EPISODE)).all())

    with np.errstate(invalid="ignore", over="ignore"):
        return holds_everywhere(data, [TIMESTAMP], is_on_a_grid)
