"""Recordings that one command converts load in LeRobot itself, with their values."""

import rollreg as rr
from tests.helpers import cli, sample
from tests.interop.test_lerobot import assert_loaded, read_with_lerobot


def test_a_folder_of_bags_and_push_t(real_data, tmp_path):
    bags, push_t = sample("rosbag", tmp_path / "bags"), real_data / "pusht.zarr.zip"
    (out := tmp_path / "out").mkdir()
    cli("convert", bags, out / "bags", "--to=lerobot", "--rename=command=action")
    as_camera = "--map=img=cast:dtype=uint8"
    cli("convert", push_t, out / "push_t", "--to=lerobot", "-wfps=10", "--episodes=1:2", as_camera)
    found = read_with_lerobot(out, "v3.0", "action")

    expected = rr.open(bags).rename({"command": "action"})
    expected = expected.derive({"task": lambda episode: episode.meta["instruction"]})
    assert_loaded(found["bags"], expected, task="task", windowed="action")
    expected = rr.open(push_t).subset([1]).select("img", "state", "action", "keypoint")
    expected = expected.map({"img": rr.transforms.Cast("uint8")})
    expected = expected.derive({"task": lambda episode: ""})
    assert_loaded(found["push_t"], expected, task="task", windowed="action")
