"""The `minari` and `robomimic` writers. robomimic itself reads them in tests/interop."""

import json

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg.testing import assert_same
from tests.formats.test_hdf5 import flat, write
from tests.formats.test_hdf5_recordings import CAMERAS, write_aloha
from tests.helpers import cli, contents, episodes, sample

NEEDS = {"minari": {"reward": 0, "terminal": False}, "robomimic": {}}
each_writer = pytest.mark.parametrize("format", NEEDS)


def steps(count=3, **changes):
    fields = {"obs": np.arange(count * 2.0).reshape(count, 2), "action": np.ones((count, 2))}
    return {name: values for name, values in (fields | changes).items() if values is not None}


def test_d4rl_to_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    source = write(tmp_path / "flat.hdf5", stored := flat(timeouts=np.arange(7) == 4))
    output = cli("convert", source, tmp_path / "door-v1", "--to=minari", "--verify").output
    assert "only whole transitions" in output
    loaded = minari.load_dataset("door-v1")
    assert (loaded.total_episodes, loaded.total_steps, loaded.spec.version) == (3, 5, 1)
    assert list(minari.list_local_datasets()) == ["door-v1"]
    for episode, rows in zip(loaded, ([0, 1, 1], [2, 3, 4], [5, 6]), strict=True):
        assert_same(episode.observations, stored["observations"][rows])
        assert_same(episode.actions, stored["actions"][rows[:-1]])
        assert_same(episode.rewards, stored["rewards"][rows[:-1]])
        assert_same(episode.infos["goal"], stored["infos/goal"][rows[:-1]])
        ends = episode.terminations.nonzero()[0].tolist(), episode.truncations.nonzero()[0].tolist()
        assert ends == (([1], []) if rows[0] == 0 else ([], [len(rows) - 2]))
        assert episode.observations[0] in loaded.observation_space
        assert episode.actions[0] in loaded.action_space


def test_real_d4rl_to_minari(real_data, tmp_path):
    cli("convert", path := real_data / "d4rl/door-cloned-v1.hdf5", tmp_path / "x-v0", "--to=minari")
    episode = minari.MinariDataset(tmp_path / "x-v0/data")[1]
    with h5py.File(path) as root:
        assert_same(episode.observations, root["observations"][200:])
        assert_same(episode.actions, root["actions"][200:-1])
    assert episode.truncations.nonzero()[0].tolist() == [198]


def in_any_alignment(alignment):
    """Return an episode that ends in a terminal and one that does not, with named joints."""
    arrays = [
        {
            "obs": np.arange(8.0).reshape(4, 2) + 10 * number,
            "u": -np.arange(8.0).reshape(4, 2),
            "score": np.arange(4.0)[:, None] + number,
            "over": np.array([0, 0, 0, 1 - number], "f4"),
            "phase": list("abcd"),
        }
        for number in range(2)
    ]
    roles = {"u": "action:delta", "score": "reward", "over": "terminal"}
    data = rr.from_episodes(arrays, meta={"names": {"u": ["x", "y"]}})
    return data.with_roles(roles, alignment)


@each_writer
@pytest.mark.parametrize("alignment", ["action", "final-state", "arrival"])
def test_a_copy_has_its_sources_transitions_and_names(tmp_path, format, alignment):
    data, options = in_any_alignment(alignment), {"next_obs": True} if format == "robomimic" else {}
    rr.convert(data, tmp_path / "x-v0", format, verify=True, **options)
    copy = rr.open(tmp_path / "x-v0")
    for n in (1, 2):
        assert_same(
            list(rr.transitions(copy, n=n)[:].values()), list(rr.transitions(data, n=n)[:].values())
        )
    assert (copy.roles["actions"], copy.meta["names"]) == ("action:delta", {"actions": ["x", "y"]})


