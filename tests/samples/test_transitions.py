"""Transitions equal those of a plain loop, for every way in which formats end their episodes."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Normalize
from tests.dataset.model import stacked
from tests.helpers import sample


def recorded(number, length, is_terminal, layout):
    """An episode of `length` rows in a layout, and its transitions (s, a, r, next s, terminal)."""
    states = (100.0 * number + 1 + np.arange(length + 1))[:, None].repeat(2, 1).astype("f4")
    actions, rewards = np.arange(length) + 7 * number, np.arange(length) / 2 + number
    flags = (np.arange(length) == length - 1) & is_terminal
    rows = {"obs": states[:-1], "action": actions, "reward": rewards}
    steps = [(states[t], actions[t], rewards[t], states[t + 1], flags[t]) for t in range(length)]
    if layout == "stored next":
        return rows | {"next_obs": states[1:], "terminations": flags}, steps
    if layout == "final state":
        steps = steps[:-1]
        steps[-1:] = [(*last[:4], is_terminal) for last in steps[-1:]]
        return rows | {"is_terminal": flags}, steps
    own_next = [(*last[:3], last[0], True) for last in steps[-1:] if is_terminal]
    return rows | {"done": flags.astype("f4")[:, None]}, steps[:-1] + own_next


def plain_transitions(steps, n, discount, stack):
    def frames(history):
        padded = [np.zeros(2, "f4")] * stack + history if stack else None
        return np.stack(padded[-stack:]) if stack else history[-1]

    for t in range(len(steps)):
        span = steps[t : t + n]
        *_, last_next, terminal = span[-1]
        seen = [step[0] for step in steps[: t + len(span)]]
        is_own = (last_next == seen[-1]).all()
        yield {
            "observation": frames(seen[: t + 1]),
            "action": span[0][1],
            "reward": np.float32(sum(discount**k * step[2] for k, step in enumerate(span))),
            "next_observation": frames(seen if is_own else [*seen, last_next]),
            "terminal": np.bool_(terminal),
            "discount": np.float32(0 if terminal else discount ** len(span)),
        }


@pytest.mark.slow
@settings(max_examples=120)
@given(
    ends=st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1, max_size=4),
    layout=st.sampled_from(["stored next", "final state", "flags alone"]),
    n=st.integers(1, 4),
    discount=st.sampled_from([0, 0.5, 1]),
    stack=st.sampled_from([None, 1, 3]),
)
def test_transitions_equal_a_plain_loop(ends, layout, n, discount, stack):
    pairs = [recorded(i, *end, layout) for i, end in enumerate(ends)]
    data = rr.from_episodes([rows for rows, _ in pairs]).subset(slice(None, None, -1))
    view = pickle.loads(pickle.dumps(rr.transitions(data, n=n, discount=discount, stack=stack)))
    wanted = [t for _, steps in pairs[::-1] for t in plain_transitions(steps, n, discount, stack)]
    assert len(view) == len(wanted)
    if wanted:
        assert list(view.specs) == list(wanted[0])
        assert_same(view[::-1], stacked(wanted[::-1]))


@pytest.mark.parametrize(
    "format", ["d4rl", "minari", "robomimic", "dqn-replay", "rlds", "pong", "maniskill", "flat-npz"]
)
def test_the_fields_of_a_built_in_format_are_found(format, tmp_path):
    source = sample(format, tmp_path)
    data = rr.open(source, **dict(zip(["split"], rr.splits(source), strict=False)))
    view = rr.transitions(data)
    observations = [name for name in view.specs if name.startswith("observation")]
    assert observations
    assert len(data) - len(data.episodes) <= len(view) <= len(data)
    pair = view[:2]
    for name in observations:
        assert_same(pair[f"next_{name}"][0], pair[name][1])


def test_real_d4rl_keeps_its_terminals(real_data):
    for file in sorted((real_data / "d4rl").rglob("*.hdf5")):
        data = rr.open(file, max_episode_steps=1000)
        assert rr.transitions(data)[:]["terminal"].sum() == np.count_nonzero(data[:]["terminals"])


def test_several_observations_keep_their_names():
    rows = {"obs/a": [1, 2], "obs/b/c": [3, 4], "next_obs/a": [2, 9], "u": [0, 0], "x": [5, 6]}
    data = rr.from_episodes([rows])
    batch = rr.transitions(data, action="u", terminal=False)[:]
    assert {name: values.tolist() for name, values in batch.items() if "obs" in name} == {
        "observation/a": [1],
        "observation/b/c": [3],
        "next_observation/a": [2],
        "next_observation/b/c": [4],
    }
    assert "reward" not in batch
    chosen = rr.transitions(data, observation=["obs/a", "x"], action="u", terminal=False)
    assert list(chosen.specs)[:2] == ["observation/a", "observation/x"]


def test_an_episodes_metadata_may_say_that_it_ended_in_a_terminal():
    rows = {"obs": [1, 2], "next_obs": [2, 3], "acts": [0, 0]}
    data = rr.from_episodes([rows | {"terminal": True}, rows | {"terminal": False}])
    assert rr.transitions(data)[:]["terminal"].tolist() == [False, True, False, False]


def test_a_transform_of_stacked_observations_leaves_their_zeros():
    data = rr.from_episodes([{"obs": [1, 2], "next_obs": [2, 3], "action": [0, 0], "done": [0, 1]}])
    view = rr.transitions(data, stack=3).map({"next_observation": Normalize(-10, 1)})
    assert view[:]["next_observation"].tolist() == [[0, 11, 12], [11, 12, 13]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "pass terminal=, or terminal=False"),
        ({"terminal": "ended"}, "unknown field 'ended'"),
        ({"terminal": "obs"}, "one number for each step.*'obs'"),
        ({"terminal": False, "observation": "ob"}, "unknown field 'ob'"),
        ({"terminal": False, "n": 0}, "n must"),
        ({"terminal": False, "discount": 1.5}, "discount must"),
        ({"terminal": False, "stack": 0}, "stack must"),
    ],
)
def test_a_mistake_is_explained(options, cause):
    with pytest.raises(rr.UsageError, match=cause):
        rr.transitions(rr.from_episodes([{"obs": np.ones((3, 2)), "action": [1, 2, 3]}]), **options)
