"""DQN Replay: true episodes from `rr.open`, and eorl's sampling from `OfflineDataset`."""

import gzip
import itertools
import os
import pickle

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_atari import OfflineDataset, expert_batch
from tests.helpers import cli, episodes, flip_bit, truncate

FIELDS = {"observation": "u1", "action": "i4", "reward": "f4", "terminal": "u1"}
LENGTHS = [9, 1, 14, 6, 20, 7]  # The last is unfinished.


def save(file, array):
    file.parent.mkdir(exist_ok=True)
    with gzip.open(file, "wb") as stream:
        np.save(stream, array)


def stored(folder, number):
    arrays = {}
    for name in FIELDS:
        with gzip.open(folder / f"$store$_{name}_ckpt.{number}.gz") as stream:
            arrays[name] = np.load(stream)
    return arrays


def play(seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "observation": rng.integers(0, 256, (steps, 6, 5), "u1"),
            "action": rng.integers(0, 6, steps, "i4"),
            "reward": rng.normal(size=steps).astype("f4"),
            "terminal": ((np.arange(steps) == steps - 1) & (steps != LENGTHS[-1])).astype("u1"),
        }
        for steps in LENGTHS
    ]


def write_ring(folder, games, capacity, number=50):
    """Add the games row by row to a ring that starts full of stale values."""
    for name in FIELDS:
        ring, added = np.ones((capacity, *games[0][name].shape[1:]), FIELDS[name]), 0
        for row in itertools.chain(*([0, 0, 0, *game[name]] for game in games)):
            ring[added % capacity], added = row, added + 1
        save(folder / f"$store$_{name}_ckpt.{number}.gz", ring)
    save(folder / f"add_count_ckpt.{number}.gz", np.array(added))
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_ring(tmp_path / "Pong", play(), 75)


@pytest.mark.parametrize("capacity", [5, 8, 9, 10, 11, 25, 37, 56, 60, 71, 72, 74, 75, 76, 100])
def test_episodes_are_the_steps_that_the_ring_still_holds(tmp_path, capacity):
    games, wanted = play(), []
    lost = max(0, sum(LENGTHS) + 3 * len(games) - capacity)
    for game, steps in zip(games, LENGTHS, strict=True):
        if (first := max(0, lost - 3)) < steps:
            wanted.append({name: values[first:] for name, values in game.items()})
        lost -= steps + 3
    dataset = rr.open(write_ring(tmp_path, games, capacity))
    assert_same(episodes(dataset), wanted)
    assert [e.meta["unfinished"] for e in dataset.episodes] == [False] * (len(wanted) - 1) + [True]


def test_checkpoints_sort_as_numbers(tmp_path):
    for number in (9, 10):
        write_ring(tmp_path, play(number), 75, number)
    (tmp_path / "add_count_ckpt.10.gz").unlink()
    assert_same(episodes(rr.open(tmp_path)), play(10))
    assert_same(episodes(rr.open(tmp_path, checkpoint=9)), play(9))
    found = OfflineDataset(tmp_path.name, 75, obs_only=True, root=tmp_path.parent, checkpoint=9)
    assert_same(found.batch(4)[3, 0], play(9)[0]["observation"][0])
    with pytest.raises(rr.UsageError, match="9, 10"):
        rr.open(tmp_path, checkpoint=3)


def mark_ends(folder, content, number=50):
    (folder / f"episode_end_indices_ckpt.{number}.gz").write_bytes(gzip.compress(content))


@pytest.mark.parametrize("capacity", [100, 75, 73])
@pytest.mark.parametrize("protocol", [3, 4, 5, "npy"])
def test_an_episode_that_timed_out_ends_where_dopamine_marked_it(tmp_path, capacity, protocol):
    games = play()
    for game in games[1:4]:
        game["terminal"][:] = 0
    write_ring(tmp_path, games, capacity)
    ends = (np.cumsum(np.add(LENGTHS, 3)) - 1) % capacity
    if protocol == "npy":
        save(tmp_path / "episode_end_indices_ckpt.50.gz", ends)
    else:
        mark_ends(tmp_path, pickle.dumps(set(ends), protocol))
    dataset = rr.open(tmp_path)
    assert_same(episodes(dataset), games)
    assert not any(episode.meta["unfinished"] for episode in dataset.episodes)


def test_no_marked_ends_leave_the_terminals_to_decide(folder):
    mark_ends(folder, pickle.dumps(set(), 3))
    assert_same(episodes(rr.open(folder)), play())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({75}), "row numbers below 75"),
        (pickle.dumps({-1}), "row numbers below 75"),
        (pickle.dumps({10**30}), "row numbers below 75"),
        (pickle.dumps({"3"}), "row numbers below 75"),
        (pickle.dumps(3), "row numbers below 75"),
        (pickle.dumps(os.getcwd), "not allowed"),
        (pickle.dumps({3, 4})[:-3], "corrupt"),
        (b"\x80\x04\x8e" + (1 << 50).to_bytes(8, "little"), "corrupt"),
        (b"", "corrupt"),
    ],
)
def test_bad_marks_are_named(folder, content, cause):
    mark_ends(folder, content)
    with pytest.raises(rr.DataError, match=rf"episode_end_indices_ckpt\.50\.gz.*{cause}"):
        rr.open(folder)


