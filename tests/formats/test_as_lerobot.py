"""Any view gives LeRobot's items, directly or through a link."""

import json
import os
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg.testing import assert_same
from rollreg_lerobot import as_lerobot
from rollreg_lerobot.training.link import Link
from rollreg_lerobot.training.reader import LinkReader
from rollreg_lerobot.training.view import policy_view
from tests.helpers import ROOT, cli, sample

pytestmark = pytest.mark.slow

CAMERA, STATE = "observation.images.image", "observation.state"


@pytest.fixture
def toy():
    data = rr.from_episodes(toy_episodes(3)).select("image", "state", "action", "instruction")
    return data.with_meta(fps=10)


def steps(**fields):
    return rr.from_episodes([fields]).with_meta(fps=10)


def reader(root, **options):
    meta = SimpleNamespace(root=root, **json.loads((root / "meta/info.json").read_text()))
    unset = dict.fromkeys(["episodes", "delta_timestamps", "image_transforms", "token"])
    return LinkReader(meta=meta, tolerance_s=1e-4, **unset | options)


def test_an_item_has_lerobots_keys_and_tensors(toy):
    first = len(toy.episodes[0])
    item, step = as_lerobot(toy)[first + 1], toy[first + 1]
    assert item.pop("task") == item.pop("instruction") == step["instruction"]
    assert_same(
        {name: tensor.numpy() for name, tensor in item.items()},
        {
            CAMERA: np.moveaxis(step["image"], -1, 0) / np.float32(255),
            STATE: step["state"].astype("f4"),
            "action": step["action"].astype("f4"),
            "timestamp": np.float32(0.1),
            "frame_index": np.int64(1),
            "episode_index": np.int64(1),
            "index": np.int64(first + 1),
            "task_index": np.int64(toy[0]["instruction"] != step["instruction"]),
        },
    )


def test_windows_stop_at_an_episodes_ends(toy):
    deltas = {"action": [-0.1, 0, 0.1], CAMERA: [-0.1, 0], "index": [0.1]}
    data, last = as_lerobot(toy, deltas, return_uint8=True), len(toy.episodes[0]) - 1
    end, start = data.__getitems__([last, last + 1])
    assert_same(end["action"].numpy(), toy.take([last - 1, last, last])["action"].astype("f4"))
    assert (end["action_is_pad"].tolist(), end["index"].tolist()) == ([False, False, True], [last])
    assert_same(start[CAMERA].numpy(), np.moveaxis(toy.take([last + 1] * 2)["image"], -1, 1))
    assert start[f"{CAMERA}_is_pad"].tolist() == [True, False]


def test_chosen_episodes_keep_their_numbers(toy):
    data = pickle.loads(pickle.dumps(as_lerobot(toy, episodes=[2, 0], image_transforms=np.shape)))
    first, second, third = map(len, toy.episodes)
    assert (len(data), data.num_episodes, data.meta.total_episodes) == (first + third, 2, 3)
    assert (data[first]["index"], data[-1]["episode_index"]) == (first + second, 2)
    assert data.absolute_to_relative_idx[first + second] == first
    assert data[0][CAMERA][0] == 3
    with pytest.raises(IndexError):
        data[len(data)]


def test_the_metadata_is_that_of_the_converted_copy(toy, tmp_path):
    rr.convert(policy_view(toy), tmp_path / "copy", "lerobot")
    meta = as_lerobot(toy).meta
    info, stats = (
        json.loads((tmp_path / f"copy/meta/{n}.json").read_text()) for n in ("info", "stats")
    )
    assert json.loads(json.dumps(meta.features)) == info["features"]
    assert meta.stats.keys() == stats.keys()
    for name in (STATE, CAMERA, "index"):
        for key, values in meta.stats[name].items():
            np.testing.assert_allclose(values, stats[name][key], 1e-6, err_msg=f"{name} {key}")
    assert meta.episodes["length"] == list(map(len, toy.episodes))
    assert meta.episodes[1]["tasks"] == [toy.episodes[1].instruction]


FRAMES, VECTORS = np.full((2, 4, 6, 3), 7, np.uint8), np.zeros((2, 2))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {
                "observations/images/top": FRAMES,
                "observations/qpos": VECTORS,
                "observations/qvel": VECTORS,
            },
            {"observation.images.top": (4, 6, 3), STATE: (2,), "observations/qvel": (2,)},
        ),
        (
            {"obs/a": VECTORS, "obs/b": VECTORS, "obs/image": FRAMES, "next_obs/image": FRAMES},
            {STATE: (4,), CAMERA: (4, 6, 3)},
        ),
        ({"actions/arm": VECTORS, "actions/grip": VECTORS[:, 0]}, {"action": (3,)}),
        ({"observation.image": FRAMES}, {"observation.image": (4, 6, 3)}),
        ({"img": np.moveaxis(FRAMES, 3, 1).astype("f4")}, {"observation.images.img": (4, 6, 3)}),
    ],
)
def test_roles_give_the_names_that_policies_look_for(fields, expected):
    assert {n: spec.shape for n, spec in policy_view(steps(**fields)).specs.items()} == expected