@pytest.mark.parametrize(
    ("alignment", "lengths"), [("action", [4, 3]), ("final-state", [3, 3]), ("arrival", [3, 3])]
)
def test_minari_gets_only_whole_transitions_and_the_rest_is_kept(tmp_path, alignment, lengths):
    rr.convert(data := in_any_alignment(alignment), tmp_path / "x-v0", "minari")
    loaded, expected = list(minari.MinariDataset(tmp_path / "x-v0/data")), rr.transitions(data)[:]
    assert list(map(len, loaded)) == lengths
    assert_same(np.concatenate([e.actions for e in loaded]), expected["action"])
    assert_same(np.concatenate([e.observations[1:] for e in loaded]), expected["next_observation"])
    assert_same(np.concatenate([e.terminations for e in loaded]), expected["terminal"])
    meta = rr.open(tmp_path / "x-v0").episodes[1].meta
    key, row = ("first_row", 0) if alignment == "arrival" else ("last_row", 3)
    assert_same((meta[key]["u"], meta["last_row"]["phase"]), (data.episodes[1]["u"][row], "d"))


@pytest.mark.parametrize(
    ("alignment", "options"), [("arrival", {}), ("final-state", {"next_obs": True})]
)
def test_each_row_that_robomimics_trainer_reads_is_a_transition(tmp_path, alignment, options):
    data = in_any_alignment(alignment).rename({"over": "dones"})
    rr.convert(data, tmp_path / "x.hdf5", "robomimic", verify=True, **options)
    expected = rr.transitions(data)[:]
    expected["reward"] = expected["reward"].astype("f8")
    paths = {"observation": "obs/state", "next_observation": "next_obs/state"}
    paths |= {"action": "actions", "reward": "rewards", "terminal": "dones"}
    with h5py.File(tmp_path / "x.hdf5") as root:
        demos = list(root["data"].values())
        assert [demo.attrs["num_samples"] for demo in demos] == [3, 3]
        assert root["data"].attrs["total"] == 6
        for field, path in paths.items():
            assert_same(np.concatenate([demo[path] for demo in demos]), expected[field])


@pytest.mark.parametrize("format", ["robomimic", "minari"])
def test_an_arrivals_success_stays_with_the_action_that_led_to_it(tmp_path, format):
    last, rows = np.arange(4) == 3, np.arange(4.0)
    episode = {"obs": rows, "action": rows, "reward": rows, "done": last, "success": last}
    rr.convert(
        rr.from_episodes([episode], alignment="arrival"), tmp_path / "x", format, verify=True
    )
    copy = rr.open(tmp_path / "x")[:]
    (success,) = (values for name, values in copy.items() if name.endswith("success"))
    assert success.tolist() == [False, False, True]


def test_arrivals_without_end_flags_go_to_robomimic_once_that_is_said(tmp_path):
    data = rr.from_episodes([steps()], alignment="arrival")
    with pytest.raises(rr.OutputError, match="terminal=false"):
        rr.convert(data, tmp_path / "x.hdf5", "robomimic")
    rr.convert(data, tmp_path / "x.hdf5", "robomimic", terminal=False, verify=True)
    assert rr.open(tmp_path / "x.hdf5")[:]["dones"].tolist() == [False, False]


@pytest.mark.parametrize("format", [*NEEDS, "npz"])
def test_episodes_that_overlap_still_do(tmp_path, format):
    starts, rows = [0, 2, 50, 52, 100, 4, 54, 102], steps(110)
    columns = {
        k: rr.columns.Spans(rr.columns.ArrayColumn(v), starts, [5] * 8) for k, v in rows.items()
    }
    data = rr.Dataset(columns, [5] * 8, stored_at=starts)
    if format == "npz":
        rr.convert(data.select("obs"), out := tmp_path / "out.npz", format)
    else:
        rr.convert(data, out := tmp_path / "out", format, **NEEDS[format])
    assert rr.open(out).episodes.stored_at.tolist() == starts


