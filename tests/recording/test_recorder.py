"""What a recorder stores, and what it refuses."""

import pickle
import threading

import numpy as np
import pytest

import rollreg as rr
from rollreg.recording import recorder as recorder_module
from rollreg.recording import session
from rollreg.testing import assert_same
from tests.formats.cameras import gradients
from tests.formats.test_packed import assert_identical, everything
from tests.helpers import contents, episodes


def record(recorder, values, final=None, **meta):
    for value in values:
        recorder.add({"obs": np.full(2, value, "f4"), "action": value})
    return recorder.end_episode(None if final is None else {"obs": np.full(2, final, "f4")}, **meta)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(recorder_module, "_BLOCK_STEPS", 2)


def test_every_kind_of_value_reads_back(tmp_path):
    def step(t):
        return {
            "observation": {"image": np.full((300, 300, 3), t, "u1"), "q": [t, 0.5], "no": []},
            "half": np.array([t], "bfloat16"),
            "strided": np.arange(t, t + 6, dtype=">i2").reshape(2, 3).T,
            "reward": t / 2 if t else 0,
            "done": t == 2,
            "task": f"pour {t} \0é",
            "words": ["a", f"b{t}"],
        }

    meta = {"success": np.True_, "seeds": (1, 2), "note": "line\nbreak"}
    with rr.Recorder(tmp_path, fps=30, meta={"names": {"observation/q": ["a", "b"]}}) as recorder:
        for t in range(3):
            recorder.add(step(t))
        id = recorder.end_episode(**meta)
    data = pickle.loads(pickle.dumps(rr.open(tmp_path)))
    assert (data.episodes[0].id, data.meta["fps"]) == (id, 30)
    assert_same(dict(data.episodes[0].meta), meta)
    assert (data.roles["observation/image"], data.specs["reward"].dtype) == ("camera", "f8")
    for t in (2, 0, 1):
        found, expected = data[t], step(t)
        expected |= {f"observation/{k}": v for k, v in expected.pop("observation").items()}
        assert found.keys() == expected.keys()
        assert all(np.array_equal(found[name], expected[name]) for name in found)
    assert rr.check(tmp_path, deep=True) == []


def test_arrays_are_copied_when_they_are_added(tmp_path):
    small, large = np.zeros(2), np.zeros(1 << 16)
    with rr.Recorder(tmp_path) as recorder:
        for t in range(40):
            small[:] = large[:] = t
            recorder.add({"small": small, "large": large})
    data = rr.open(tmp_path)[:]
    assert data["small"][:, 0].tolist() == data["large"][:, -1].tolist() == list(range(40))


@pytest.mark.parametrize(
    ("misfit", "message"),
    [
        ({"obs": np.zeros(3, "f4"), "action": 1}, r"'obs' is float32 \(3,\)"),
        ({"obs": np.zeros(2), "action": 1}, "'obs' is float64"),
        ({"obs": [0.0, 0.5], "action": 1.5}, "'action' is float64"),
        ({"obs": [0.0, 0.5], "action": "1"}, "'action' is text"),
        ({"obs": [0.0, 0.5], "action": None}, "cannot record 'action'"),
        ({"obs": [0.0, [0.5]], "action": 1}, "cannot record 'obs'"),
        ({"obs": [0.0, 0.5]}, "lacks 'action'"),
        ({"obs": [0.0, 0.5], "action": 1, "extra": 1}, "'extra' is in none"),
        ([1], "a step is a dict"),
    ],
)
def test_a_step_that_does_not_fit_is_refused_and_the_episode_goes_on(tmp_path, misfit, message):
    for _ in range(2):  # The second recorder learns the fields from the folder.
        with rr.Recorder(tmp_path) as recorder:
            if not recorder.specs:
                record(recorder, [0])
            for _ in range(2):
                with pytest.raises(rr.UsageError, match=message):
                    recorder.add(misfit)
                recorder.add({"action": np.int8(7), "obs": [0.0, 0.5]})
            recorder.end_episode()
    assert rr.open(tmp_path)[:]["action"].tolist() == [0, 7, 7, 7, 7]


