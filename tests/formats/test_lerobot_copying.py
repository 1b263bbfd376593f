"""Converting LeRobot to LeRobot copies video without decoding it."""

import json
from itertools import product

import numpy as np
import pyarrow.parquet as pq
import pytest

import rollreg as rr
from rollreg.codecs import read_format
from rollreg.testing import assert_same
from rollreg.transforms import Apply
from rollreg_lerobot import copying, joining, layout_v3
from tests.formats.lerobot_helpers import (
    CAMERA,
    ENCODINGS,
    moving,
    numbered_frames,
    played,
    read_info,
    write_dataset,
    write_video,
)

STATED = {
    key: [[[value]]] * 3 for key, value in {"min": 0, "max": 0.9, "mean": 0.3, "std": 0.1}.items()
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return rr.open(write_dataset(tmp_path_factory.mktemp("source"), lengths=(6, 10, 4), g="2"))


def convert(data, out, **options):
    """Return the notes on cameras, after comparing every value."""
    report = rr.convert(data, out, "lerobot", verify=True, **options)
    return [note for note in report.notes if "not copied" in note]


def storage(root, camera=CAMERA):
    return read_info(root)["features"][camera]["dtype"]


def videos(root):
    return sorted(root.rglob("*.mp4"))


@pytest.mark.slow
@pytest.mark.parametrize("options", ENCODINGS.values(), ids=ENCODINGS)
def test_episodes_are_joined_and_parted_again(tmp_path, out, options):
    data = rr.open(write_dataset(tmp_path / "source", lengths=(15, 1, 26), **options))
    assert convert(data, out) == []
    (joined,) = videos(out)
    assert_same(played(joined), data[:][CAMERA])
    assert convert(rr.open(out), tmp_path / "back", version="v2.1") == []
    assert [len(played(video)) for video in videos(tmp_path / "back")] == [15, 1, 26]
    assert rr.check(out, deep=True) == []


def test_views_that_leave_the_frames_alone_are_copied(source, out):
    view = rr.concat([source.subset([2, 0]), source.split(0.6)[0]])
    convert(view.select(CAMERA, "action").rename({CAMERA: "top"}), out)
    assert (storage(out, "top"), len(videos(out))) == ("video", 1)


def test_kept_steps_are_copied_if_each_run_starts_on_a_key_frame(tmp_path, out):
    data = rr.open(write_dataset(tmp_path / "source", g="2", sc_threshold="0"))
    assert convert(data.keep_steps(lambda episode: [0, 2, 3]), out) == []
    assert convert(data.select(CAMERA).resample(15), tmp_path / "halved") == []
    assert storage(out) == storage(tmp_path / "halved") == "video"


def size(root):
    return sum(video.stat().st_size for video in videos(root))


@pytest.fixture(scope="module")
def long_groups(tmp_path_factory):
    root = write_dataset(tmp_path_factory.mktemp("long"), lengths=(40, 40))
    for seed, video in enumerate(videos(root)):
        write_video(video, moving(40, seed), g="16", sc_threshold="0")
    return root


def test_a_trim_is_copied_in_v3_and_has_the_fields_of_its_original(long_groups, out):
    data = rr.open(long_groups)
    assert convert(data.keep_steps(lambda episode: slice(7, -2)), out) == []
    assert size(out) < 1.1 * size(long_groups)
    copy = rr.open(out)
    assert copy.episodes[1]["timestamp"][:2].tolist() == np.float32([0, 1 / 30]).tolist()
    assert len(rr.concat([data, copy])) == 80 + 62
    assert read_info(out)["features"].keys() == read_info(long_groups)["features"].keys()
    assert rr.check(out, deep=True) == []


def test_in_v2_only_the_frames_up_to_the_next_key_frame_are_encoded(long_groups, out):
    trimmed = rr.open(long_groups).keep_steps(lambda episode: slice(13, None))
    report = rr.convert(trimmed, out, "lerobot", version="v2.1", verify=True)
    assert any(note.startswith(f"6 frames of {CAMERA!r} are not copied") for note in report.notes)
    assert any(f"{size(out) / 1e6:.2f} MB" in n and "video=h264" in n for n in report.notes)
    assert_same(np.concatenate([played(video) for video in videos(out)]), trimmed[:][CAMERA])


def test_pieces_of_one_episode_share_its_frames(long_groups, out):
    data = rr.open(long_groups).select(CAMERA)
    pieces = [
        data.subset([0]).keep_steps(lambda _, at=at: slice(at, at + 5)) for at in range(0, 40, 5)
    ]
    assert convert(rr.concat(pieces), out) == []
    assert [len(played(video)) for video in videos(out)] == [40]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "version"), list(product(ENCODINGS, ["v3.0", "v2.1"])))
def test_any_edit_stays_video_with_every_pixel(tmp_path, out, name, version):
    data = rr.open(write_dataset(tmp_path / "source", lengths=(15, 15), **ENCODINGS[name]))
    steps = {"0": [3, 4, 5, 9, 10, 13], "1": slice(1, 14)}
    convert(data.keep_steps(lambda episode: steps[episode.id]), out, version=version)
    assert storage(out) == "video"