@pytest.fixture
def published(tmp_path):
    """Two runs of checkpoints 0 and 1, whose games have the seeds 10 x run + checkpoint."""
    for run, number in itertools.product((2, 10), (0, 1)):
        (tmp_path / f"Pong/{run}").mkdir(parents=True, exist_ok=True)
        write_ring(tmp_path / f"Pong/{run}/replay_logs", play(10 * run + number), 75, number)
    return tmp_path / "Pong"


@pytest.mark.parametrize(
    ("below", "options", "seeds"),
    [
        ("", {}, [21, 101]),
        ("", {"checkpoint": "all"}, [20, 21, 100, 101]),
        ("", {"run": 10, "checkpoint": 0}, [100]),
        ("", {"run": ["2", 10], "checkpoint": 0.0}, [20, 100]),
        ("2", {}, [21]),
        ("2", {"checkpoint": range(2)}, [20, 21]),
        ("2/replay_logs", {"checkpoint": "0, 1"}, [20, 21]),
    ],
)
def test_the_published_layout_opens_at_every_level(published, below, options, seeds):
    dataset = rr.open(published / below, **options)
    assert_same(episodes(dataset), [game for seed in seeds for game in play(seed)])
    assert len({episode.id for episode in dataset.episodes}) == len(dataset.episodes)


def test_episodes_of_several_checkpoints_say_where_they_are_from(published):
    episode = rr.open(published, checkpoint="all").episodes[-2]
    assert (episode.id, episode.meta["run"], episode.meta["checkpoint"]) == ("10/1/4", "10", 1)
    cli("check", published, "-o", "checkpoint=[0,1]", "--deep")


def test_a_run_or_checkpoint_that_is_not_there_is_refused(published):
    for options in {"run": 3}, {"run": []}, {"checkpoint": [0, 2]}, {"checkpoint": "last"}:
        with pytest.raises(rr.UsageError, match=r"Choose from: (2, 10|0, 1)"):
            rr.open(published, **options)
    (published / "3/replay_logs").mkdir(parents=True)
    with pytest.raises(rr.DataError, match="3/replay_logs: expected files"):
        rr.open(published)


@pytest.mark.parametrize(("env", "seed"), [("Pong", 21), ("Pong/10", 101)])
def test_the_drop_in_reads_one_run_of_the_published_layout(published, env, seed):
    dataset = OfflineDataset(env, 75, obs_only=True, root=published.parent)
    assert_same(dataset.batch(4)[3, 0], play(seed)[0]["observation"][0])


@pytest.mark.parametrize("capacity", [45, 100])
def test_steps_that_two_checkpoints_of_one_ring_hold_come_once(tmp_path, capacity):
    games = play()
    under_way = {name: values[:2] for name, values in games[3].items()}
    write_ring(tmp_path, [*games[:3], under_way], capacity, 0)
    write_ring(tmp_path, games, capacity, 1)
    dataset = rr.open(tmp_path, checkpoint="all")
    rest = {name: values[2:] for name, values in games[3].items()}
    assert_same(episodes(dataset), [*games[:3], under_way, rest, *games[4:]])
    assert dataset.episodes[3].meta["unfinished"]
    assert dataset.episodes[4].meta["start_overwritten"]


def test_a_changed_file_is_not_served_from_the_cache(folder):
    assert_same(episodes(rr.open(folder)), play())
    assert_same(episodes(rr.open(write_ring(folder, play(1), 75))), play(1))


def test_the_real_checkpoint(real_data):
    arrays = stored(folder := real_data / "atari/Pong", 50)
    with gzip.open(folder / "add_count_ckpt.50.gz") as stream:
        added, capacity = int(np.load(stream)), len(arrays["action"])
    wanted, rows = [], []
    for row in np.arange(max(0, added - capacity), added) % capacity:
        if arrays["observation"][row].any():  # A real frame of Pong is never black.
            rows.append(row)
        if arrays["terminal"][row] or row == (added - 1) % capacity:
            wanted.append({name: values[rows] for name, values in arrays.items()})
            rows = []
    assert len(wanted) > 2
    assert_same(episodes(rr.open(folder)), wanted)