def test_final_observations_give_the_next_ones(tmp_path):
    with rr.Recorder(tmp_path) as first, rr.Recorder(tmp_path) as second:
        record(first, [0, 1, 2], 3)
        record(second, [10], 11)
        record(first, [20, 21], 22)
        first.add({"obs": np.zeros(2, "f4"), "action": 30})
        with pytest.raises(rr.UsageError, match="final= has obs"):
            first.end_episode()
        with pytest.raises(rr.UsageError, match="cannot be stored"):
            first.end_episode({"obs": [1, 1]}, env=object())
        first.discard_episode()
    data = rr.open(tmp_path)
    assert data.roles["next_obs"] == "next:obs"
    assert data[:]["action"].tolist() == [0, 1, 2, 10, 20, 21]
    assert data.take([5, 3, 0, 2, 4, 1])["next_obs"][:, 0].tolist() == [22, 11, 1, 3, 21, 2]
    assert rr.check(tmp_path, deep=True) == []


def test_closing_keeps_an_unfinished_episode_but_not_a_discarded_one(tmp_path):
    with rr.Recorder(tmp_path) as recorder:
        for value in range(9):
            recorder.add({"action": value})
            if value == 4:
                recorder.discard_episode()
    (episode,) = rr.open(tmp_path).episodes
    assert (episode["action"].tolist(), dict(episode.meta)) == ([5, 6, 7, 8], {"unfinished": True})
    with pytest.raises(rr.UsageError, match="closed"):
        recorder.add({"action": 0})


def test_an_unfinished_episode_invents_no_next_observation(tmp_path):
    for length in (3, 1):
        with rr.Recorder(tmp_path) as recorder:
            for value in range(length):
                recorder.add({"obs": np.full(2, value, "f4"), "action": value})
    with rr.Recorder(tmp_path) as recorder:
        record(recorder, [10], 11)
    data = rr.open(tmp_path)
    assert [len(episode) for episode in data.episodes] == [2, 1]
    assert data[:]["action"].tolist() == [0, 1, 10]
    assert data[:]["next_obs"][:, 0].tolist() == [1, 2, 11]
    assert len(data.unread) == 2


def test_an_open_dataset_stays_as_it_was_while_recording_goes_on(tmp_path):
    with rr.Recorder(tmp_path / "runs") as recorder:
        record(recorder, [0, 1])
        for value in range(9):
            recorder.add({"obs": np.zeros(2, "f4"), "action": value})
        early = rr.open(tmp_path / "runs")
        rr.convert(early, tmp_path / "out", "packed")
        recorder.discard_episode()
        record(recorder, [5])
        assert early[:]["action"].tolist() == [0, 1]
        assert rr.convert(early, tmp_path / "out", "packed").resumed == 1
        assert rr.open(tmp_path / "runs")[:]["action"].tolist() == [0, 1, 5]


def test_cameras_become_jpeg_and_masks_lose_nothing(tmp_path):
    frames = gradients(3, 32)
    for images in ("jpeg", None):
        with rr.Recorder(tmp_path, images=images) as recorder:
            for frame in frames[:2]:
                recorder.add({"image": frame, "mask": frame})
            recorder.end_episode({"image": frames[2], "mask": frames[2]})
    encoded, raw = rr.open(tmp_path).episodes
    assert encoded.encoded("next_image")[1].startswith(b"\xff\xd8")
    assert 0 < abs(encoded["next_image"].astype(int) - frames[1:]).mean() < 4
    assert_same([encoded["next_mask"], raw["next_image"]], [frames[1:]] * 2)