@each_writer
def test_bad_episodes_are_skipped(tmp_path, format):
    (folder := tmp_path / "in").mkdir()
    for number in range(8):
        done = np.arange(2 if number == 5 else 3) == 2
        np.savez(folder / f"{number}.npz", **steps(reward=np.ones(3), done=done))
    (folder / "1.npz").write_bytes(b"")
    report = rr.convert(rr.open(folder), tmp_path / "out", format, on_error="skip", verify=True)
    assert {fault.episode for fault in report.faults} == {"1", "5"}
    assert [episode.id for episode in rr.open(tmp_path / "out").episodes] == list("023467")


def test_steps_that_were_left_out_still_stop_transitions(tmp_path):
    data = rr.from_episodes([steps(4)]).keep_steps(lambda episode: np.arange(4) != 1)
    rr.convert(data, tmp_path / "x.hdf5", "robomimic")
    with pytest.raises(rr.UsageError, match="left out steps"):
        rr.transitions(rr.open(tmp_path / "x.hdf5"), terminal=False)


def test_minari_gets_the_final_observation_and_infos_with_the_resets(tmp_path):
    source = sample("maniskill", tmp_path / "in")
    rr.convert(rr.open(source), tmp_path / "x-v0", "minari", verify=True)
    episode = minari.MinariDataset(tmp_path / "x-v0/data")[2]
    with h5py.File(source / "trajectory.h5") as root:
        assert_same(episode.observations["agent"]["qpos"], root["traj_2/obs/agent/qpos"][:])
        hand = root["traj_2/env_states/articulations/hand"][:]
    assert_same(episode.infos["env_states"]["articulations"]["hand"], hand)


def test_minaris_spaces_hold_the_values_and_other_ends_are_truncations(tmp_path):
    def episode(action, done):
        observed = {"obs/goal": ["go", "höher"], "obs/touch": [[True], [False]]}
        return observed | {"action": action, "reward": [[1.0], [2.0]], "done": [0.0, done]}

    data = rr.from_episodes([episode([0, 2], 1.0), episode([5, 1], 0.0)])
    rr.convert(data, tmp_path / "x-v0", "minari", verify=True)
    loaded = minari.MinariDataset(tmp_path / "x-v0/data")
    assert loaded.action_space == gym.spaces.Discrete(6)
    assert {"goal": "höher", "touch": np.array([True])} in loaded.observation_space
    assert [e.terminations.tolist() for e in loaded] == [[False, True], [False]]
    assert [e.truncations.tolist() for e in loaded] == [[False, False], [True]]
    assert_same(loaded[0].rewards, np.array([1.0, 2.0]))


def test_minaris_terminals_may_come_from_the_episodes_metadata(tmp_path):
    data = rr.from_episodes([steps(2, terminal=True), steps(2, terminal=False)])
    rr.convert(data, tmp_path / "x-v0", "minari", reward=1)
    loaded = minari.MinariDataset(tmp_path / "x-v0/data")
    assert [e.terminations.tolist() for e in loaded] == [[False, True], [False]]
    assert [e.rewards.tolist() for e in loaded] == [[1, 1], [1]]


def test_alohas_jpeg_files_reach_minari_undecoded(tmp_path):
    data = rr.open(sample("aloha", tmp_path / "in"))
    rr.convert(data, tmp_path / "x-v0", "minari", verify=True, **NEEDS["minari"])
    files = rr.open(tmp_path / "x-v0").episodes[1].encoded(CAMERAS[0])
    assert files == data.episodes[1].encoded(CAMERAS[0])[:-1]
    frames = minari.MinariDataset(tmp_path / "x-v0/data")[1].observations["images"]["cam_high"]
    assert_same(frames, data.episodes[1][CAMERAS[0]])


@pytest.mark.parametrize("chunk_steps", [1, 2, 9])
def test_arrays_are_right_however_an_episode_is_cut_into_runs(tmp_path, monkeypatch, chunk_steps):
    def chunks(episode, fields):
        starts = range(0, len(episode), chunk_steps)
        return (episode.read(fields, start, start + chunk_steps) for start in starts)

    monkeypatch.setattr(rr.Episode, "chunks", chunks)
    states = steps(6)["obs"]
    data = rr.from_episodes([steps(5, obs=states[:-1], next_obs=states[1:])])
    rr.convert(data, tmp_path / "x-v0", "minari", **NEEDS["minari"])
    assert_same(minari.MinariDataset(tmp_path / "x-v0/data")[0].observations, states)
    rr.convert(data.select("obs", "action"), tmp_path / "x.hdf5", "robomimic", next_obs=True)
    assert_same(rr.open(tmp_path / "x.hdf5")[:]["next_obs/state"], states[[1, 2, 3, 4, 4]])


