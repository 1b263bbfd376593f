"""Every release has to open the recording in `recording_v1`. Never rewrite those files."""

import shutil
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.testing import assert_same

STORED = Path(__file__).parent / "recording_v1"


def observation(t):
    """Flat grey frames, which JPEG holds exactly, and joints."""
    return {"image": np.full((8, 8, 3), 20 * t, "u1"), "joints": np.array([t, -t], "f4")}


def record(recorder, times):
    for t in times:
        recorder.add({"observation": observation(t), "action": [t / 2], "task": f"wipe {t}"})


def test_it_opens_whole():
    """It has a JPEG and a raw session. The second was killed while it committed an episode."""
    data = rr.open(STORED)
    assert [len(episode) for episode in data.episodes] == [3, 1, 2]
    assert repr([dict(episode.meta) for episode in data.episodes]) == repr(
        [{"success": True}, {"seeds": (1, 2)}, {}]
    )
    for row, t in enumerate([0, 1, 2, 4, 6, 7]):
        step = data[row]
        for prefix, time in (("", t), ("next_", t + 1)):
            found = {name: step[f"{prefix}observation/{name}"] for name in ("image", "joints")}
            assert_same(found, observation(time))
        assert (step["action"].tolist(), step["task"]) == ([t / 2], f"wipe {t}")
    assert (data.meta["fps"], data.meta["names"]["observation/joints"]) == (15, ["pan", "tilt"])
    assert (data.roles["action"], data.alignment) == ("action:delta", "action")
    assert rr.check(STORED, deep=True) == []


def test_it_can_be_recorded_onto(tmp_path):
    with rr.Recorder(shutil.copytree(STORED, tmp_path / "runs"), fps=15) as recorder:
        record(recorder, [9])
        recorder.end_episode({"observation": observation(10)})
    assert rr.open(tmp_path / "runs")[:]["next_observation/joints"][-2:, 0].tolist() == [8, 10]
