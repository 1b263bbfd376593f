"""A case has sides, such as rollreg and numpy, that do the same work and are timed in one run."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # A disk's speed varies more.


@pytest.fixture
def measure(benchmark, monkeypatch):
    """Time `run(out)`, each round with an empty output folder and an empty data cache."""
    all_cpus, torch_threads = os.sched_getaffinity(0), torch.get_num_threads()
    out = Path(tempfile.mkdtemp(dir=_IN_MEMORY))
    monkeypatch.setenv("ROLLREG_CACHE", str(out / "cache"))

    def emptied():
        shutil.rmtree(out)
        out.mkdir()
        return (out,), {}

    def measure(case, side, run, *, rounds, one_cpu=False):
        if one_cpu:
            os.sched_setaffinity(0, {max(all_cpus)})
            torch.set_num_threads(1)
        benchmark.group, benchmark.extra_info["side"] = case, side
        return benchmark.pedantic(run, setup=emptied, rounds=rounds)

    yield measure
    os.sched_setaffinity(0, all_cpus)
    torch.set_num_threads(torch_threads)
    shutil.rmtree(out)
