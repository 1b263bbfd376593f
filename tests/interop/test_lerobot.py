"""rollreg and LeRobot itself agree: LeRobot 0.7.1 on v3.0, and 0.3.3 on v2.1.

`tests/environments.sh` builds their environments.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg.testing import assert_same
from tests.formats.lerobot_helpers import (
    CAMERA,
    ENCODINGS,
    add_language,
    add_scores,
    change_column,
    change_info,
    moving,
    read_info,
    shown_numbers,
    write_dataset,
    write_video,
)
from tests.helpers import ROOT, sample

ENVIRONMENTS = {"v3.0": ".venv-lerobot-v3", "v2.1": ".venv-lerobot-v2"}
OFFSETS = [-2, -1, 0, 1, 2, 7]


@pytest.fixture(params=ENVIRONMENTS)
def version(request):
    return request.param


def run(script, version, folder, *arguments):
    python = ROOT / ENVIRONMENTS[version] / "bin/python"
    assert python.exists(), "run tests/environments.sh first"
    hub = {"HF_HOME": os.path.join(os.environ["ROLLREG_CACHE"], "hf"), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [python, Path(__file__).with_name(script), folder, *map(str, arguments)],
        env=os.environ | hub,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


def read_with_lerobot(folder, version, windowed):
    """What LeRobot reads from each dataset in a folder."""
    run("read_with_lerobot.py", version, folder, windowed, *OFFSETS)
    return {file.stem: dict(np.load(file)) for file in folder.glob("*.npz")}


def is_camera(spec):
    return spec.kind == "image" and spec.dtype == np.uint8 and spec.shape[-1] in (1, 3, 4)


def assert_loaded(found, source, *, task, windowed):
    """Compare with the source, allowing for LeRobot's tensors: float32, and channels first."""
    steps = source[:]
    for field, expected in steps.items():
        name, spec = field.replace("/", "."), source.specs[field]
        actual = found[name]
        if is_camera(spec):
            pixels = np.rint(np.moveaxis(actual, 1, -1) * 255)
            np.testing.assert_array_equal(pixels, expected, name)
        elif spec.dtype.kind == "f":
            np.testing.assert_array_equal(actual, expected.astype(np.float32), name, strict=True)
        else:
            assert actual.tolist() == expected.tolist(), name
    assert found["task"].tolist() == steps[task].tolist()
    lengths = list(map(len, source.episodes))
    assert found["index"].tolist() == list(range(len(source)))
    assert found["episode_index"].tolist() == np.repeat(range(len(lengths)), lengths).tolist()
    windows = source.select(windowed).windows({windowed: OFFSETS}, pad="edge")[:]
    np.testing.assert_array_equal(found["window"], windows[windowed].astype(np.float32))
    np.testing.assert_array_equal(found["window_is_pad"], ~windows[f"{windowed}_valid"])


def assert_statistics(found, source, vector, camera):
    values, pixels = source[:][vector].astype(np.float64), source[:][camera] / 255
    for key in ("min", "max", "mean", "std"):
        reduce = getattr(np, key)
        stated = found[f"stats/{vector.replace('/', '.')}/{key}"]
        np.testing.assert_allclose(stated, reduce(values, axis=0), 1e-9, 1e-12)
        stated = found[f"stats/{camera.replace('/', '.')}/{key}"]
        np.testing.assert_allclose(stated, reduce(pixels, axis=(0, 1, 2))[:, None, None], 1e-9)


def test_calvin(version, tmp_path):
    source = rr.open(sample("calvin", tmp_path / "source"))
    rr.convert(source, tmp_path / "out/calvin", "lerobot", fps=30, version=version)
    found = read_with_lerobot(tmp_path / "out", version, "actions")["calvin"]
    assert_loaded(found, source, task="instruction", windowed="actions")
    assert_statistics(found, source, "robot_obs", "rgb_static")


def test_real_calvin_frames(version, real_data, tmp_path):
    """These have float depth and 6-channel tactile frames."""
    (folder := tmp_path / "source").mkdir()
    frames = sorted((real_data / "calvin-frames").rglob("episode_*.npz"))
    for number, frame in enumerate([*frames, *frames[::-1], frames[0]]):
        (folder / f"episode_{number:07d}.npz").symlink_to(frame)
    np.save(folder / "ep_start_end_ids.npy", np.array([[0, 2], [3, 4]]))
    source = rr.open(folder, "calvin", view="play")
    assert source.specs["rgb_tactile"].shape == (160, 120, 6)
    rr.convert(source, tmp_path / "out/calvin", "lerobot", fps=30, version=version)
    found = read_with_lerobot(tmp_path / "out", version, "actions")["calvin"]
    assert_loaded(found, source, task="instruction", windowed="actions")