def plain_batches(arrays, size, train_split, framestack, shuffle, stride, split):
    rows = np.arange(len(arrays["action"]))[-size:]
    rows = np.split(rows, [int(train_split * size)])[split == "test"]
    starts = np.arange(0, len(rows) - framestack, stride)
    if shuffle:
        np.random.shuffle(starts := np.arange(len(rows) - framestack - 1))
    starts = itertools.cycle(starts)
    for count in (7, 1, 130, 7):
        windows = np.array([rows[i : i + framestack] for i in itertools.islice(starts, count)])
        scalars = (arrays[name][windows[:, -1]] for name in ("action", "reward", "terminal"))
        yield arrays["observation"][windows], *scalars, arrays["observation"][windows + 1]


def assert_samples_like_eorl(folder, size, obs_only=False, **options):
    dataset = OfflineDataset("Pong", size, obs_only=obs_only, root=folder.parent, **options)
    arrays, splits = stored(folder, 50), ("test", "train")
    np.random.seed(3)
    plain = [plain_batches(arrays, int(size), split=split, **options) for split in splits]
    wanted = list(zip(*plain, strict=True))
    np.random.seed(3)
    for pair in wanted:
        for split, batch in zip(splits, pair, strict=True):
            assert_same(dataset.batch(len(batch[0]), split), batch[0] if obs_only else batch)


@pytest.mark.parametrize("size", [75, 4e1])
@pytest.mark.parametrize("framestack", [1, 4])
@pytest.mark.parametrize(("shuffle", "stride"), [(False, 1), (False, 3), (True, 3)])
@pytest.mark.parametrize("obs_only", [False, True])
def test_batches_are_eorls(folder, size, framestack, shuffle, stride, obs_only):
    options = {"framestack": framestack, "shuffle": shuffle, "stride": stride}
    assert_samples_like_eorl(folder, size, obs_only, train_split=0.7, **options)


def test_batches_of_the_real_checkpoint(real_data):
    options = {"train_split": 0.9, "framestack": 4, "shuffle": True, "stride": 1}
    assert_samples_like_eorl(real_data / "atari/Pong", 8000, **options)


@pytest.mark.parametrize("obs_only", [False, True])
def test_expert_batch_takes_the_next_training_batch(folder, obs_only):
    dataset = OfflineDataset("Pong", 75, framestack=2, obs_only=obs_only, root=folder.parent)
    frames, actions, *_ = stored(folder, 50).values()
    stacks = np.stack([frames[:10], frames[1:11]], 1)
    assert_same(expert_batch(dataset, 1e1), (stacks, actions[1:11]))
    flat = frames[10:15].reshape(5, 30)
    assert_same(expert_batch(dataset, 5, flatten=True), (flat, actions[11:16]))


def test_it_is_quiet_on_request(folder, capsys):
    OfflineDataset("Pong", 75, verbose=0, root=folder.parent)
    assert capsys.readouterr() == ("", "")


def test_sizes_that_do_not_fit_are_explained(folder):
    with pytest.raises(rr.DataError, match="only 75 rows, but dataset_size is 500000"):
        OfflineDataset("Pong", root=folder.parent)
    with pytest.raises(rr.UsageError, match="train_split"):
        OfflineDataset("Pong", 75, root=folder.parent).batch(4, "test")
    with pytest.raises(rr.DataError, match=r"Seaquest.*observation_ckpt"):
        OfflineDataset("Seaquest", root=folder.parent)


@pytest.mark.parametrize("size", [None, 20])
@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("action", lambda path: path.unlink(), ""),
        ("observation", truncate, "truncated"),
        ("observation", lambda path: flip_bit(path, 900), "corrupt"),
        ("reward", lambda path: flip_bit(path, -6), "corrupt"),
        ("reward", lambda path: path.write_bytes(b"<Error>AccessDenied</Error>"), ""),
        ("terminal", lambda path: save(path, np.zeros(74, "u1")), r"expected \(75,\)"),
        ("observation", lambda path: save(path, np.zeros((75, 30), "u1")), "expected uint8"),
    ],
)
def test_a_bad_file_is_named_every_time(folder, name, damage, cause, size):
    def read():
        if size:
            return OfflineDataset("Pong", size, root=folder.parent).batch(4)
        return rr.open(folder)[0]

    damage(folder / f"$store$_{name}_ckpt.50.gz")
    for _ in range(2):
        with pytest.raises(rr.DataError, match=rf"{name}_ckpt\.50\.gz.*{cause}"):
            read()


def test_other_checkpoints_and_attributes_are_unread_until_one_is_chosen(folder):
    write_ring(folder, play(1), 75, number=7)
    save(folder / "$store$_lives_ckpt.50.gz", np.zeros(75))
    dataset = rr.open(folder)
    assert list(dataset.unread) == ["lives", "checkpoint 7"]
    assert dataset.roles["action"] == "action:target"
    assert list(rr.open(folder, checkpoint=7).unread) == []
    assert list(rr.open(folder, checkpoint="all").unread) == ["lives"]
    assert len(OfflineDataset("Pong", 20, root=folder.parent, verbose=0).batch(3)[0]) == 3
