"""NaN is a fault, unless it only says that a sensor has no value."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.steps import episodes as episodes_module
from tests.helpers import cli

NAN = np.nan


def stored(tmp_path, episodes):
    rr.convert(rr.from_episodes(episodes), tmp_path / "store", "packed")
    return tmp_path / "store"


def marked(source):
    rows = rr.episode_stats(rr.open(source))
    return [row["id"] for row in rows if any("not finite" in mark for mark in row["marks"])]


def test_a_sensor_that_is_nan_throughout_is_mentioned_once(tmp_path):
    source = stored(
        tmp_path, [{"effort": np.full((4, 2), NAN), "x": np.arange(4) + n} for n in range(3)]
    )
    for look in (lambda: rr.check(source, deep=True), lambda: marked(source)):
        with pytest.warns(rr.RollregWarning, match="'effort' is NaN throughout") as warned:
            assert look() == []
        assert len(warned) == 1
    assert cli("check", source, "--deep").output.count("effort") == 1


@pytest.mark.parametrize("chunk", [1, 100])
@pytest.mark.filterwarnings(r"ignore:'effort' is NaN throughout in \[1\]")
def test_a_missing_dimension_hides_no_other_nan(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(episodes_module, "_MAX_CHUNK_STEPS", chunk)
    efforts = [[1, 2, 3], [1, 2, NAN], [NAN, 2, 3], [NAN] * 3]
    source = stored(tmp_path, [{"effort": np.column_stack([e, [NAN] * 3])} for e in efforts])
    faults = rr.check(source, deep=True)
    assert [fault.episode for fault in faults] == marked(source) == ["1", "2", "3"]
    assert faults[0].message == "NaN or infinity in 1 steps, first in step 2"


@pytest.mark.parametrize(
    "episodes", [[{"action": [NAN] * 2}], [{"x": [NAN] * 2}, {"x": [1.0] * 2}]]
)
def test_an_action_or_a_single_episode_has_no_such_excuse(tmp_path, episodes):
    source = stored(tmp_path, episodes)
    assert [fault.episode for fault in rr.check(source, deep=True)] == marked(source) == ["0"]


@pytest.mark.parametrize("flag", ["grip/data_present", "grip_present"])
def test_values_that_are_not_present_may_be_nan(tmp_path, flag):
    episodes = [{"grip/data": [NAN, 1, last], flag: [False, True, True]} for last in (2, NAN)]
    source = stored(tmp_path, episodes)
    assert [fault.episode for fault in rr.check(source, deep=True)] == marked(source) == ["1"]
