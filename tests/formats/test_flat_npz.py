"""One npz file with episodes end to end, as OGBench, Stable Baselines and imitation save it."""

import numpy as np
import pytest

import rollreg as rr
from rollreg_arrays import member_column
from tests.damage import bit_flips, is_refused, npz_bytes, rewrite
from tests.helpers import flip_bit

STEPS = np.arange(7)
ACTIONS = np.stack([STEPS, -STEPS], 1).astype("f4")
OGBENCH = {"observations": STEPS * 1.0, "actions": ACTIONS, "terminals": np.isin(STEPS, [2, 6])}
BASELINES = {
    "obs": STEPS * 1.0,
    "actions": ACTIONS,
    "rewards": STEPS / 2,
    "episode_starts": np.isin(STEPS, [0, 3]),
    "episode_returns": np.array([1.5, 9]),
}
IMITATION = {
    "obs": np.array([0, 1, 2, 2.5, 3, 4, 5, 6, 6.5]),
    "acts": ACTIONS,
    "rews": STEPS / 2,
    "indices": np.array([3]),
    "terminal": np.array([True, False]),
}


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("an array was unpickled",)


def saved(path, arrays, save=np.savez, **changes):
    save(path, **arrays | changes)
    return path


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("layout", "arrays", "metas"),
    [
        ("ogbench", OGBENCH, [{"unfinished": False}] * 2),
        ("d4rl", OGBENCH | {"rewards": STEPS / 2}, [{"unfinished": False}] * 2),
        ("stable-baselines", BASELINES, [{"episode_returns": 1.5}, {"episode_returns": 9}]),
        ("imitation", IMITATION, [{"terminal": True}, {"terminal": False}]),
    ],
)
def test_each_layout(tmp_path, save, layout, arrays, metas):
    path = saved(tmp_path / "data.npz", arrays, save)
    for data in map(rr.open, (path, tmp_path)):
        assert (data.origin.format, data.meta["flat_npz_layout"]) == ("flat-npz", layout)
        assert [(len(e), dict(e.meta)) for e in data.episodes] == [(3, metas[0]), (4, metas[1])]
        observations, actions, *_ = (name for name in data.specs if not name.startswith("next"))
        assert data[:][observations].tolist() == STEPS.tolist()
        assert data[:][actions].tolist() == ACTIONS.tolist()


def test_imitations_final_observations_and_pickled_infos(tmp_path):
    data = rr.open(saved(tmp_path / "a.npz", IMITATION, infos=np.array([Bomb()] * 7)))
    assert data[:]["next_obs"].tolist() == [1, 2, 2.5, 4, 5, 6, 6.5]
    assert dict(data.unread) == {"infos": "is pickled"}


def test_time_outs_end_episodes_and_rows_after_the_last_flag_are_unfinished(tmp_path):
    flags = {"terminals": STEPS == 1, "timeouts": STEPS == 3}
    found = rr.open(saved(tmp_path / "a.npz", OGBENCH, **flags)).episodes
    assert [(len(e), e.meta["unfinished"]) for e in found] == [(2, False), (2, False), (3, True)]


def test_the_twin_is_the_validation_split(tmp_path):
    path = saved(tmp_path / "maze.npz", OGBENCH)
    twin = saved(tmp_path / "maze-val.npz", OGBENCH, observations=STEPS + 10.0)
    for source in (path, tmp_path):
        assert rr.splits(source) == ["train", "val"]
        assert [rr.open(source, split=s)[0]["observations"] for s in ("train", "val")] == [0, 10]
    assert rr.open(twin)[0]["observations"] == 10


def test_what_is_left_to_the_npz_format(tmp_path):
    one = saved(tmp_path / "0.npz", OGBENCH, terminals=STEPS == 6)
    assert (rr.open(one).origin.format, len(rr.open(one).episodes)) == ("npz", 1)
    saved(tmp_path / "1.npz", OGBENCH)
    assert rr.open(tmp_path).origin.format == "npz"

    rr.convert(rr.from_episodes([OGBENCH]), tmp_path / "folder", "npz")
    named = rr.from_episodes([{"x": np.ones(7)}] * 3, ids=list(OGBENCH))
    rr.convert(named, tmp_path / "file.npz", "npz")
    for written in ("folder", "folder/0.npz", "file.npz"):
        assert rr.open(tmp_path / written).origin.format == "npz"


