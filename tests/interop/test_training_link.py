"""LeRobot 0.7.1 reads and trains on a link as it does on a converted copy."""

import json
import math
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg_lerobot.training.view import policy_view
from tests.formats.lerobot_helpers import add_language, change_info, read_info, write_dataset
from tests.helpers import ROOT, cli, sample

CAMERAS = ("observation.images.top", "observation.images.wrist")


def run(script, *arguments):
    """Run a script in LeRobot's environment, and return what it prints."""
    python = ROOT / ".venv-lerobot-v3/bin/python"
    assert python.exists(), "run tests/environments.sh first"
    hub = {"HF_HOME": os.path.join(os.environ["ROLLREG_CACHE"], "hf"), "HF_HUB_OFFLINE": "1"}
    command = [python, Path(__file__).with_name(script), *map(str, arguments)]
    result = subprocess.run(
        command, env=os.environ | hub, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


def json_from(script, *arguments):
    return json.loads(run(script, *arguments).splitlines()[-1])


def toy():
    names = {"image": CAMERAS[0], "state": "observation.state", "instruction": "task"}
    data = (
        rr.from_episodes(toy_episodes(3, size=64)).select(*names, "action", "reward").rename(names)
    )
    return data.derive({CAMERAS[1]: lambda episode: 255 - episode[CAMERAS[0]]}).with_meta(fps=10)


def odd_fields():
    data = toy().rename({CAMERAS[0]: "obs/front", "task": "prompt"})
    return data.derive(
        {
            "matrix": lambda episode: np.arange(6 * len(episode)).reshape(-1, 2, 3).astype("u2"),
            "one": lambda episode: np.arange(len(episode))[:, None] / 7,
            "flag": lambda episode: np.arange(len(episode)) % 2 == 0,
            "prompt": lambda episode: np.where(np.arange(len(episode)) < 2, "reach", episode.id),
        }
    )


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Folders with a source, its link and what LeRobot reads by itself: the source or a copy."""
    root = tmp_path_factory.mktemp("sets")
    rr.convert(toy(), root / "video/source", "lerobot", video="lossless")
    rr.convert(odd_fields(), root / "odd/source", "packed")
    for format in ("rosbag", "aloha"):
        sample(format, root / format / "source")
    for folder in root.iterdir():
        link(folder)
    return root


def link(folder):
    if is_lerobot := (folder / "source/meta").exists():
        (folder / "copy").symlink_to("source")
    else:
        rr.convert(policy_view(rr.open(folder / "source")), folder / "copy", "lerobot")
    cli("lerobot-link", folder / "source", folder / "link", *["--keep-names"] * is_lerobot)


def test_items_and_metadata_are_equal_key_by_key(sets):
    counts = json_from("compare_items.py", *(sets / n for n in ("video", "odd", "rosbag", "aloha")))
    assert len(counts) == 4
    assert min(counts) > 40


def test_so_are_those_of_depth_cameras_and_language_annotations(tmp_path):
    run("write_with_lerobot.py", tmp_path / "recorded")
    folders = [tmp_path / name for name in ("video", "image", "language")]
    for folder in folders[:2]:
        folder.mkdir()
        (tmp_path / "recorded" / folder.name).rename(folder / "source")
    annotated = add_language(write_dataset(tmp_path / "annotated", "v3.0"))
    rr.convert(rr.open(annotated), source := folders[2] / "source", "lerobot")
    features = read_info(source)["features"]  # LeRobot's `names` needs that key in each.
    change_info(source, {name: {"names": None} | entry for name, entry in features.items()})
    for folder in folders:
        link(folder)
    counts = json_from("compare_items.py", *folders)
    assert len(counts) == 3
    assert min(counts) > 40


def test_the_trainer_has_the_same_losses_and_trains_on_bags(sets):
    runs = [
        f"{policy}:video/{name}:0" for policy in ("act", "diffusion") for name in ("copy", "link")
    ]
    act, linked_act, diffusion, linked_diffusion, bags = json_from(
        "train_on_links.py", sets, *runs, "act:rosbag/link:1"
    )
    assert (linked_act, linked_diffusion) == (act, diffusion)
    assert all(len(set(own)) == 3 and math.isfinite(sum(own)) for own in (act, diffusion, bags))
