"""Token features from any dataset are pooled, and written as `rollouts`."""

import csv

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_pooling import pooled
from tests.helpers import cli, episodes

METAS = [
    {"success": True, "task": "=2+2", "seed": np.int16(3), "tags": ["a"], "note": "no"},
    {"success": False, "task": "two\nlines", "seed": np.int16(4), "note": "maybe"},
]


def features(steps, cameras, dtype="f2"):
    rng = np.random.default_rng(steps)
    arrays = {"language": rng.normal(size=(steps, 6, 8)).astype(dtype)}
    arrays |= {f"cam{n}": rng.normal(size=(steps, 3 + n, 8)).astype(dtype) for n in range(cameras)}
    mask = np.arange(6) < rng.integers(1, 7, (steps, 1))
    others = {"action": np.ones((steps, 4, 7)), "prompt": np.array(["lift é"] * steps, object)}
    return arrays | {"language_mask": mask} | others


def dataset(cameras=2, dtype="f2", ids=("cup/0", "cup/1")):
    arrays = [features(steps, cameras, dtype) for steps in (3, 5)]
    return rr.from_episodes(arrays, ids=ids, episode_meta=METAS, meta={"fps": 10})


def plain_mean(arrays):
    cameras = [a.astype("f4").mean(1) for name, a in arrays.items() if name.startswith("cam")]
    words = zip(arrays["language"].astype("f4"), arrays["language_mask"], strict=True)
    return np.hstack([*cameras, [tokens[real].mean(0) for tokens, real in words]])


@pytest.mark.parametrize("format", ["packed", "rollouts"])
@pytest.mark.parametrize("cameras", [0, 1, 4])
def test_any_number_of_cameras_is_pooled_with_the_language_last(tmp_path, format, cameras):
    rr.convert(data := dataset(cameras), tmp_path / "in", format)
    cli("pool", tmp_path / "in", tmp_path / "out.npz")
    expected = {episode.id: plain_mean(episode.read()) for episode in data.episodes}
    assert_same(dict(np.load(tmp_path / "out.npz")), expected)


def test_fields_of_different_widths_have_to_be_named():
    data = rr.from_episodes([features(2, 1) | {"plan": np.ones((2, 4, 7))}])
    with pytest.raises(rr.UsageError, match=r"plan \(4, 7\).*--tokens"):
        pooled(data)
    found = pooled(data, tokens=["cam0", "language"])[:]["features"]
    assert_same(found, plain_mean(features(2, 1)))


@pytest.mark.parametrize("dtype", ["f4", "bfloat16"])
@pytest.mark.parametrize("ids", [("cup/0", "cup/1"), ("../up", "=a"), ("a", "A")])
def test_the_writer_keeps_everything(tmp_path, dtype, ids):
    data = dataset(dtype=dtype, ids=ids).with_roles({"action": "action:delta"})
    rr.convert(data, tmp_path / "out", "rollouts", verify=True, compress=dtype == "f4")
    copy = rr.open(tmp_path / "out")
    assert_same(episodes(copy), episodes(data))
    assert (copy.roles, copy.meta) == (data.roles, data.meta)
    assert [episode.id for episode in copy.episodes] == list(ids)
    assert repr([dict(episode.meta) for episode in copy.episodes]) == repr(METAS)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_the_manifest_suits_the_script_and_can_be_edited(tmp_path):
    rr.convert(dataset(), tmp_path, "rollouts")
    manifest = tmp_path / "manifest.csv"
    rows = list(csv.DictReader(lines := manifest.read_text().splitlines()))
    assert [(row["dir"], row["n_policy"], row["task"]) for row in rows] == [
        ("cup/0", "3", "'=2+2"),
        ("cup/1", "5", "two lines"),
    ]
    assert_same(np.load(tmp_path / "cup/1/rollout.npz")["cam0"], features(5, 2)["cam0"])
    manifest.write_text(f"{lines[0]}\n{lines[2].replace('False', 'yes')}")
    (episode,) = rr.open(tmp_path).episodes
    assert (episode.id, episode.meta) == ("cup/1", METAS[1] | {"success": True})


def test_data_without_tokens_is_refused(tmp_path):
    data = rr.from_episodes([{"state": np.ones((2, 3))}])
    with pytest.raises(rr.OutputError, match="needs token features"):
        rr.convert(data, tmp_path / "out", "rollouts")
    with pytest.raises(rr.UsageError, match=r"which of state \(3,\)"):
        pooled(data)


def test_a_recording_goes_straight_through_the_command(tmp_path):
    expected = {}
    with rr.Recorder(tmp_path / "runs") as recorder:
        for steps in (3, 5):
            arrays = features(steps, cameras=3)
            for t in range(steps):
                recorder.add({name: values[t] for name, values in arrays.items()})
            expected[recorder.end_episode(success=steps > 3)] = plain_mean(arrays)
    cli("pool", tmp_path / "runs", tmp_path / "out.npz")
    assert_same(dict(np.load(tmp_path / "out.npz")), expected)
    assert [e.meta["success"] for e in rr.open(tmp_path / "out.npz").episodes] == [False, True]
