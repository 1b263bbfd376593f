"""`rollreg.gym.Record`, for single and vector environments."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rollreg as rr
from rollreg.gym import Record
from rollreg.recording import environments


class Counting(gym.Env):
    """Observes its episode's number and the step's, in one array for the whole episode."""

    observation_space = spaces.Dict(
        clock=spaces.Box(0, 1e6, (2,)), pair=spaces.Tuple([spaces.Discrete(9), spaces.Discrete(2)])
    )
    action_space = spaces.Box(-1e6, 1e6, (1,))

    def __init__(self, length=3):
        self.length, self.clock = length, np.array([100 * length, 0], "f4")

    def observe(self):
        return {"clock": self.clock, "pair": (int(self.clock[1]), 1)}

    def reset(self, *, seed=None, options=None):
        self.clock = np.array([self.clock[0] + 1, 0], "f4")
        return self.observe(), {"echo": -1.0}

    def step(self, action):
        self.clock[1] += 1
        ended = bool(self.clock[1] == self.length)
        info = {"echo": float(action[0])} | ({"success": True} if ended else {})
        return (
            self.observe(),
            self.clock[1],
            ended and self.length > 2,
            ended and self.length <= 2,
            info,
        )


def assert_true_transitions(folder):
    """Check each step, and return the lengths of the finished and of the unfinished episodes."""
    lengths = [], []
    for episode in rr.open(folder).episodes:
        steps, is_unfinished = episode.read(), episode.meta.get("unfinished", False)
        number, count = steps["observation/clock"][0, 0], len(episode)
        assert steps["observation/clock"].tolist() == [[number, t] for t in range(count)]
        assert steps["next_observation/clock"].tolist() == [[number, t + 1] for t in range(count)]
        assert steps["reward"].tolist() == steps["next_observation/pair/0"].tolist()
        assert steps["action"][:, 0].tolist() == steps["info/echo"].tolist()
        ends = steps["terminated" if number > 300 else "truncated"].tolist()
        assert ends == [False] * (count - 1) + [not is_unfinished]
        assert episode.meta.get("success", False) != is_unfinished
        lengths[is_unfinished].append(count)
    return tuple(map(sorted, lengths))


KEYS = {"info": ["echo"], "episode_info": ["success"]}


def test_one_environment(tmp_path):
    with Record(Counting(), tmp_path, fps=5, **KEYS) as env:
        for count in (3, 1, 0, 3, 2):
            env.reset()
            for t in range(count):
                env.step(np.array([t + 0.5], "f8" if t else "f4"))
    assert assert_true_transitions(tmp_path) == ([3, 3], [1, 2])
    assert rr.open(tmp_path).roles.one("timeout") == "truncated"
    assert len(rr.transitions(rr.open(tmp_path))) == 9


def test_an_environment_that_resets_itself(tmp_path):
    with Record(gym.wrappers.Autoreset(Counting()), tmp_path, **KEYS) as env:
        env.reset()
        for t in range(7):
            env.step([t])
    assert assert_true_transitions(tmp_path) == ([3, 3], [])


@pytest.mark.parametrize("held_bytes", [1000, 1 << 20])
@pytest.mark.parametrize(
    ("mode", "lengths"),
    [
        ("NextStep", ([1] * 4 + [2] * 2 + [3] * 2, [1])),
        ("SameStep", ([1] * 7 + [2] * 3 + [3] * 2, [1, 1])),
        ("Disabled", ([1] * 7 + [2] * 3 + [3] * 2, [1, 1])),
    ],
)
def test_a_vector_environment_in_each_mode(tmp_path, monkeypatch, mode, lengths, held_bytes):
    monkeypatch.setattr(environments, "_HELD_BYTES", held_bytes)
    makers = [lambda length=length: Counting(length) for length in (1, 2, 3)]
    env = Record(gym.vector.SyncVectorEnv(makers, False, autoreset_mode=mode), tmp_path, **KEYS)
    assert isinstance(env, gym.vector.VectorWrapper)
    env.reset()
    for t in range(7):
        _, _, terminated, truncated, _ = env.step(np.arange(3, dtype="f4")[:, None] + 10 * t)
        if mode == "Disabled":
            env.reset(options={"reset_mask": terminated | truncated})
    env.close()
    assert assert_true_transitions(tmp_path) == lengths


def test_info_whose_dtype_changes_when_an_environment_resets(tmp_path):
    env = Record(gym.make_vec("FrozenLake-v1", 2, max_episode_steps=3), tmp_path, info=["prob"])
    env.reset(seed=0)
    for _ in range(12):
        env.step(np.array([1, 2]))
    env.close()
    assert rr.open(tmp_path).specs["info/prob"].dtype == "f8"


def test_a_step_that_cannot_be_recorded_leaves_no_gap(tmp_path):
    with Record(Counting(5), tmp_path, **KEYS) as env:
        env.reset()
        env.step([0.0])
        with pytest.raises(rr.UsageError, match=r"'action' is float64 \(2,\)"):
            env.step([1.0, 1.0])
        with pytest.raises(rr.UsageError, match=r"call reset\(\)"):
            env.step([2.0])
    assert assert_true_transitions(tmp_path) == ([], [1])


def test_a_space_without_a_fixed_shape_is_refused(tmp_path):
    env = Counting()
    env.action_space = spaces.Dict(path=spaces.Sequence(spaces.Discrete(2)))
    with pytest.raises(rr.UsageError, match="no fixed shape"):
        Record(env, tmp_path)


@pytest.mark.parametrize("later", [0.1, 2**24 + 1])
@pytest.mark.parametrize("count", [0, 2])
def test_a_later_action_is_rounded_only_if_asked(tmp_path, later, count):
    def record(folder, **options):
        env = gym.vector.SyncVectorEnv([Counting] * count) if count else Counting()
        with closing(Record(env, tmp_path / folder, **options)) as env:
            env.reset()
            for action in (np.float32(0.5), np.float64(np.nan), later):
                env.step(np.full(env.action_space.shape, action))
        return rr.open(tmp_path / folder).episodes[0]["action"][2, 0].item()

    with pytest.raises(rr.UsageError, match=r"'action' .* would be rounded .* dtypes="):
        record("refused")
    assert [len(e) for e in rr.open(tmp_path / "refused").episodes] == [2] * max(count, 1)
    assert record("wide", dtypes={"action": "float64"}) == later
    assert record("narrow", dtypes={"action": "float32"}) == np.float32(later).item()
    with pytest.raises(rr.UsageError, match="'actoin'"):
        record("misspelt", dtypes={"actoin": "float64"})


def test_a_last_observation_is_not_rounded_either(tmp_path):
    with Record(Counting(), tmp_path, **KEYS) as env:
        env.reset()
        env.step([0.0]), env.step([0.0])
        env.unwrapped.clock = env.unwrapped.clock + np.array([0.1, 0])
        with pytest.raises(rr.UsageError, match=r"'observation/clock' .* would be rounded"):
            env.step([0.0])
    assert assert_true_transitions(tmp_path) == ([], [2])
