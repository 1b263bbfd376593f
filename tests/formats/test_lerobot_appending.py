"""Appending to a LeRobot dataset. tests/interop shows that LeRobot then loads and extends it."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_lerobot import totals
from tests.formats.lerobot_helpers import (
    CAMERA,
    add_scores,
    change_info,
    numbered_frames,
    read_info,
    shown_numbers,
    write_dataset,
)
from tests.helpers import cli, contents


@pytest.fixture(params=["v3.0", "v2.1"])
def version(request):
    return request.param


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def evening(first, count=2, task="push", dtype="f4"):
    """Episodes of three steps, whose actions and frames show their steps' numbers."""
    steps = np.arange(first, first + 3 * count).reshape(count, 3)
    episodes = [
        {"action": np.c_[own, -own].astype(dtype), CAMERA: numbered_frames(own), "task": task}
        for own in steps
    ]
    return rr.from_episodes(episodes, meta={"fps": 30, "names": {"action": ["up", "down"]}})


def append(data, out, **options):
    return rr.convert(data, out, "lerobot", append=True, verify=True, **options)


def statistics(root):
    return json.loads((root / "meta/stats.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("video", [None, "h264"])
def test_evenings_give_what_one_conversion_would(tmp_path, out, version, video):
    evenings = [evening(0), evening(6, 3, "pull"), evening(15, 1)]
    rr.convert(evenings[0], out, "lerobot", version=version, video=video)
    before = {file: file.stat().st_ino for file in out.glob("[dv]*/**/*.*") if file.is_file()}
    for data in evenings[1:]:
        append(data, out)
    assert {file: file.stat().st_ino for file in before} == before
    rr.convert(
        rr.concat(evenings), whole := tmp_path / "whole", "lerobot", version=version, video=video
    )
    assert_same(rr.open(out)[:], rr.open(whole)[:])
    assert [episode.id for episode in rr.open(out).episodes] == list("012345")
    assert read_info(out) == read_info(whole)
    assert_same(statistics(out), statistics(whole), atol=1e-6)
    assert (out / "README.md").read_text() == (whole / "README.md").read_text()
    assert rr.check(out, deep=True) == []


@pytest.mark.slow
@pytest.mark.parametrize("crf", [23, 51])
def test_one_other_pixel_makes_another_episode_and_a_rerun_none(tmp_path, out, crf):
    def dotted(episode):
        frames = episode[CAMERA].copy()
        frames[1, 0, 0] ^= 16
        return frames

    first = evening(0, 1)
    both = rr.concat([first, first.derive({CAMERA: dotted})])
    rr.convert(first, out, "lerobot", video="h264", crf=crf)
    assert [append(both, out).written for _ in range(2)] == [1, 0]
    (out / ".rollreg.json").unlink()
    rr.convert(both, tmp_path / "source", "packed")
    if crf == 23:
        command = "convert", tmp_path / "source", out, "--to", "lerobot", "--append"
        assert "--lookalikes" in cli(*command, code=1).stderr
        assert "2 already done" in cli(*command, "--lookalikes", "skip").stdout


@pytest.mark.parametrize("video", [None, "h264"])
def test_the_original_of_converted_video_is_not_added_unasked(tmp_path, out, video):
    first = evening(0, 1).derive({CAMERA: lambda e: np.indices(e[CAMERA].shape).sum(0, "u1")})
    rr.convert(first, tmp_path / "lossy", "lerobot", video="h264")
    rr.convert(lossy := rr.open(tmp_path / "lossy"), out, "lerobot", video=video)
    with pytest.raises(rr.OutputError, match="--lookalikes"):
        append(first, out)
    assert append(first, out, lookalikes="skip").written == append(lossy, out).written == 0


def test_a_set_that_lerobot_recorded_keeps_its_files_and_scores(tmp_path, out, version):
    add_scores(write_dataset(out, version))
    other = add_scores(write_dataset(tmp_path / "other", version, lengths=(18, 4)))
    append(rr.open(other).subset([1]), out)
    data = rr.open(out)
    assert shown_numbers(data[:][CAMERA]) == data[:]["index"].tolist() == list(range(22))
    assert [episode.instruction for episode in data.episodes] == ["pull", "push", "pull", "push"]
    assert pq.read_table(out / "scores")["index"].to_pylist() == list(range(0, 22, 2))
    assert rr.check(out, deep=True) == []


def test_a_large_set_is_only_sampled_for_its_quantiles(out, monkeypatch):
    monkeypatch.setattr(totals, "_OLD_STEPS_READ", 100)
    rr.convert(evening(0, 100).select("action"), out, "lerobot")
    append(evening(300, 10).select("action"), out)
    entry, values = statistics(out)["action"], np.arange(330.0)
    assert_same(
        np.array([entry[key][0] for key in ("mean", "std", "max", "count")]),
        np.array([164.5, values.std(), 329, 330]),
        atol=1e-9,
    )
    assert abs(entry["q50"][0] - 164.5) < 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "options", "refusal"),
    [
        (evening(9).select("action"), {}, f"lack '{CAMERA}'"),
        (evening(9).derive({"more": lambda e: e["action"]}), {}, "lacks 'more'"),
        (evening(9, dtype="f8"), {}, "float32.*float64"),
        (evening(9), {"video": "h264"}, "leave out -w video"),
        (evening(9), {"version": "v2.1"}, "has the layout v3.0"),
        (evening(9).with_meta(fps=10), {}, "10"),
        (evening(9).drop_meta("fps"), {"fps": 10}, "has 30 fps, and not 10"),
    ],
)
def test_what_does_not_fit_is_refused(out, data, options, refusal):
    rr.convert(evening(0), out, "lerobot")
    before = contents(out)
    with pytest.raises(rr.RollregError, match=refusal):
        append(data, out, **options)
    assert contents(out) == before


def test_a_set_that_lerobot_would_then_misread_is_refused(out):
    shutil.copy(write_dataset(out, "v3.0") / "data/0/0.parquet", out / "data/0/1.parquet")
    with pytest.raises(rr.OutputError, match="rows after its last episode"):
        append(evening(18), out)
    change_info(out, splits={"train": "0:2", "val": "2:3"})
    with pytest.raises(rr.RollregError, match="split"):
        append(evening(18), out)
