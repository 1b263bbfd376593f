"""`--trim-idle` cuts what does nothing at an episode's ends, and loses no motion, reward or end."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.inspection.statistics.idleness import trim_idle
from rollreg.steps import episodes as episodes_module
from tests.helpers import cli

STATE = [5.0, 5, 5, 6, 6, 7, 7, 7]


def kept(steps, **options):
    data = rr.from_episodes([{"n": np.arange(len(steps["state"])), **steps}], **options)
    return trim_idle(data)[:]["n"].tolist()


@pytest.mark.parametrize("chunk", [3, 100])
def test_only_the_ends_are_cut(chunk, monkeypatch):
    monkeypatch.setattr(episodes_module, "_MAX_CHUNK_STEPS", chunk)
    assert kept({"state": STATE}) == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("alignment", "action", "expected"),
    [
        ("action", [0, 0, 1, 0, 1, 0, 0, 0], [2, 3, 4]),
        ("final-state", [0, 0, 1, 0, 1, 0, 0, 0], [2, 3, 4, 5]),
        ("arrival", [0, 0, 0, 1, 0, 1, 0, 0], [2, 3, 4, 5]),
    ],
)
def test_every_transition_that_moves_is_kept(alignment, action, expected):
    assert kept({"state": STATE, "action": action}, alignment=alignment) == expected


def test_a_target_of_zero_is_no_rest():
    steps = {"state": [3.0, 2, 1, 0], "action": [0.0] * 4}
    assert kept(steps, roles={"action": "action:target"}) == [0, 1, 2, 3]


def test_an_episode_that_never_moves_stays_whole():
    assert kept({"state": [1.0] * 3}) == [0, 1, 2]


def test_the_command_keeps_the_return_and_the_end(tmp_path):
    last = np.arange(8) == 7
    data = rr.from_episodes([{"state": STATE, "reward": 2.0 * last, "terminal": last}])
    rr.convert(data, tmp_path / "whole", "packed")
    result = cli("convert", tmp_path / "whole", tmp_path / "cut", "--to=packed", "--trim-idle")
    assert "4 of 8 steps" in result.stderr
    assert {name: values.tolist() for name, values in rr.open(tmp_path / "cut")[:].items()} == {
        "state": [5, 6, 6, 7],
        "reward": [0, 0, 0, 2],
        "terminal": [False, False, False, True],
    }


def test_names_of_dimensions_stay():
    names = {"state": ["elbow"], "reward": ["score"]}
    column = np.array(STATE)[:, None]
    data = rr.from_episodes([{"state": column, "reward": column}], meta={"names": names})
    assert trim_idle(data).meta["names"] == names


def test_without_a_state_or_an_action_it_asks_for_one():
    with pytest.raises(rr.UsageError, match="--role"):
        trim_idle(rr.from_episodes([{"x": STATE}]))
