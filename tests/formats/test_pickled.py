"""Pickled lists of episodes and of steps."""

import pickle
import shutil
from collections import OrderedDict, defaultdict

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import FormatContract, assert_same
from tests.damage import refusal_under_a_memory_cap, rewrite
from tests.formats.trees import save, steps
from tests.helpers import episodes, truncate

EPISODES = [steps(number, length) for number, length in enumerate([5, 7, 6])]


def dumped(path, content, protocol=4):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def by_step(episode):
    return [dict(zip(episode, row, strict=True)) for row in zip(*episode.values(), strict=True)]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_list_of_episodes(tmp_path, protocol):
    content = [episode | {"image_obs": np.empty(0, "u1"), "seed": 3} for episode in EPISODES]
    data = rr.open(dumped(tmp_path / "paths.pkl", content, protocol))
    assert_same(episodes(data), EPISODES)
    assert (dict(data.unread), dict(data.episodes[1].meta)) == ({}, {"seed": 3})


@pytest.mark.parametrize(
    "arrange",
    [
        lambda: list(map(by_step, EPISODES)),
        lambda: [{"steps": by_step(episode)} for episode in EPISODES],
        lambda: {"env": "reach", "paths": EPISODES},
        lambda: dict(enumerate(EPISODES)),
        lambda: [OrderedDict(episode) for episode in EPISODES],
        lambda: [defaultdict(list, {k: v.tolist() for k, v in e.items()}) for e in EPISODES],
        lambda: [
            step | {"done": t == 0}
            for e in EPISODES
            for t, step in enumerate(by_step(e), 1 - len(e["obs"]))
        ],
    ],
    ids=range(7),
)
def test_other_arrangements(tmp_path, arrange):
    data = rr.open(dumped(tmp_path / "paths.pkl", arrange()))
    assert_same(episodes(data.select(*EPISODES[0])), EPISODES)


@pytest.mark.parametrize("discrete", [False, True])
def test_episodes_of_one_length_without_rewards(tmp_path, discrete):
    content = [
        {"obs": steps(n, 4)["obs"], "action": np.ones(4, int) if discrete else np.ones((4, 2))}
        for n in range(3)
    ]
    assert_same(episodes(rr.open(dumped(tmp_path / "paths.pkl", content))), content)


def test_steps_whose_values_happen_to_be_about_equally_long(tmp_path):
    content = [{"action": np.ones(3), "pose": np.eye(4)}] * 5
    assert list(map(len, rr.open(dumped(tmp_path / "run.pkl", content)).episodes)) == [5]


@pytest.fixture
def recorded(tmp_path):
    """A file for each episode with a dict for each step, as rlds_dataset_builder takes them."""
    (folder := tmp_path / "train").mkdir()
    for number, episode in enumerate(EPISODES):
        more = {"camera": {"image": np.full((8, 8, 3), number, "u1")}, "language_instruction": "go"}
        np.save(folder / f"episode_{number}.npy", [step | more for step in by_step(episode)])
    return folder


def test_a_dict_for_each_step(recorded):
    data = rr.open(recorded)
    assert_same(episodes(data.select(*EPISODES[0])), EPISODES)
    assert (data.roles["camera/image"], data.episodes[2].instruction) == ("camera", "go")
    assert rr.splits(recorded.parent) == ["train"]


@pytest.mark.slow
class TestContractOnSteps(FormatContract):
    @pytest.fixture
    def source(self, recorded):
        return recorded


def test_a_damaged_file_costs_only_itself(recorded):
    truncate(bad := recorded / "episode_0.npy")
    assert [fault.file for fault in rr.check(recorded)] == [str(bad)]
    assert_same(rr.open(recorded).episodes[1]["obs"], EPISODES[1]["obs"])


def test_values_that_cannot_be_stacked_are_unread(tmp_path):
    content = by_step(EPISODES[0])
    for t, step in enumerate(content):
        step |= {"contacts": np.ones(t), "note": t or "start", "info": {"goal": 1} if t else {}}
    data = rr.open(dumped(tmp_path / "run.pkl", content))
    assert sorted(data.unread) == ["contacts", "info/goal", "note"]


class Payload:
    def __reduce__(self):
        return pytest.fail, ("code from the pickle ran",)


def test_no_code_runs(tmp_path):
    with pytest.raises(rr.DataError, match=r"paths\.pkl: .*not allowed"):
        rr.open(dumped(tmp_path / "paths.pkl", [EPISODES[0] | {"env": Payload()}]))


def test_settings_among_the_episodes_are_unread(recorded):
    dumped(recorded / "args.pkl", Payload())
    data = rr.open(recorded)
    assert (len(data.episodes), list(data.unread)) == (3, ["args.pkl"])


def nested(value, times):
    return nested([value] * 10, times - 1) if times else value


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        {"obs": [np.ones(1 << 17)] * 20_000},
        {"obs": nested(1.0, 12)},
        {"obs": ["x" * 100_000] + [""] * 50_000},
    ],
    ids=range(3),
)
def test_a_pickle_that_would_unpack_to_gigabytes_is_refused(tmp_path, content):
    path = dumped(tmp_path / "bomb.pkl", content)
    assert "which are the limits" in refusal_under_a_memory_cap("rr.open(path)", path)


def test_damaged_bytes_give_values_or_a_data_error(tmp_path):
    sound, faults = pickle.dumps(EPISODES[:2]), rr.FaultList()
    for at in range(2, len(sound), 17):
        path = rewrite(tmp_path / f"{at}.pkl", sound[:at] + b"\x01" + sound[at + 1 :])
        with faults.catch():
            rr.open(path, "pickle")[:]
    assert faults
    assert all(fault.file.endswith(".pkl") for fault in faults)


def test_a_copy_unpacks_again_after_the_cache_was_cleared(tmp_path, cache):
    data = rr.open(dumped(tmp_path / "paths.pkl", EPISODES))
    shutil.rmtree(cache)
    assert_same(episodes(pickle.loads(pickle.dumps(data))), EPISODES)


def test_settings_do_not_make_a_folder_a_dataset(tmp_path):
    dumped(tmp_path / "stats.pkl", {"mean": np.ones(3), "std": np.ones(3)})
    assert not rr.formats()["pickle"].sniff(rr.locate(tmp_path))
    dumped(tmp_path / "limits.pkl", {"action": np.ones(3)})
    save("hdf5", tmp_path / "run", EPISODES[0])
    assert rr.open(tmp_path).origin.format == "hdf5"