def test_next_observations_that_minari_would_lose_stop_the_conversion(tmp_path):
    data = rr.from_episodes([steps(next_obs=np.zeros((3, 2)))])
    with pytest.raises(rr.DataError, match=r"not always the next step's 'obs'.*--fields"):
        rr.convert(data, tmp_path / "x-v0", "minari", **NEEDS["minari"])


def test_aloha_to_robomimic_with_masks(tmp_path):
    (source := tmp_path / "in").mkdir()
    expected = [write_aloha(source, number, "padded") for number in (1, 2, 3)]
    data = rr.open(source)
    splits = {"train": data.subset([0, 2]), "valid": data.subset([1])}
    rr.convert(splits, tmp_path / "demos.hdf5", "robomimic", verify=True)
    with h5py.File(tmp_path / "demos.hdf5") as root:
        assert root["mask/train"][:].tolist() == [b"demo_0", b"demo_1"]
        assert root["data"].attrs["total"] == 15
        assert json.loads(root["data"].attrs["env_args"]).keys() >= {"env_name", "type"}
        demo = root["data/demo_2"]
        assert demo.attrs["num_samples"] == 5
        assert_same(demo["actions"][:], expected[1]["action"])
        assert_same(demo["obs/images_cam_high"][:], expected[1][CAMERAS[0]])
    valid = rr.open(tmp_path / "demos.hdf5", split="valid")
    assert (valid.episodes[0].id, valid.meta["fps"]) == ("episode_2", 50)


def test_options_choose_the_fields(tmp_path):
    data = rr.from_episodes(toy_episodes(2)).rename({"action": "command", "reward": "score"})
    rr.convert(data, tmp_path / "in", "packed")
    options = "-wobservation=image,state", "-waction=command", "-wreward=score"
    environment = '-wenv_args={"env_name": "Lift", "type": 1}'
    cli("convert", tmp_path / "in", tmp_path / "out", "--to=robomimic", *options, environment)
    copy = rr.open(tmp_path / "out")
    assert set(copy.specs) == {
        "obs/image",
        "obs/state",
        "actions",
        "rewards",
        "depth",
        "instruction",
    }
    assert json.loads(copy.meta["env_args"])["env_name"] == "Lift"
    assert json.loads(copy.episodes[1].meta["ep_meta"]) == {"lang": "reach the green block"}


@each_writer
def test_ids_kinds_splits_and_metadata_read_back(tmp_path, format):
    meta = {"fps": 10, "pair": (1, b"\0"), "big": np.ones(9000), "nul": "a\0", 3: None, "id": "x"}
    data = rr.from_episodes(
        [steps(2, depth=np.ones((2, 4, 4))), steps(3, depth=np.ones((3, 4, 4)))],
        ids=["mon/1", "tue"],
        episode_meta=[meta, {"seed": np.uint64(1 << 63), "huge": 1 << 70, "rollreg": 1}],
        meta=meta,
        kinds={"depth": "image"},
    )
    rr.convert({"a": data, "b": data}, tmp_path / "out", format, verify=True, **NEEDS[format])
    copy = rr.open(tmp_path / "out", split="b")
    assert [spec.kind for name, spec in copy.specs.items() if name.endswith("depth")][:1] == [
        "image"
    ]
    assert [episode.id for episode in copy.episodes] == ["mon/1", "tue"]
    for after, before in zip([copy, *copy.episodes], [data, *data.episodes], strict=True):
        assert_same({key: after.meta[key] for key in before.meta}, dict(before.meta))