def test_bridge(version, real_data, tmp_path):
    splits = rr.open_splits(real_data / "rlds-bridge/bridge_dataset/1.0.0")
    rr.convert(splits, tmp_path / "out", "lerobot", fps=5, version=version)
    found = read_with_lerobot(tmp_path / "out", version, "action")
    assert found.keys() == {"train", "val"}
    for split, source in splits.items():
        assert_loaded(found[split], source, task="language_instruction", windowed="action")
        assert_statistics(found[split], source, "observation/state", "observation/image_0")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    run("write_with_lerobot.py", "v3.0", folder := tmp_path_factory.mktemp("recorded") / "sets")
    return folder


def test_what_lerobot_records_reads_as_it_does_there(recorded, tmp_path):
    folder = shutil.copytree(recorded, tmp_path / "recorded")
    for storage in ("video", "image"):
        shutil.copytree(folder / storage, grown := folder / f"grown {storage}")
        more = rr.open(folder / storage).subset([2]).keep_steps(lambda episode: slice(3, None))
        rr.convert(more, grown, "lerobot", append=True, verify=True)
    rr.convert(rr.open(folder / "video").subset([2, 0]), folder / "copied", "lerobot")
    assert not any(f["dtype"] == "image" for f in read_info(folder / "copied")["features"].values())
    found = read_with_lerobot(folder, "v3.0", "action")
    for camera in ("colour", "millimetres", "metres"):
        assert_same(found["copied"][camera], found["video"][camera][[*range(11, 20), *range(7)]])
    for storage in ("video", "image"):
        for name in ("action", "colour", "millimetres", "metres"):
            assert_same(found[f"grown {storage}"][name], found[storage][name][np.r_[:20, 14:20]])
        data = rr.open(folder / storage)
        colour = data.select("action", "colour", "task")
        assert_loaded(found[storage], colour, task="task", windowed="action")
        for name, depth in data.select("millimetres", "metres")[:].items():
            # A video is always read in millimetres, which LeRobot rounds from float32.
            in_metres = (storage, name) == ("image", "metres")
            assert depth.dtype == (np.float32 if in_metres else np.uint16)
            error = abs(
                depth * (1000 if in_metres else 1) - np.moveaxis(found[storage][name], 1, -1)
            )
            assert error.max() <= (storage == "video")
            assert error.mean() < 0.01
        assert rr.check(folder / storage, deep=True) == []


def test_lerobot_merges_a_recording_with_its_trimmed_copy(recorded, tmp_path):
    for storage in ("video", "image"):
        shutil.copytree(recorded / storage, (folder := tmp_path / storage) / "original")
        original = rr.open(folder / "original")
        trimmed = original.subset([2, 0]).keep_steps(lambda episode: slice(3, -1))
        rr.convert(trimmed, folder / "trimmed", "lerobot", verify=True)
        annotated = rr.open(add_scores(add_language(write_dataset(folder / "source", "v3.0"))))
        rr.convert(
            annotated.subset([2]).keep_steps(lambda _: slice(1, 4)), folder / "annotated", "lerobot"
        )
        found = json.loads(run("edit_with_lerobot.py", "v3.0", folder).splitlines()[-1])
        subtasks = ["reach", "reach", "grasp é"]
        assert found == {"scores": [1.6], "subtasks": subtasks, "calls": [[{"say": "hi"}]]}
        fields = ["action", "colour", "millimetres", "metres"]
        expected = rr.concat([original, trimmed]).select(*fields)[:]
        assert_same(rr.open(folder / "merged").select(*fields)[:], expected)


def test_edited_and_appended_video(version, tmp_path):
    views = {}
    for name in ("short groups", "one group", "av1"):
        root = write_dataset(tmp_path / name, lengths=(40, 21))
        for seed, video in enumerate(sorted(root.rglob("*.mp4"))):
            options = ENCODINGS[name] | ({"g": "12"} if name != "short groups" else {})
            write_video(video, moving((40, 21)[seed], seed), **options)
        data = rr.open(root).select(CAMERA, "action", "task")
        views[f"trimmed {name}"] = data.keep_steps(lambda episode: slice(7, -2))
        views[f"gaps {name}"] = data.keep_steps(lambda episode: np.r_[0:4, 9 : len(episode)])
    for name, view in views.items():
        for position in range(2):
            options = {"version": version, "append": True}
            rr.convert(view.subset([position]), tmp_path / "out" / name, "lerobot", **options)
    found = read_with_lerobot(tmp_path / "out", version, "action")
    for name, view in views.items():
        assert_loaded(found[name], view, task="task", windowed="action")