def test_names_can_be_kept(toy):
    assert {"image", "state"} <= as_lerobot(toy, keep_names=True)[0].keys()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda toy: as_lerobot(toy.windows({"action": [0, 1]}, pad="edge")), "view of steps"),
        (lambda toy: as_lerobot(toy.drop_meta("fps")), r"with_meta\(fps=30\)"),
        (lambda toy: as_lerobot(toy.with_roles({}, "arrival")), "led to its observation"),
        (lambda toy: as_lerobot(toy, {"action": [0.05]}), "multiples of 1/10"),
        (lambda toy: as_lerobot(toy, {"actoin": [0]}), "Did you mean 'action'"),
        (lambda toy: as_lerobot(toy, episodes=[3]), "no episode 3"),
        (lambda toy: as_lerobot(steps(image=FRAMES / 255)), "LeRobot's are uint8"),
    ],
)
def test_what_would_train_wrongly_is_refused(toy, make, cause):
    with pytest.raises(rr.UsageError, match=cause):
        make(toy)


@pytest.mark.parametrize(
    "format", ["rosbag", "aloha", "rlds", "replay-buffer", "lerobot", "robomimic"]
)
def test_a_link_gives_the_items_of_its_source(format, tmp_path):
    source = sample(format, tmp_path / "source")
    options = {"split": splits[0]} if (splits := rr.splits(source)) else {}
    data = rr.open(source, **options)
    flags = [f"-osplit={split}" for split in options.values()] + ["--meta=fps=10"] * (
        "fps" not in data.meta
    )
    said = cli("lerobot-link", source, tmp_path / "link", *flags).stdout
    assert "--dataset.discover_packages_path=rollreg_lerobot" in said
    assert [path.name for path in (tmp_path / "link").iterdir()] == ["meta"]
    linked, direct = (
        reader(tmp_path / "link"),
        as_lerobot(data.with_meta(**{"fps": 10} | dict(data.meta))),
    )
    assert len(linked) == len(data)
    assert {"action", STATE} <= linked.get_item(0).keys()
    for name, value in direct[-1].items():
        assert np.array_equal(linked.get_item(len(data) - 1)[name], value), name


def test_a_link_takes_converts_options_and_opens_from_any_folder(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        rr.convert(toy, name, "npz")
    (tmp_path / "bad.txt").write_text("a/0\n")
    cli("lerobot-link", "a", "b", "link", "--drop-episodes=@bad.txt", "--map=image=resize:size=8")
    monkeypatch.chdir(tmp_path / "a")
    linked = reader(tmp_path / "link", return_uint8=True)
    frame = linked.get_item(0)[CAMERA].numpy()
    assert (linked.num_episodes, frame.shape, frame.dtype) == (5, (3, 8, 8), np.uint8)


@pytest.mark.parametrize("change", [os.utime, os.unlink, lambda file: shutil.rmtree(file.parent)])
def test_a_link_whose_source_has_changed_says_so(toy, tmp_path, change):
    source = sample("aloha", tmp_path / "source")
    for file in source.iterdir():
        os.utime(file, (1e9, 1e9))
    cli("lerobot-link", source, tmp_path / "link")
    change(source / "episode_1.hdf5")
    with pytest.raises(rr.DataError, match=r"link: its source has changed.*lerobot-link` again"):
        reader(tmp_path / "link")


def test_only_a_link_is_replaced(toy, tmp_path):
    rr.convert(policy_view(toy), source := tmp_path / "source", "lerobot")
    assert "is not a link" in cli("lerobot-link", source, source, code=1).stderr
    cli("lerobot-link", source, link := tmp_path / "link")
    (link / "notes.txt").write_text("mine")
    cli("lerobot-link", source, link, "--episodes=1", "--no-camera-stats")
    assert (reader(link).num_episodes, (link / "notes.txt").read_text()) == (1, "mine")
    assert CAMERA not in json.loads((link / "meta/stats.json").read_text())


@pytest.mark.parametrize(("error", "is_kept"), [(1e-7, True), (0.1, False)])
def test_a_sources_own_moments_are_kept_only_if_they_are_right(toy, tmp_path, error, is_kept):
    rr.convert(policy_view(toy), tmp_path / "source", "lerobot")
    stats = json.loads((file := tmp_path / "source/meta/stats.json").read_text())
    stats["action"]["mean"][0] += error
    file.write_text(json.dumps(stats))
    mean = as_lerobot(rr.open(tmp_path / "source")).meta.stats["action"]["mean"]
    assert (mean[0] == stats["action"]["mean"][0]) == is_kept


def test_a_real_sets_moments_are_kept_though_its_constant_joints_have_a_spread(real_data):
    stated = json.loads((real_data / "lerobot-so101/meta/stats.json").read_text())
    stats = as_lerobot(rr.open(real_data / "lerobot-so101").select("action", STATE)).meta.stats
    assert [stats[n]["std"].tolist() for n in ("action", STATE)] == [
        stated[n]["std"] for n in ("action", STATE)
    ]


def test_a_link_stores_no_password(tmp_path):
    said = cli("lerobot-link", "http://me:secret@127.0.0.1:9/set", tmp_path / "link", code=2).output
    assert "would have to store the password" in said
    assert "secret" not in said


def test_the_stored_link_of_version_1_opens(tmp_path):
    content = json.loads((ROOT / "tests/compatibility/link-v1/rollreg-link.json").read_text())
    (tmp_path / "meta").mkdir()
    (file := tmp_path / "meta/rollreg-link.json").write_text(json.dumps(content))
    assert Link.read(tmp_path).description.fields["action"] == "action"
    file.write_text(json.dumps(content | {"version": 2}))
    with pytest.raises(rr.DataError, match="upgrade rollreg"):
        Link.read(tmp_path)
