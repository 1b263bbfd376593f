"""A damaged LeRobot dataset gives an error that names the file, and never wrong steps."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg.testing import assert_same
from tests.formats.lerobot_helpers import (
    CAMERA,
    change_column,
    change_info,
    numbered_frames,
    write_dataset,
    write_video,
)
from tests.helpers import cli, flip_bit, truncate

TABLE, VIDEO = "data/0/01.parquet", f"videos/{CAMERA}/0/01.mp4"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("original"))


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def column(name, values):
    return lambda path: change_column(path, name, values)


def video(frames, **options):
    return lambda path: write_video(path, frames, **options)


ONE_EPISODE = {
    "no table": (TABLE, lambda path: path.unlink(), "missing"),
    "half a table": (TABLE, truncate, "not parquet"),
    "empty table": (TABLE, lambda path: path.write_bytes(b""), "not parquet"),
    "other length": (TABLE, lambda p: shutil.copy(p.with_stem("00"), p), "has 5 rows, but"),
    "other episode": (TABLE, column("episode_index", [2] * 9), "has episode 2 where"),
    "no column": (TABLE, column("action", None), "the file lacks it"),
    "ragged": (TABLE, column("action", [[1.0], [1.0, 2, 3]] + [[1.0, 2]] * 7), "from 1 to 3"),
    "other width": (TABLE, column("action", pa.array([[1]] * 9, pa.list_(pa.int8()))), r"\(1,\)"),
    "wider dtype": (TABLE, column("action", [[0.1, 0.2]] * 9), "found float64"),
    "null": (TABLE, column("task_index", [None, *range(8)]), "null"),
    "text for numbers": (TABLE, column("task_index", ["1"] * 9), "found text"),
    "no video": (VIDEO, lambda path: path.unlink(), "missing"),
    "half a video": (VIDEO, truncate, "not an mp4"),
    "empty video": (VIDEO, lambda path: path.write_bytes(b""), "not an mp4"),
    "text for video": (VIDEO, lambda path: path.write_text("version 1\n" * 9), "not an mp4"),
    "short video": (VIDEO, video(numbered_frames(range(8))), "lacks frame 8"),
    "slow video": (VIDEO, video(numbered_frames(range(2)), fps=10), "2 frames for 9 steps"),
    "small frames": (VIDEO, video(numbered_frames(range(9), 32)), r"frames of \(32, 32\)"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "damage", "cause"), ONE_EPISODE.values(), ids=ONE_EPISODE)
def test_a_bad_file_spoils_only_its_episode(root, original, tmp_path, name, damage, cause):
    damage(root / name)
    data = rr.open(root)
    for read in (data.episodes[1].read, lambda: data.take([0, *range(13, 4, -1)])):
        with pytest.raises(rr.DataError, match=cause) as caught:
            read()
        assert caught.value.file == str(root / name)
    assert_same(data.subset([0, 2])[:], rr.open(original).subset([0, 2])[:])
    assert {fault.file for fault in rr.check(root, deep=True)} == {str(root / name)}
    report = rr.convert(data, tmp_path / "out", "lerobot", on_error="skip", verify=True)
    assert (report.written, [fault.episode for fault in report.faults]) == (2, ["1"])
    assert rr.check(tmp_path / "out", deep=True) == []


def test_a_task_that_is_not_listed(root):
    change_column(root / TABLE, "task_index", [2] * 9)
    with pytest.raises(rr.DataError, match=r"tasks\.jsonl: lacks task 2"):
        rr.open(root).episodes[1]["task"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"codebase_version": "v1.6"}, "has layout 'v1.6'"),
        ({"fps": 0}, "fps must be"),
        ({"chunks_size": 0}, "chunks_size must be"),
        ({"video_path": None}, "video_path is"),
        ({"data_path": "{episode_index.real}"}, "data_path is"),
        ({"data_path": "{other}"}, "an entry for 'other'"),
        ({"features": {"x": {"dtype": "int64"}}}, "an entry for 'shape'"),
        ({"features": {"x": {"dtype": "int64", "shape": [-1]}}}, "a dimension must be"),
        ({"features": {"x": {"dtype": "int64", "shape": [10**30]}}}, "no array can have"),
        ({"features": {"x": {"dtype": "int64", "shape": [10**10]}}}, "over the limit"),
        ({"features": {"x": {"dtype": "image", "shape": [10**4, 10**4, 3]}}}, "over the limit"),
        ({"features": {"action": {"dtype": "float32", "shape": [10**8]}}}, r"steps of \(2,\)"),
        ({"splits": {"a": "0:1", "b": "all"}}, "makes no sense"),
    ],
)
def test_bad_info(root, changes, cause):
    change_info(root, **changes)
    with pytest.raises(rr.DataError, match=rf"info\.json: .*{cause}"):
        rr.open(root)


def test_a_path_may_not_lead_out_of_the_dataset(root):
    change_info(root, data_path="../{episode_index}.parquet")
    with pytest.raises(rr.DataError, match="leads out"):
        rr.open(root)


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("episodes", '{"episode_in', "line 4 is not JSON"),
        ("episodes", '{"episode_index": 1, "length": 9}', "episode 1 twice"),
        ("episodes", '{"episode_index": 3}', "an entry for 'length'"),
        ("episodes", '{"episode_index": 3, "length": -1}', "length must be"),
        ("tasks", '{"task_index": 0, "task": "other"}', "two texts"),
        ("tasks", '{"task_index": 2, "task": 2}', "expected text"),
    ],
)
def test_bad_lists(root, name, line, cause):
    with (root / f"meta/{name}.jsonl").open("a") as file:
        file.write(line)
    assert f"{name}.jsonl" in cli("info", root, code=1).stderr
    with pytest.raises(rr.DataError, match=cause):
        rr.open(root)


@pytest.mark.parametrize("length", [10**9, 10**15, 10**30])
def test_a_huge_length_spoils_only_its_episode(root, tmp_path, length):
    listing = root / "meta/episodes.jsonl"
    listing.write_text(listing.read_text().replace('"length": 9', f'"length": {length}'))
    data = rr.open(root)
    with pytest.raises(rr.DataError, match=f"has 9 rows, but .* gives it {length}"):
        data.episodes[1].read()
    assert data.episodes[2]["index"].tolist() == [14, 15, 16, 17]
    assert any("has 9 rows" in fault.message for fault in rr.check(root, deep=True))
    assert rr.convert(data, tmp_path / "out", "lerobot", on_error="skip").written == 2


def test_check_finds_a_video_that_was_cut_short(root):
    write_video(root / VIDEO, numbered_frames(range(9)), muxer={"movflags": "faststart"})
    (root / VIDEO).write_bytes((root / VIDEO).read_bytes()[:-5])
    (fault,) = rr.check(root)
    assert (fault.episode, fault.field, fault.message[:9]) == ("1", CAMERA, "truncated")


def test_check_finds_what_would_mislead_lerobot(root):
    change_info(root, total_frames=17)
    shutil.copy(root / TABLE, root / "data/0/copy.parquet")
    change_column(root / TABLE, "extra", [0] * 9)
    quick = rr.check(root)
    assert [(fault.file.rpartition("/")[2], fault.message[:16]) for fault in quick] == [
        ("info.json", "total_frames is "),
        ("copy.parquet", "stray: LeRobot w"),
        ("01.parquet", "info.json does n"),
    ]
    change_column(root / TABLE, "index", np.arange(9))
    change_column(root / TABLE, "timestamp", np.arange(9, dtype="f4") / 10)
    deep = [fault for fault in rr.check(root, deep=True) if fault not in quick]
    assert [(fault.episode, fault.field) for fault in deep] == [("1", "index"), ("1", "timestamp")]


def test_check_finds_wrong_numbers_in_the_list_of_episodes(root, tmp_path):
    lines = (root / "meta/episodes.jsonl").read_text().splitlines()
    (root / "meta/episodes.jsonl").write_text("\n".join(lines[1:]))
    with pytest.warns(rr.RollregWarning, match="counts 3 episodes, but only 2"):
        assert any("0 is missing" in fault.message for fault in rr.check(root))
    v3 = write_dataset(tmp_path / "v3", "v3.0")
    change_column(v3 / "meta/episodes/chunk-000/file-000.parquet", "dataset_from_index", [0, 4, 14])
    (fault,) = rr.check(v3)
    assert (fault.episode, "are 4 and 14" in fault.message) == ("1", True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [TABLE, VIDEO])
def test_no_flipped_bit_gives_another_kind_of_error(root, name):
    content, errors = (root / name).read_bytes(), 0
    for offset in range(0, len(content), 13):
        flip_bit(root / name, offset, offset % 8)
        try:
            rr.open(root).episodes[1].read()
        except rr.DataError:
            errors += 1
        (root / name).write_bytes(content)
    assert errors > 10


@pytest.fixture
def written(tmp_path):
    data = rr.from_episodes(toy_episodes(1, steps=4, size=8))
    rr.convert(data, tmp_path / "out", "lerobot", fps=10)
    return tmp_path / "out"


@pytest.mark.slow
def test_a_flipped_bit_in_a_written_table_is_never_read_as_data(written):
    expected, errors = rr.open(written)[:], 0
    (table,) = written.glob("data/*/*")
    content = table.read_bytes()
    pages = len(content) - int.from_bytes(content[-8:-4], "little") - 8
    for offset in range(4, pages, 11):
        flip_bit(table, offset, offset % 8)
        try:
            assert_same(rr.open(written)[:], expected)
        except rr.DataError:
            errors += 1
        table.write_bytes(content)
    assert errors > 50


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"version": 2', '"version": 3', "upgrade"), ('"length": 4', '"length": 5', "other episodes")],
)
def test_a_note_of_rollregs_that_does_not_fit(written, old, new, cause):
    file = written / "meta/rollreg.jsonl"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(rr.DataError, match=rf"rollreg\.jsonl: .*{cause}"):
        rr.open(written)
    file.unlink()
    assert len(rr.open(written)) == 4


@pytest.mark.parametrize("field", ["y", "camera"])
def test_a_replaced_dataset_is_not_mixed_with_the_old_one(tmp_path, field):
    data = rr.from_episodes(
        {"x": np.full(3, n), "y": np.full(3, n), "camera": np.full((3, 64, 64, 3), n, np.uint8)}
        for n in range(2)
    )
    options = {"fps": 10, "video": "lossless", "overwrite": True}
    rr.convert(data, tmp_path / "out", "lerobot", **options)
    opened = rr.open(tmp_path / "out")
    assert opened.select("x", "frame_index").take([5, 0])["x"].tolist() == [1, 0]
    rr.convert(data.subset([1, 0]), tmp_path / "out", "lerobot", **options)
    with pytest.raises(rr.DataError, match="open it again"):
        opened.select("x", field).take([5, 0])