@each_writer
def test_a_note_of_a_later_version_is_refused(tmp_path, format):
    rr.convert(rr.from_episodes([steps()]), tmp_path / "out", format, **NEEDS[format])
    with h5py.File(next(tmp_path.rglob("*.hdf5")), "a") as root:
        root.attrs["rollreg"] = root.attrs["rollreg"].replace('"version": 2', '"version": 3')
    with pytest.raises(rr.DataError, match="format version 3: upgrade"):
        rr.open(tmp_path / "out")


@each_writer
def test_the_file_records_no_times(tmp_path, format):
    rr.convert(rr.from_episodes([steps()]), tmp_path / "out", format, **NEEDS[format])
    with h5py.File(next(tmp_path.rglob("*.hdf5"))) as root:
        root.visit((names := ["/"]).append)
        assert {h5py.h5g.get_objinfo(root.id, name.encode()).mtime for name in names} == {0}


def test_minari_can_add_to_what_was_written(tmp_path):
    data = rr.from_episodes([steps()], ids=["first"])
    rr.convert(data, tmp_path / "x-v0", "minari", **NEEDS["minari"])
    flags = {"terminations": [True], "truncations": [False]}
    more = minari.data_collector.EpisodeBuffer(
        observations=np.ones((2, 2)), actions=np.ones((1, 2)), rewards=[1.0], **flags
    )
    minari.MinariDataset(tmp_path / "x-v0/data").update_dataset_from_buffer([more])
    copy = rr.open(tmp_path / "x-v0")
    assert [(e.id, len(e["actions"])) for e in copy.episodes] == [("first", 2), ("episode_1", 1)]


@pytest.mark.parametrize(
    ("format", "episode", "options", "refusal"),
    [
        ("minari", steps(), {"terminal": False}, "needs rewards.*reward=0"),
        ("minari", steps(), {"reward": 0}, "needs terminals.*terminal=false"),
        ("minari", steps(done=[1, 0, 1]), {"reward": 0}, "go on after their ends.*cut_episodes"),
        ("minari", steps(1), NEEDS["minari"], "only one row.*--drop-episodes"),
        ("minari", steps(action=None), NEEDS["minari"], "needs actions.*action="),
        ("minari", steps(obs=None), NEEDS["minari"], "needs observations.*observation="),
        ("minari", steps(reward=np.ones((3, 2))), {"terminal": False}, "one number a step"),
        ("robomimic", steps(action=None), {}, "one vector of actions.*action="),
        ("robomimic", steps(obs=None), {}, "needs observations.*observation="),
        ("robomimic", steps(0), {}, "no empty episodes"),
        ("robomimic", steps(x=np.ones(3, "bfloat16")), {}, "no bfloat16.*Cast"),
        ("robomimic", steps(**{"x": np.ones(3), "x/y": np.ones(3)}), {}, "clashes"),
        ("robomimic", steps(**{"x//y": np.ones(3)}), {}, "cannot name an HDF5 array"),
    ],
    ids=range(13),
)
def test_what_is_lacking_is_refused_beforehand(tmp_path, format, episode, options, refusal):
    with pytest.raises(rr.OutputError, match=refusal):
        rr.convert(rr.from_episodes([episode]), tmp_path / "out", format, **options)
    assert not contents(tmp_path)


@each_writer
def test_text_that_hdf5_would_cut_is_an_error(tmp_path, format):
    data = rr.from_episodes([steps(2, note=["a\0b", ""])])
    with pytest.raises(rr.DataError, match=r"text with a NUL.*field 'note'"):
        rr.convert(data, tmp_path / "out", format, **NEEDS[format])


def test_robomimics_raw_demonstrations_and_single_actions(tmp_path):
    data = rr.from_episodes([{"states": np.ones((2, n)), "actions": [4, 5]} for n in (3, 4)])
    rr.convert(data, tmp_path / "x.hdf5", "robomimic", verify=True)
    last = {"states": np.ones((2, 4)), "actions": np.array([[4], [5]])}
    assert_same(episodes(rr.open(tmp_path / "x.hdf5").select(*last))[1], last)
