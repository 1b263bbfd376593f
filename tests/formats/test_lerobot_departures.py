"""The ways in which real LeRobot datasets depart from the layout."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollreg as rr
from rollreg.codecs import encode_png
from rollreg.codecs.video import decoding as video_decoding
from rollreg.testing import assert_same
from tests.formats.lerobot_helpers import (
    CAMERA,
    FPS,
    LISTING,
    change_column,
    change_info,
    drop_feature,
    numbered_frames,
    read_info,
    shown_numbers,
    write_dataset,
    write_video,
)

FIRST_TABLE, FIRST_VIDEO = "data/0/00.parquet", f"videos/{CAMERA}/0/00.mp4"
V3_TABLE, V3_VIDEO = "data/0/0.parquet", f"videos/{CAMERA}/0/0.mp4"
ALL = list(range(18))
INTEGER = {"dtype": "int64", "shape": [1]}


def shown(data):
    return shown_numbers(data[:][CAMERA])


def test_a_longer_clip_is_read_by_time(tmp_path):
    write_dataset(tmp_path, lengths=[5])
    change_column(tmp_path / FIRST_TABLE, "timestamp", np.float32([3, 4.4, 4.6, 6, 7]) / FPS)
    write_video(tmp_path / FIRST_VIDEO, numbered_frames(range(100, 110)))
    assert shown(rr.open(tmp_path)) == [103, 104, 105, 106, 107]
    assert rr.check(tmp_path, deep=True) == []


def test_a_clip_with_a_frame_for_each_step_is_read_by_position(tmp_path):
    write_dataset(tmp_path, lengths=[5])
    change_column(tmp_path / FIRST_TABLE, "timestamp", np.float32(1.7e9 + np.arange(5)))
    change_column(tmp_path / FIRST_TABLE, "frame_index", [1, 2, 3, 4, 5])
    write_video(tmp_path / FIRST_VIDEO, numbered_frames(range(5)), ticks=[0, 1, 4, 5, 9])
    assert shown(rr.open(tmp_path)) == [0, 1, 2, 3, 4]


def test_frames_are_counted_by_packets_and_not_by_fps(tmp_path):
    write_dataset(tmp_path, "v3.0", (60, 70, 50))
    change_info(tmp_path, fps=29)
    assert shown(rr.open(tmp_path)) == list(range(180))


def test_a_dropped_frame_spoils_its_episodes_camera_and_nothing_else(tmp_path, monkeypatch):
    write_dataset(tmp_path, "v3.0")
    write_video(tmp_path / V3_VIDEO, numbered_frames([0, 1, *range(3, 18)]))
    for key, frames in {"from": [0, 4, 13], "to": [4, 13, 17]}.items():
        change_column(
            tmp_path / LISTING, f"videos/{CAMERA}/{key}_timestamp", np.divide(frames, FPS)
        )
    data = rr.open(tmp_path)
    for step in range(5):
        with pytest.raises(rr.DataError, match="4 frames for 5 steps"):
            data[step]
    assert shown(data.subset([1, 2])) == ALL[5:]
    assert data.select("index")[:]["index"].tolist() == ALL
    monkeypatch.setattr(video_decoding._Decoder, "frame", None)  # Checking decodes nothing.
    assert [(fault.episode, fault.field) for fault in rr.check(tmp_path)] == [("0", CAMERA)]


def test_videos_that_were_resized_have_their_real_size(tmp_path):
    declared = {"dtype": "video", "shape": [480, 640, 3], "info": {"video.height": 480}}
    change_info(write_dataset(tmp_path), {CAMERA: declared})
    (tmp_path / FIRST_VIDEO).unlink()
    data = rr.open(tmp_path)
    assert data.specs[CAMERA].shape == (64, 64, 3)
    assert shown(data.subset([1, 2])) == ALL[5:]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_camera_that_was_never_recorded_is_left_out(tmp_path, version):
    change_info(write_dataset(tmp_path, version), {"spare": {"dtype": "video", "shape": [8, 8, 3]}})
    with pytest.warns(rr.RollregWarning, match="'spare' is left out, since it has no videos"):
        assert shown(rr.open(tmp_path)) == ALL
    with pytest.warns(rr.RollregWarning):
        assert [fault.field for fault in rr.check(tmp_path)] == ["spare"]


def test_a_download_without_any_videos_keeps_its_cameras(tmp_path):
    shutil.rmtree(write_dataset(tmp_path) / "videos")
    with pytest.raises(rr.DataError, match=r"00\.mp4: missing"):
        rr.open(tmp_path)[0]


@pytest.mark.parametrize(
    "hints", [[0, 0, 0], [1, 0, 0], [7, 8, 9], [0.0, 1.0, 1.0], [0.0, float("nan"), None]], ids=str
)
def test_the_rows_say_which_table_has_an_episode(tmp_path, hints):
    table = pq.read_table(write_dataset(tmp_path, "v3.0") / V3_TABLE)
    pq.write_table(table[:5], tmp_path / V3_TABLE)
    pq.write_table(pa.concat_tables([table[14:], table[5:14]]), tmp_path / "data/0/1.parquet")
    change_column(tmp_path / LISTING, "data/file_index", hints)
    for rows in (ALL, [17, 3, 9, 4]):
        batch = rr.open(tmp_path).take(rows)
        assert batch["action"][:, 0].tolist() == shown_numbers(batch[CAMERA]) == rows
    assert rr.check(tmp_path, deep=True) == []


def test_an_episode_that_two_other_tables_have_is_not_guessed(tmp_path):
    shutil.copy(write_dataset(tmp_path, "v3.0") / V3_TABLE, tmp_path / "data/0/1.parquet")
    change_column(tmp_path / LISTING, "data/file_index", [0, 0, 5])
    data = rr.open(tmp_path)
    assert shown(data.subset([0, 1])) == ALL[:14]
    with pytest.raises(rr.DataError, match=r"5\.parquet: missing"):
        data.episodes[2]["action"]


def test_a_killed_recording_gives_its_whole_episodes(tmp_path):
    root = write_dataset(tmp_path / "data", "v3.0")
    pq.write_table(pq.read_table(root / LISTING)[:2], root / LISTING)
    unfinished = [root / "meta/episodes/chunk-000/file-001.parquet", root / "data/0/1.parquet"]
    for file in unfinished:
        file.write_bytes((root / V3_TABLE).read_bytes()[:300])
    with pytest.warns(rr.RollregWarning, match="file-001.parquet was never finished"):
        data, faults = rr.open(root), rr.check(root)
    assert data.take([13, 0, 6])["index"].tolist() == [13, 0, 6]
    with pytest.raises(rr.OutputError, match="never finished"):
        rr.convert(data, tmp_path / "out", "packed")
    rr.convert(data, tmp_path / "out", "packed", verify=True, leave_out="all")
    assert shown(rr.open(tmp_path / "out")) == ALL[:14]
    assert [f.file for f in faults if "never finished" in f.message] == list(map(str, unfinished))
    assert any("no listed episode uses, with episode_index 2" in f.message for f in faults)


def test_row_groups_are_read_together(tmp_path, monkeypatch):
    write_dataset(tmp_path, "v3.0", [1] * 200)
    pq.write_table(pq.read_table(tmp_path / V3_TABLE), tmp_path / V3_TABLE, row_group_size=1)
    data, opened, parse = rr.open(tmp_path).select("action"), [], pq.ParquetFile
    monkeypatch.setattr(pq, "ParquetFile", lambda *a, **k: opened.append(k) or parse(*a, **k))
    assert [episode["action"][0, 0] for episode in data.episodes] == list(range(200))
    assert len(opened) == 2


def test_without_task_index_the_list_of_episodes_gives_the_task(tmp_path):
    drop_feature(write_dataset(tmp_path), "task_index")
    change_info(tmp_path, data_path="data/{chunk_index}/{episode_index:02d}.parquet")
    assert [episode["task"][0] for episode in rr.open(tmp_path).episodes] == [
        "pull",
        "push",
        "pull",
    ]


def test_null_in_a_shape_is_taken_from_the_data(tmp_path):
    write_dataset(tmp_path, lengths=[2])
    pixels = np.arange(144, dtype="u1").reshape(6, 8, 3)
    columns = {
        "note": (["a", "b"], "string", None),
        "grid": ([[[1, 2]] * 3] * 2, "int64", [None, 2]),
        "picture": ([{"bytes": encode_png(pixels), "path": ""}] * 2, "image", [None, None, 3]),
        "ragged": ([[1], [1, 2]], "int64", [None]),
    }
    for name, (values, dtype, shape) in columns.items():
        change_column(tmp_path / FIRST_TABLE, name, values)
        change_info(tmp_path, {name: {"dtype": dtype, "shape": shape}})
    change_info(tmp_path, {CAMERA: {"dtype": "video", "shape": [None, None, 3]}})
    with pytest.warns(rr.RollregWarning, match="'ragged' is left out"):
        step = rr.open(tmp_path)[1]
    assert (step["note"], step["grid"].shape, step[CAMERA].shape) == ("b", (3, 2), (64, 64, 3))
    assert_same(step["picture"], pixels)


def test_subtasks_come_as_text(tmp_path):
    change_info(write_dataset(tmp_path, "v3.0", [3]), {"subtask_index": INTEGER})
    change_column(tmp_path / V3_TABLE, "subtask_index", [1, 0, -1])
    listed = pa.table({"subtask_index": [0, 1], "__index_level_0__": ["grasp", "reach"]})
    pq.write_table(listed, tmp_path / "meta/subtasks.parquet")
    assert rr.open(tmp_path)[:]["subtask"].tolist() == ["reach", "grasp", ""]


MODALITY = {
    "action": {"arm": {"start": 0, "end": 1}, "hand": {"start": 1, "end": 2}},
    "video": {"top": {}},
    "annotation": {"human.goal": {}},
}


@pytest.fixture
def groot(tmp_path):
    root = write_dataset(tmp_path / "groot")
    drop_feature(root, "frame_index")
    for table in root.glob("data/*/*"):
        tasks = pq.read_table(table)["task_index"].to_numpy()
        change_column(table, "annotation.human.goal", 1 - tasks)
        change_column(table, "annotation.score", 70 + tasks)
    action = {"dtype": "float32", "shape": [2], "names": ["motor_0", "motor_1"]}
    change_info(
        root, {"annotation.human.goal": INTEGER, "annotation.score": INTEGER, "action": action}
    )
    (root / "meta/modality.json").write_text(json.dumps(MODALITY))
    return root


def test_groots_annotations_and_parts(groot):
    data = rr.open(groot)
    assert (data[0]["annotation.human.goal"], data[0]["annotation.human.goal.text"]) == (1, "push")
    assert "annotation.score.text" not in data.specs
    assert data.meta["names"]["action"] == ["arm", "hand"]
    change_info(groot, {"action": {"dtype": "float32", "shape": [2], "names": ["pan", "grip"]}})
    assert rr.open(groot).meta["names"]["action"] == ["pan", "grip"]


def test_groots_files_survive_a_conversion(groot, tmp_path):
    rr.convert(rr.open(groot).subset([1, 2]), tmp_path / "packed", "packed")
    rr.convert(rr.open(tmp_path / "packed"), out := tmp_path / "out", "lerobot", verify=True)
    assert json.loads((out / "meta/modality.json").read_text()) == MODALITY
    assert read_info(out)["features"]["annotation.human.goal"]["dtype"] == "int64"
    (out / "meta/rollreg.jsonl").unlink()  # What is left is what GR00T sees.
    assert [e["annotation.human.goal.text"][0] for e in rr.open(out).episodes] == ["pull", "push"]


def test_a_relabelled_task_replaces_the_annotation_that_repeated_it(groot, tmp_path):
    for table in groot.glob("data/*/*"):
        change_column(table, "annotation.human.goal", pq.read_table(table)["task_index"])
    data = rr.open(groot).derive({"task": lambda episode: np.full(len(episode), "lift", object)})
    rr.convert(data, out := tmp_path / "out", "lerobot", version="v2.1", verify=True)
    assert (out / "meta/tasks.jsonl").read_text() == '{"task_index": 0, "task": "lift"}\n'


def test_parts_whose_fields_are_not_written_are_reported(groot, tmp_path):
    report = rr.convert(rr.open(groot).select("action"), out := tmp_path / "out", "lerobot")
    assert rr.open(out).meta["modality"] == MODALITY | {"video": {}, "annotation": {}}
    assert any("loses video.top, annotation.human.goal" in note for note in report.notes)


def bar_numbers(frames):
    return ((frames[:, 16, 4::8, 0] > 127) @ (1 << np.arange(10))).tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*never finished")
@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        ("trimmed-table", [4]),
        ("counter-from-one", [4, 5, 6]),
        ("hardware-times", [6]),
        ("stale-file-index", [4, 5, 6, 3]),
        ("killed-recording", [4, 5, 6]),
        ("hand-written", [4, 5, 6]),
    ],
)
def test_irregular_sets_read_and_convert(real_data, tmp_path, name, lengths):
    source = rr.open(real_data / "failing" / name)
    assert bool(source.unread) == (name == "killed-recording")
    rr.convert(source, tmp_path / "out", "lerobot", verify=True, leave_out="all")
    for data in (source, rr.open(tmp_path / "out")):
        steps = data[:]
        assert list(map(len, data.episodes)) == lengths
        assert steps["action"][:, 0].tolist() == list(range(sum(lengths)))
        assert set(steps["task"]) == {"push"}
        if name != "hand-written":
            assert bar_numbers(steps["observation.images.cam"]) == list(range(sum(lengths)))


def test_the_set_with_a_dropped_frame(real_data):
    data = rr.open(folder := real_data / "failing/dropped-frame")
    for step in range(4):
        with pytest.raises(rr.DataError, match="3 frames for 4 steps"):
            data[step]
    assert bar_numbers(data[4:]["observation.images.cam"]) == list(range(4, 15))
    assert [fault.episode for fault in rr.check(folder)] == ["0"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has no videos")
@pytest.mark.parametrize(("name", "steps"), [("lerobot-groot", 2096), ("lerobot-so101", 1782)])
def test_real_recordings_are_copied_with_equal_values(real_data, tmp_path, name, steps):
    source = rr.open(real_data / name)
    report = rr.convert(source, tmp_path / "out", "lerobot", leave_out="all")
    copy, rows = rr.open(tmp_path / "out"), np.arange(0, steps, 211)
    assert len(source) == len(copy) == steps
    assert report.size < 1.1 * sum(f.stat().st_size for f in (real_data / name).rglob("*.*"))
    expected = source.take(rows)
    if name == "lerobot-groot":
        assert expected["annotation.human.validity.text"][0] == "valid"
        assert source.meta["names"]["action"][6:8] == ["left_arm_6", "left_hand_0"]
        assert copy.meta["modality"] == source.meta["modality"]
        assert copy.specs == source.specs
        assert_same(copy.take(rows)["timestamp"], expected.pop("timestamp") - 0.05, atol=1e-4)
    assert_same(copy.select(*expected).take(rows), expected)
    assert rr.check(tmp_path / "out") == []