def test_a_video_that_was_cut_short_is_skipped_with_its_episode(tmp_path, out):
    video = write_dataset(tmp_path / "source") / f"videos/{CAMERA}/0/01.mp4"
    write_video(video, numbered_frames(range(9)), muxer={"movflags": "faststart"})
    video.write_bytes(video.read_bytes()[:-5])
    report = rr.convert(rr.open(tmp_path / "source"), out, "lerobot", on_error="skip", verify=True)
    assert ([fault.episode for fault in report.faults], storage(out)) == (["1"], "video")


def test_a_camera_alone_is_copied(source, out):
    convert(source.select(CAMERA), out)
    assert storage(out) == "video"


@pytest.mark.parametrize("options", [{"video": "images"}, {"images": "keep"}, {"images": "jpeg"}])
def test_other_options_write_image_files(source, out, options):
    assert convert(source, out, **options) == []
    assert storage(out) == "image"


def test_a_changed_camera_becomes_lossless_video(source, tmp_path, out):
    changed = source.map({CAMERA: Apply(np.invert)})
    for number, view in enumerate([changed, rr.concat([source, changed])]):
        (note,) = convert(view, out / str(number))
        assert "lossless video: a transform has changed it" in note
        assert storage(out / str(number)) == "video"
    (note,) = convert(
        rr.from_episodes([{CAMERA: numbered_frames([1])}]), out / "2", fps=1, video="copy"
    )
    assert "it is not video" in note


def test_clips_that_start_between_key_frames_are_copied(tmp_path, out):
    data = rr.open(write_dataset(tmp_path / "source", "v3.0", (4, 5, 3), g="2", sc_threshold="0"))
    assert convert(data, out) == convert(data.subset([2, 0]), tmp_path / "some") == []
    assert [len(played(video)) for video in videos(out)] == [12]


def test_other_settings_start_a_new_file_and_only_another_codec_is_encoded(source, tmp_path, out):
    coarse = rr.open(write_dataset(tmp_path / "coarse", crf="40"))
    assert convert(rr.concat([source, coarse]), out) == []
    assert [len(played(video)) for video in videos(out)] == [20, 18]
    av1 = rr.open(write_dataset(tmp_path / "av1", lengths=[3], **ENCODINGS["av1"]))
    (note,) = convert(rr.concat([source, av1]), tmp_path / "mixed")
    assert note.startswith("3 frames")
    codecs = {read_format(rr.locate(video)).codec for video in videos(tmp_path / "mixed")}
    assert codecs == {"h264"}


def test_files_keep_to_the_declared_size(source, out, monkeypatch):
    monkeypatch.setattr(layout_v3, "_VIDEO_MEGABYTES", 0.01)
    convert(rr.concat([source] * 4), out)
    assert read_info(out)["video_files_size_in_mb"] == 0.01
    assert 1 < len(videos(out)) < 6
    assert max(video.stat().st_size for video in videos(out)) <= 10_000


def test_a_file_ends_where_lerobots_float32_times_would_miss_a_frame():
    assert joining._lerobot_finds(30 * 1000, 9000, 30) is False
    assert joining._lerobot_finds(30 * 500, 9000, 30)
    assert joining._lerobot_finds(30 * 3000, 900, 30)


def camera_statistics(root):
    prefix = f"stats/{CAMERA}/"
    rows = pq.read_table(root / "meta/episodes").to_pylist()
    return [{k.removeprefix(prefix): v for k, v in r.items() if k.startswith(prefix)} for r in rows]


def test_the_sources_statistics_are_kept_and_key_frames_give_the_rest(tmp_path, out, monkeypatch):
    root = write_dataset(tmp_path / "source", lengths=(2, 6))
    write_video(root / f"videos/{CAMERA}/0/01.mp4", numbered_frames([0b11110000] * 6), g="2")
    line = {"episode_index": 0, "stats": {CAMERA: STATED | {"count": [2]}}}
    (root / "meta/episodes_stats.jsonl").write_text(json.dumps(line))
    convert(rr.open(root), out)
    stated, sampled = camera_statistics(out)
    assert {key: stated[key] for key in STATED} == STATED
    assert stated.keys() == sampled.keys() > {"q01", "q10", "q50", "q90", "q99"}
    values = [np.mean(sampled[key]) for key in ("mean", "std", "q10", "q90")]
    assert_same(np.array(values), np.array([0.5, 0.5, 0, 1]), atol=0.02)
    total = json.loads((out / "meta/stats.json").read_text())[CAMERA]
    assert_same(np.ravel(total["mean"]), np.full(3, (2 * 0.3 + 6 * 0.5) / 8), atol=0.02)
    monkeypatch.setattr(copying, "_key_steps", None)  # Now no frame is needed.
    rr.convert(rr.open(out).subset([1, 0]), tmp_path / "again", "lerobot")
    assert camera_statistics(tmp_path / "again") == [sampled, stated]
