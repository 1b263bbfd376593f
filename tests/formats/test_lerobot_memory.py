"""Writing LeRobot takes no more memory for more episodes, or for longer ones."""

import pytest

from tests.helpers import python


@pytest.mark.slow
def test_ten_times_the_episodes_take_no_more_memory(tmp_path):
    """The larger source has 200 MB of values, which are written, read and written again."""
    code = """
import re, sys, numpy as np, rollreg as rr
count, folder = int(sys.argv[1]), sys.argv[2]
def load(n):
    depth = np.full((50, 100, 100), n, "f8")
    return {"depth": depth, "action": depth[:, 0, :7]}
data = rr.from_episodes(range(count), load=load, lengths=[50] * count, kinds={"depth": "image"})
rr.convert(data, folder + "/first", "lerobot", fps=10, workers=1)
rr.convert(rr.open(folder + "/first"), folder + "/second", "lerobot", version="v2.1", workers=1)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    few, many = (int(python(code, count, tmp_path / str(count))) for count in (5, 50))
    assert many - few < 60_000  # kB


@pytest.mark.slow
def test_a_long_episode_takes_no_more_memory_than_a_short_one(tmp_path):
    """The longer one has a million steps, and 256 MB of values."""
    code = """
import os, re, sys, numpy as np, rollreg as rr
from rollreg.columns import Block
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # Threads' peaks coincide by chance.
class Counting(rr.Column):
    spec = rr.Spec((32,), "f8")
    def __len__(self):
        return int(sys.argv[1])
    def files(self, rows):
        return [rr.locate(sys.executable)]
    def blocks(self, rows):
        yield Block(np.arange(8.0)[:, None].repeat(32, 1), rows % 8, np.arange(len(rows)))
rr.convert(rr.Dataset({"state": Counting()}), sys.argv[2], "lerobot", fps=50, workers=1)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    short, long = (int(python(code, steps, tmp_path / str(steps))) for steps in (300_000, 10**6))
    assert long - short < 60_000  # kB