@pytest.mark.parametrize(
    "other",
    [{"fps": 20}, {"alignment": "arrival"}, {"roles": {"action": "action:delta"}}],
    ids=str,
)
def test_a_recording_keeps_its_meaning(tmp_path, other):
    with rr.Recorder(tmp_path, fps=10, roles={"action": "action:target"}) as recorder:
        record(recorder, [0])
    with pytest.raises(rr.UsageError, match="was recorded with"):
        rr.Recorder(tmp_path, **other)
    with rr.Recorder(tmp_path) as recorder:
        record(recorder, [1])
    data = rr.open(tmp_path)
    assert (len(data), data.meta["fps"], data.roles["action"]) == (2, 10, "action:target")


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(rr.OutputError):
            rr.Recorder(path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_add_waits_for_a_slow_disk_and_drops_nothing(tmp_path, monkeypatch):
    disk_is_free, append, added = threading.Event(), session.Session._append, []
    monkeypatch.setattr(session.Session, "_append", lambda *a: disk_is_free.wait() and append(*a))

    def run():
        with rr.Recorder(tmp_path) as recorder:
            added.extend(recorder.add({"action": value}) for value in range(100))

    (thread := threading.Thread(target=run)).start()
    thread.join(0.3)
    waiting = len(added)
    disk_is_free.set()
    thread.join()
    assert waiting <= 2 * (recorder_module._BACKLOG_BLOCKS + 1)
    assert rr.open(tmp_path)[:]["action"].tolist() == list(range(100))


def test_a_converted_copy_can_be_recorded_onto(tmp_path):
    with rr.Recorder(tmp_path / "a") as recorder:
        record(recorder, [0, 1], 2, success=True)
    rr.convert(rr.open(tmp_path / "a"), tmp_path / "b", "recording", verify=True)
    for name in "ab":
        with rr.Recorder(tmp_path / name) as recorder:
            record(recorder, [5, 6], 7)
    assert_same(episodes(rr.open(tmp_path / "b")), episodes(rr.open(tmp_path / "a")))


def test_appending_beside_a_live_recorder(tmp_path):
    def evening(value, **changes):
        steps = {"obs": np.full((2, 2), value, "f4"), "action": [value] * 2}
        return rr.from_episodes([steps | {"next_obs": steps["obs"] + 1} | changes])

    with rr.Recorder(runs := tmp_path / "runs") as recorder:
        record(recorder, [0], 1)
        before = contents(runs)
        for value in (10, 20, 10):
            rr.convert(evening(value), runs, "recording", append=True, verify=True)
        assert before.items() <= contents(runs).items()
        record(recorder, [30], 31)
    data = rr.open(runs)
    assert data[:]["next_obs"][:, 0].tolist() == [1, 11, 11, 21, 21, 31]
    assert data[:]["action"].tolist() == [0, 10, 10, 20, 20, 30]
    assert len({episode.id for episode in data.episodes}) == 4
    for misfit in (evening(5, extra=[1, 2]), evening(5).select("obs"), evening(5, action=[0.5, 1])):
        with pytest.raises(rr.OutputError):
            rr.convert(misfit, runs, "recording", append=True)
    assert len(rr.open(runs)) == 6


def test_everything_that_packed_holds_survives_a_conversion(tmp_path):
    rr.convert(everything(), tmp_path, "recording")
    assert_identical(rr.open(tmp_path), everything())


@pytest.mark.slow
def test_a_policys_tensors_are_taken_as_they_are(tmp_path):
    import torch

    action = torch.ones(2, requires_grad=True) * 1.5
    with rr.Recorder(tmp_path) as recorder:
        for _ in range(2):
            recorder.add({"action": action, "tokens": action.bfloat16()})
    assert_same(
        rr.open(tmp_path)[1],
        {"action": np.full(2, 1.5, "f4"), "tokens": np.full(2, 1.5, "bfloat16")},
    )


def test_a_large_integer_is_never_rounded_to_a_float(tmp_path):
    nanoseconds = 1_700_000_000_000_000_001
    with rr.Recorder(tmp_path) as recorder:
        recorder.add({"timestamp": nanoseconds, "x": 0.5})
        with pytest.raises(rr.UsageError, match="'x' is int64"):
            recorder.add({"timestamp": nanoseconds, "x": 2**53 + 1})
    assert rr.open(tmp_path)[:]["timestamp"].tolist() == [nanoseconds]
