import pickle

import numpy as np
import pytest

from tests.conversion.cases import each_target
from tests.helpers import ROOT, python

_PEAKS = """
import pathlib, pickle, sys
target, root = pickle.loads(bytes.fromhex(sys.argv[1])), pathlib.Path(sys.argv[2])
for name in ("few", "many"):
    target.convert(root / name, pathlib.Path(sys.argv[3], name), workers=0)
    status = pathlib.Path("/proc/self/status").read_text()
    print(status.partition("VmHWM:")[2].split()[0])
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """8 and 80 episodes of 1.2 MB each."""
    root = tmp_path_factory.mktemp("sources")
    pixels = np.random.default_rng(0).integers(256, size=(6, 256, 256, 3), dtype=np.uint8)
    vectors = np.zeros((6, 7))
    np.savez(
        root / "episode",
        action=vectors,
        robot_obs=vectors,
        rgb_static=pixels,
        rgb_gripper=pixels[:, :8, :8],
        instruction=["lift"] * 6,
    )
    for name, count in [("few", 8), ("many", 80)]:
        (root / name).mkdir()
        for number in range(count):
            (root / name / f"{number}.npz").hardlink_to(root / "episode.npz")
    return root


@each_target
def test_ten_times_the_episodes_take_no_more_memory(target, sources, place):
    peaks = python(_PEAKS, pickle.dumps(target).hex(), sources, place, cwd=ROOT)
    few, many = map(int, peaks.split())
    # Holding even one of the four parts would take 21 MB more.
    assert many - few < 12_000
