"""A case has sides, such as rollreg and numpy, that do the same work and are timed in alternation.

Each side is declared by a test of its own, through the `measure` fixture. Running a file with
pytest prints its ratios, and `python -m benchmarks.guard` holds them all to their floors.
"""

import json
import os
import shutil
import tempfile
import tomllib
from functools import partial
from pathlib import Path

import pytest
import torch

from benchmarks import guard
from rollreg.testing.timing import time_in_turns

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # A disk's speed varies more.
_FLOORS = tomllib.loads(guard.FLOORS.read_text())
_timings = {}  # By case and side.


def pytest_addoption(parser):
    parser.addoption("--timings", type=Path, help="write the timings to this JSON file")


def pytest_terminal_summary(terminalreporter, config):
    if report := config.getoption("timings", None):
        report.write_text(json.dumps(list(_timings.values())))
    elif _timings:
        floors = {case: _FLOORS.get(case, {}) for case, _ in _timings}
        terminalreporter.write_line(guard.table(guard.pair_up(_timings.values(), floors)))


@pytest.fixture(scope="module")
def declared_sides():
    """The function of each side that this file's tests have declared so far, by case."""
    return {}


@pytest.fixture
def measure(request, declared_sides, monkeypatch):
    """Give `measure(case, side, run, one_cpu=False)`, which declares a side and returns its result.

    Each call of `run(out)` finds the folder `out` and the data cache empty. A side is timed against
    rollreg's in whichever of their tests comes later. So `run` must still work after its own test
    has ended: a server that it needs belongs in a fixture of the module.
    """
    all_cpus, torch_threads = os.sched_getaffinity(0), torch.get_num_threads()
    out = Path(tempfile.mkdtemp(dir=_IN_MEMORY))
    monkeypatch.setenv("ROLLREG_CACHE", str(out / "cache"))

    def empty_out():
        shutil.rmtree(out)
        out.mkdir()

    def compare(case, side):
        own, other = (partial(declared_sides[case][name], out) for name in (guard.OWN_SIDE, side))
        floor = _FLOORS.get(case, {}).get(side, guard.SHOWN)
        median = time_in_turns(own, other, 0 if floor == guard.SHOWN else floor, empty_out)
        times = {"seconds": median.other, "own_seconds": median.own}
        _timings[case, side] = _timings[case, side]._replace(**times)

    def measure(case, side, run, *, one_cpu=False):
        if one_cpu:
            os.sched_setaffinity(0, {max(all_cpus)})
            torch.set_num_threads(1)
        sides = declared_sides.setdefault(case, {})
        sides[side], _timings[case, side] = run, guard.Timing(case, side, request.node.nodeid)
        empty_out()
        result = run(out)  # Untimed, so that compiling and importing do not count.
        if guard.OWN_SIDE in sides:
            for name in sides:
                if name != guard.OWN_SIDE and _timings[case, name].seconds is None:
                    compare(case, name)
        return result

    yield measure
    os.sched_setaffinity(0, all_cpus)
    torch.set_num_threads(torch_threads)
    shutil.rmtree(out)
