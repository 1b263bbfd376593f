"""A case has sides, such as rollreg and numpy, that do the same work.

Each side is a pytest-benchmark test in its case's group, through the `measure` fixture. The
machine's speed drifts, so another side's test takes turns with rollreg's function, and saves those
times in its `extra_info`. `python -m benchmarks.guard` makes ratios of them.
"""

import os
import shutil
import tempfile
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch

from benchmarks.guard import CALLS_PER_TURN, OWN_SIDE, OWN_TURNS, SIDE
from rollreg.testing.timing import take_turn

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # A disk's speed varies more.
_OWN_ROUNDS = 3  # For rollreg's own test, whose times are shown and saved but make no ratio.


@pytest.fixture(scope="module")
def own_sides():
    """rollreg's function for each case of this file whose test has run."""
    return {}


@pytest.fixture
def measure(benchmark, pytestconfig, own_sides, monkeypatch):
    """Give `measure(case, side, run, one_cpu=False)`, which times a side and returns its result.

    Each call of `run(out)` finds the folder `out` and the data cache empty. rollreg's side has to
    come first, and its `run` is called again in the other sides' tests: a server that it needs
    belongs in a fixture of the module.
    """
    all_cpus, torch_threads = os.sched_getaffinity(0), torch.get_num_threads()
    out = Path(tempfile.mkdtemp(dir=_IN_MEMORY))
    monkeypatch.setenv("ROLLREG_CACHE", str(out / "cache"))
    monkeypatch.setenv("ROLLREG_DECODED_CACHE", "0")  # Only the cases about that cache turn it on.

    def empty_out():
        shutil.rmtree(out)
        out.mkdir()

    def time_in_turns(run, own):
        """Take turns for `--benchmark-max-time`, and at least `--benchmark-min-rounds` of them."""
        calls, own_turns, call_numbers = take_turn(run, empty_out), [], count()
        seconds = sum(calls) + sum(take_turn(own, empty_out))
        affordable = int(float(pytestconfig.getoption("benchmark_max_time")) / seconds)
        turns = max(affordable, pytestconfig.getoption("benchmark_min_rounds"))

        def before_call():
            if next(call_numbers) % len(calls) == 0:
                own_turns.append(min(take_turn(own, empty_out)))
            empty_out()

        benchmark.pedantic(run, setup=before_call, rounds=turns * len(calls))
        benchmark.extra_info.update({CALLS_PER_TURN: len(calls), OWN_TURNS: own_turns})

    def measure(case, side, run, *, one_cpu=False):
        if one_cpu:
            os.sched_setaffinity(0, {max(all_cpus)})
            torch.set_num_threads(1)
        benchmark.group, benchmark.extra_info[SIDE] = case, side
        result = run(out)  # Untimed, so that compiling and importing do not count.
        if side != OWN_SIDE and case in own_sides and benchmark.enabled:
            time_in_turns(partial(run, out), partial(own_sides[case], out))
        else:
            benchmark.pedantic(partial(run, out), setup=empty_out, rounds=_OWN_ROUNDS)
        if side == OWN_SIDE:
            own_sides[case] = run
        return result

    yield measure
    os.sched_setaffinity(0, all_cpus)
    torch.set_num_threads(torch_threads)
    shutil.rmtree(out)