@pytest.mark.parametrize(
    ("arrays", "name", "values"),
    [
        (OGBENCH, "observations", STEPS[:5]),
        (OGBENCH, "terminals", np.ones(6)),
        (BASELINES, "rewards", STEPS[:6]),
        (BASELINES, "episode_returns", np.ones(3)),
        (IMITATION, "obs", STEPS),
        (IMITATION, "indices", np.array([5, 2])),
        (IMITATION, "indices", np.array([1 << 62])),
    ],
)
def test_an_array_that_does_not_fit_is_named(tmp_path, arrays, name, values):
    with pytest.raises(rr.DataError, match=rf"a\.npz.*field '{name}'"):
        rr.open(saved(tmp_path / "a.npz", arrays, **{name: values}))


def test_another_array_that_does_not_fit_is_unread(tmp_path):
    data = rr.open(saved(tmp_path / "a.npz", OGBENCH, log=np.ones(50), seed=3))
    assert (list(data.specs), list(data.unread), data.meta["seed"]) == (list(OGBENCH), ["log"], 3)


def test_ogbenchs_flag_marks_a_final_state_and_no_terminal(tmp_path):
    data = rr.open(saved(tmp_path / "a.npz", OGBENCH))
    assert (data.alignment, data.roles["terminals"]) == ("final-state", "last")
    batch = rr.transitions(data)[:]
    assert (batch["observation"].tolist(), batch["terminal"].any()) == ([0, 1, 3, 4, 5], False)


def test_d4rls_arrays_without_timeouts_need_the_limit(tmp_path):
    path = saved(tmp_path / "a.npz", OGBENCH, rewards=STEPS)
    with pytest.raises(rr.UsageError, match="max_episode_steps="):
        rr.transitions(rr.open(path))
    assert list(map(len, rr.open(path, max_episode_steps=3).episodes)) == [3, 3, 1]


def test_a_large_deflated_array_is_inflated_into_the_cache(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(member_column, "_INFLATED_IN_MEMORY", 0)
    arrays = OGBENCH | {"actions": np.asfortranarray(ACTIONS.astype(">f4"))}
    data = rr.open(saved(tmp_path / "a.npz", arrays, np.savez_compressed))
    assert not cache.exists()
    assert data.take([5, 1])["actions"].tolist() == [[5, -5], [1, -1]]
    assert cache.exists()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["stored", "deflated"])
def test_a_flipped_bit_gives_the_right_values_or_an_error(tmp_path, method):
    path = tmp_path / "a.npz"
    refused = [
        is_refused(lambda: rr.open(path, "flat-npz")[:], OGBENCH, rewrite(path, damaged))
        for damaged in bit_flips(npz_bytes(OGBENCH, method), every=23)
    ]
    assert any(refused)


def test_a_file_that_is_rewritten_after_opening_is_noticed(tmp_path):
    data = rr.open(path := saved(tmp_path / "a.npz", OGBENCH))
    flip_bit(path, 200)
    with pytest.raises(rr.DataError, match=r"a\.npz: changed"):
        data[0]


def test_real_rollouts(real_data):
    path = real_data / "flat-npz/expert_pendulum.npz"
    data = rr.open(path)
    assert list(map(len, data.episodes)) == [200] * 100
    assert np.array_equal(data[:]["obs"], np.load(path)["obs"])
    for episode in data.episodes:
        assert episode["rewards"].sum() == pytest.approx(episode.meta["episode_returns"])

    path = real_data / "flat-npz/imitation_pendulum.npz"
    data, stored = rr.open(path), np.load(path)["obs"].reshape(56, 201, 3)
    assert np.array_equal([e["obs"] for e in data.episodes], stored[:, :-1])
    assert np.array_equal([e["next_obs"] for e in data.episodes], stored[:, 1:])
    assert list(map(len, rr.open(real_data / "failing/flat").episodes)) == [3, 3]
