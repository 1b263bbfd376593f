"""Roles, names of dimensions and tasks, in LeRobot's files and beside them."""

import json

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Apply
from tests.formats.lerobot_helpers import (
    CAMERA,
    change_column,
    change_info,
    numbered_frames,
    read_info,
    write_dataset,
)

PARTS = {"arm": {"start": 0, "end": 1}, "hand": {"start": 1, "end": 2}}


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "source", lengths=(3, 4, 2))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def set_names(root, names):
    change_info(root, {"action": {"dtype": "float32", "shape": [2], "names": names}})


def test_the_reader_declares_its_roles(root):
    counters = dict.fromkeys(["frame_index", "episode_index", "index", "task_index"], "counter")
    expected = {"action": "action", CAMERA: "camera", "timestamp": "time", "task": "instruction"}
    assert dict(rr.open(root).roles) == expected | counters


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ([["a", "b"]], ["a", "b"]),
        ({"left": ["a"], "right": ["b"]}, ["a", "b"]),
        ({"b": 1, "a": 0}, ["a", "b"]),
        (["action"], None),
        ([0, 1], None),
        ("ab", None),
    ],
)
def test_names_are_a_flat_list_or_absent(root, stated, expected):
    set_names(root, stated)
    assert rr.open(root).meta.get("names", {}).get("action") == expected


def test_roles_alignment_and_names_are_stored(out):
    steps = {
        "u": np.zeros((2, 2)),
        "grid": np.zeros((2, 3, 2)),
        "say": np.array(["a", "a"], object),
    }
    names = {"u": ["x", "y"], "grid": ["p", "q"]}
    roles = {"u": "action:delta", "grid": "state", "say": "instruction"}
    data = rr.from_episodes([steps], meta={"fps": 5, "names": names})
    rr.convert(data.with_roles(roles, "arrival"), out, "lerobot", verify=True)
    copy = rr.open(out)
    assert ({name: copy.roles[name] for name in roles}, copy.alignment) == (roles, "arrival")
    assert copy.meta["names"] == names
    rr.convert(copy, again := out.with_name("again"), "lerobot", verify=True)
    assert rr.open(again).specs == copy.specs


@pytest.mark.parametrize("video", [None, "lossless"])
def test_frames_with_channels_first_become_a_camera(out, video):
    frames = numbered_frames(range(3))[:, :20]
    data = rr.from_episodes([{"head_camera": np.moveaxis(frames, -1, 1)}])
    rr.convert(data, out, "lerobot", fps=10, video=video, verify=True)
    feature = read_info(out)["features"]["head_camera"]
    assert (feature["dtype"], feature["shape"]) == ("video" if video else "image", [20, 64, 3])
    assert_same(rr.open(out)[:]["head_camera"], frames)


def test_a_relabelled_task_leaves_no_old_text(root, out):
    data = rr.open(root).derive({"task": lambda episode: np.full(len(episode), "lift", object)})
    rr.convert(data, out, "lerobot", version="v2.1", verify=True)
    assert {tuple(episode.meta["tasks"]) for episode in rr.open(out).episodes} == {("lift",)}
    texts = [file.read_text() for file in out.glob("meta/*.json*")]
    assert not any("pull" in text or "push" in text for text in texts)


def test_what_lerobots_tools_edited_is_not_overridden(out):
    steps = {
        "action": np.zeros((2, 2), "f4"),
        "prompt": np.array(["old"] * 2, object),
        "goal": "old",
    }
    meta = {"fps": 5, "robot_type": "arm", "names": {"action": ["a", "b"]}}
    rr.convert(rr.from_episodes([steps], meta=meta), out, "lerobot", version="v2.1")
    for file in (out / "meta/tasks.jsonl", out / "meta/episodes.jsonl"):
        file.write_text(file.read_text().replace("old", "new"))
    set_names(out, ["c", "d"])
    change_info(out, robot_type="hand", fps=6)
    edited = rr.open(out)
    assert dict(edited.meta) == {"fps": 6, "robot_type": "hand", "names": {"action": ["c", "d"]}}
    assert (edited.episodes[0].instruction, edited.episodes[0].meta["goal"]) == ("new", "new")


def test_a_curated_set_has_lerobots_numbers_as_its_ids(root, out):
    rr.convert(rr.open(root).subset([0, 2]), out, "lerobot")
    episodes = rr.open(out).episodes
    assert [(e.id, e.meta.get("source_id")) for e in episodes] == [("0", None), ("1", "2")]


@pytest.mark.slow
@pytest.mark.parametrize("names", [None, ["pan", "grip"]])
def test_groots_parts_follow_their_dimensions_or_are_dropped(root, out, names):
    set_names(root, names)
    (root / "meta/modality.json").write_text(json.dumps({"action": PARTS}))
    data = rr.open(root).select("action")
    flipped = data.meta["names"]["action"][::-1]
    views = {
        "same": (data, PARTS),
        "picked": (data.select_dims({"action": [1]}), {"hand": PARTS["arm"]}),
        "function": (data.map({"action": Apply(np.fliplr)}), {}),
        "named": (
            data.with_meta(names={"action": flipped}),
            {"arm": PARTS["hand"], "hand": PARTS["arm"]},
        ),
    }
    for name, (view, parts) in views.items():
        rr.convert(view, out / name, "lerobot", verify=True)
        assert json.loads((out / name / "meta/modality.json").read_text()) == {"action": parts}


@pytest.mark.parametrize(
    "content",
    [
        '{"action": {"arm": {"indices": [0]}}}',
        '{"action": {"arm": [0, 1]}}',
        '[{"key": 1}]',
        '{"state": 3}',
        "arm: 0",
    ],
)
def test_a_modality_file_that_is_not_groots_is_ignored(root, out, content):
    expected = dict(rr.open(root).meta)
    (root / "meta/modality.json").write_text(content)
    rr.convert(rr.open(root), out, "lerobot")
    assert dict(rr.open(root).meta) == dict(rr.open(out).meta) == expected


def test_a_real_clock_is_kept_and_a_count_of_frames_is_not(root, out):
    trimmed = rr.open(root).keep_steps(lambda episode: slice(1, None))
    rr.convert(trimmed, out / "counted", "lerobot")
    assert rr.open(out / "counted").specs == trimmed.specs
    change_column(root / "data/0/00.parquet", "timestamp", np.float32([0, 0.031, 0.07]))
    rr.convert(rr.open(root), out / "clock", "lerobot")
    assert rr.open(out / "clock")[1]["source.timestamp"] == np.float32(0.031)