def test_videos_and_unusual_fields(version, tmp_path):
    plain = rr.from_episodes(toy_episodes(5, steps=7, size=64)).select(
        "image", "action", "instruction"
    )
    tolerances = {"lossless": 0, "h264": 3, "av1": 3}
    for video in tolerances:
        rr.convert(plain, tmp_path / "out" / video, "lerobot", fps=15, version=version, video=video)
    episodes, rng = toy_episodes(5, steps=7), np.random.default_rng(0)
    for episode in episodes:
        steps = len(episode["action"])
        episode["instruction"][3:] = "lâche-le ☕"
        episode["observation/image/grey"] = episode["image"][..., :1]
        episode["observation/image/depth"] = rng.integers(1 << 16, size=(steps, 6, 8), dtype="u2")
        episode["five"] = rng.normal(size=(steps, 2, 1, 3, 2, 2))
        for dtype in ("bool", "int8", "uint16", "uint32", "int64", "float16"):
            episode[dtype] = rng.integers(100, size=(steps, 3)).astype(dtype)
            episode[f"one {dtype}"] = episode[dtype][:, 0]
    unusual = rr.from_episodes(episodes)
    rr.convert(unusual, tmp_path / "out/unusual", "lerobot", fps=12.5, version=version)
    copied = {}
    # LeRobot's PyAV backend cannot seek in open groups of pictures, also not in the source.
    for name in ENCODINGS if version == "v3.0" else ("short groups", "one group", "av1"):
        options = ENCODINGS[name]
        source = rr.open(write_dataset(tmp_path / name, lengths=(15, 1, 9), **options))
        copied[f"copied {name}"] = view = source.subset([2, 1, 0]).select(CAMERA, "action", "task")
        rr.convert(view, tmp_path / f"out/copied {name}", "lerobot", version=version)
    rr.convert(plain, tmp_path / "out/jpeg", "lerobot", fps=15, version=version, images="jpeg")
    tolerances["jpeg"] = 3
    found = read_with_lerobot(tmp_path / "out", version, "action")
    for name, source in copied.items():
        assert_loaded(found[name], source, task="task", windowed="action")
    assert_loaded(found["unusual"], unusual, task="instruction", windowed="action")
    for video, tolerance in tolerances.items():
        own = rr.open(tmp_path / "out" / video).select(*plain.specs)
        assert_loaded(found[video], own, task="instruction", windowed="action")
        assert abs(own[:]["image"].astype(int) - plain[:]["image"]).mean() <= tolerance


def test_lerobot_merges_splits_trains_on_and_records_onto_what_was_appended(tmp_path):
    recorded = write_dataset(tmp_path / "source", lengths=(12, 9, 11, 10), **ENCODINGS["av1"])
    for table in recorded.glob("data/*/*"):
        change_column(table, "observation.state", pq.read_table(table)["action"])
    change_info(recorded, {"observation.state": read_info(recorded)["features"]["action"]})
    source = rr.open(recorded).rename({"task": "observation.instruction"})
    for positions in ([0, 1], [2, 3]):
        folder = tmp_path / "sets"
        rr.convert(source.subset(positions), folder / "written", "lerobot", append=True)
    run("use_with_lerobot.py", "v3.0", folder)

    def numbers(name):
        steps = rr.open(folder / name)[:]
        return steps["action"][:, 0].tolist(), shown_numbers(steps[CAMERA])

    steps = list(range(42))
    assert numbers("merged") == (steps * 2, steps * 2)
    assert numbers("split/second") == (steps[12:21] + steps[32:],) * 2
    assert numbers("extended") == (steps + [1] * 3, steps + [255] * 3)
    assert rr.open(folder / "extended")[-1]["observation.instruction"] == "new"


def test_act_trains_on_video_that_rollreg_reads_in_lerobots_environment(real_data):
    losses = json.loads(run("train_act.py", "v3.0", real_data / "lerobot-so101").splitlines()[-1])
    assert len(losses) == 12
    assert np.isfinite(losses).all()
    assert np.mean(losses[-3:]) < np.mean(losses[:3]) / 2
