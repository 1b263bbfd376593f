import pickle

import numpy as np
import pytest

from tests.conversion.cases import TARGETS, Target, each_target
from tests.helpers import python_holding_no_spare_memory

pytestmark = pytest.mark.slow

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
    """16 and 160 episodes of 1.2 MB each."""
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
    for name, count in [("few", 16), ("many", 160)]:
        (root / name).mkdir()
        for number in range(count):
            (root / name / f"{number}.npz").hardlink_to(root / "episode.npz")
    return root


@each_target
def test_ten_times_the_episodes_take_no_more_memory(target, sources, place):
    peaks = python_holding_no_spare_memory(_PEAKS, pickle.dumps(target).hex(), sources, place)
    few, many = map(int, peaks.split())
    # Holding even one of the four parts would take 42 MB more.
    assert many - few < 12_000


_LONG_PEAKS = """
import pickle, sys
import numpy as np, rollreg as rr
from benchmarks.memory import peak_during
from rollreg.codecs import long_examples
from rollreg.conversion import verifying
from rollreg.steps import episodes
from rollreg.columns import base

# These bounds are tens of megabytes, which only a much longer episode would reach.
episodes._CHUNK_BYTES = base._HASHED_AT_ONCE = verifying._HELD_WHOLE = 1 << 20
long_examples._KEPT_IN_MEMORY = 1 << 20
pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
step = {"rgb_static": pixels, "rgb_gripper": pixels[:8, :8], "instruction": np.array("lift")}
step |= {"action": np.zeros(7), "robot_obs": np.zeros(15)}
for name, target in pickle.loads(bytes.fromhex(sys.argv[1])).items():
    print(name, end="")
    for steps in (600, 4000):
        episode = {key: np.broadcast_to(v, (steps, *v.shape)) for key, v in step.items()}
        data = rr.from_episodes([episode]).select(*(target.fields or step))
        dest, options = f"{sys.argv[2]}/{name}{steps}/{target.name}", target.options
        peak = peak_during(lambda: rr.convert(data, dest, target.format, verify=True, **options))
        print("", peak, end="")
    print()
"""


def test_a_long_episode_is_never_held_whole(place):
    targets = TARGETS | {"deflated": Target("npz", options={"compress": True})}
    peaks = python_holding_no_spare_memory(_LONG_PEAKS, pickle.dumps(targets).hex(), place)
    rows = peaks.splitlines()
    growth = {name: int(long) - int(short) for name, short, long in map(str.split, rows)}
    assert growth.keys() == targets.keys()
    # Holding the frames would take 42 MB more.
    assert {name: size for name, size in growth.items() if size > 20e6} == {}
