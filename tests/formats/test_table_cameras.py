"""The images and videos that belong to a table."""

import shutil

import pytest

import rollreg as rr
from tests.formats import table_data as data
from tests.formats.table_data import NUMBERS, assert_steps, steps, write_table


def write_images(root, cell, file, table="ep{e}/log.csv"):
    for e, numbers in enumerate(NUMBERS):
        rows = steps(numbers)
        for t, (row, number) in enumerate(zip(rows, numbers, strict=True)):
            row |= {"image": cell.format(e=e, t=t)} if cell else {}
            data.write_image(root / file.format(e=e, t=t), number)
        write_table(root / table.format(e=e), rows)
    return root


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("rgb/{t}.png", "ep{e}/rgb/{t}.png"),
        (".\\rgb\\{t}.PNG", "ep{e}/rgb/{t}.PNG"),
        ("ep{e}/rgb/{t}.png", "ep{e}/rgb/{t}.png"),
        ("../frames/{e}_{t}.png", "frames/{e}_{t}.png"),
        ("/home/lab/data/ep{e}/rgb/{t}.png", "ep{e}/rgb/{t}.png"),
        ("C:\\runs\\IMG\\{t}.png", "ep{e}/IMG/{t}.png"),
        ("caf\u00e9/{t}.png", "ep{e}/cafe\u0301/{t}.png"),
        ("{t}.png", "ep{e}/frames/{t}.png"),
        (None, "ep{e}/image/frame_{t}.png"),
        (None, "image/{e}/{t}.png"),
    ],
)
def test_images_are_found_however_the_table_names_them(tmp_path, cell, file):
    found = rr.open(write_images(tmp_path, cell, file))
    assert_steps(found, {"image": 0})
    assert not found.unread
    last = (tmp_path / file.format(e=0, t=10)).read_bytes()
    assert bytes(found.episodes[0].encoded("image")[10]) == last


def test_a_missing_image_is_a_fault_of_its_episode_only(tmp_path):
    write_images(tmp_path, "/old/ep{e}/{t}.png", "ep{e}/{t}.png")
    (tmp_path / "ep0/5.png").unlink()
    for file in (tmp_path / "ep1").glob("*.png"):
        file.unlink()
    assert {fault.episode for fault in rr.check(tmp_path)} == {"ep0", "ep1"}
    assert_steps(rr.open(tmp_path).subset([2]), {"image": 0}, NUMBERS[2:])


@pytest.mark.parametrize("cell", ["../../{t}.png", "{outside}/{t}.png"])
def test_no_path_leads_out_of_the_dataset(tmp_path, cell):
    root = write_images(tmp_path / "data", cell.replace("{outside}", str(tmp_path)), "../{t}.png")
    with pytest.raises(rr.DataError, match=r"log\.csv: found no .* below"):
        rr.open(root)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """For each episode, a video of its numbers, and one of those plus 500."""
    folder = tmp_path_factory.mktemp("videos")
    for e, numbers in enumerate(NUMBERS):
        for camera in (0, 1):
            data.write_video(folder / f"{e}-{camera}.mp4", numbers + 500 * camera)
    return lambda e, camera=0: (folder / f"{e}-{camera}.mp4").read_bytes()


@pytest.mark.parametrize(
    ("table", "video", "cameras"),
    [
        ("ep{e}/log.csv", "ep{e}/cam{c}.mp4", ["cam0", "cam1"]),
        ("ep{e}/log.csv", "ep{e}/ep{e}_cam{c}.mp4", ["cam0", "cam1"]),
        ("ep{e}/log.csv", "ep{e}/top_2024-05-0{e}.mp4", ["top"]),
        ("episode_{e}.csv", "episode_{e}.mp4", ["video"]),
        ("{word}.jsonl", "{word}_wrist.mp4", ["wrist"]),
        ("logs/run_{e}.csv", "videos/00{e}/{c}.mp4", ["videos/0", "videos/1"]),
        (None, "front/{e}.mp4", ["front"]),
    ],
)
def test_each_video_finds_its_episode_and_camera(tmp_path, videos, table, video, cameras):
    for e, numbers in enumerate(NUMBERS):
        names = {"e": e, "word": ["lift", "push", "wipe"][e]}
        if table:
            write_table(tmp_path / table.format(**names), steps(numbers))
        for camera in range(len(cameras)):
            data.write(tmp_path / video.format(c=camera, **names), videos(e, camera))
    if not table:
        rows = [{"episode": e} | row for e, own in enumerate(NUMBERS) for row in steps(own)]
        write_table(tmp_path / "log.csv", rows)
    found = rr.open(tmp_path)
    assert_steps(found, dict(zip(cameras, (0, 500), strict=False)))
    assert not found.unread
    assert found.episodes[1].video_frames(cameras[0])


def test_one_video_for_a_log_of_several_episodes(tmp_path):
    rows = [{"episode": e} | row for e, own in enumerate(NUMBERS) for row in steps(own)]
    rows.sort(key=lambda row: row["state"][0] % 100)
    data.write_video(tmp_path / "top.mp4", [row["state"][0] for row in rows])
    assert_steps(rr.open(write_table(tmp_path / "log.csv", rows)), {"top": 0})


@pytest.fixture
def root(tmp_path, videos):
    for e, numbers in enumerate(NUMBERS):
        write_table(tmp_path / f"ep{e}.csv", steps(numbers))
        data.write(tmp_path / f"ep{e}.mp4", videos(e))
    return tmp_path


def test_a_lone_table_takes_only_its_own_video(root):
    assert_steps(rr.open(root / "ep1.csv"), {"video": 0}, NUMBERS[1:2])


def test_a_video_that_is_missing_or_too_short_is_a_fault_of_its_episode(root):
    (root / "ep1.mp4").rename(root / "ep2.mp4")
    faults = {fault.episode: fault.message for fault in rr.check(root)}
    assert faults.keys() == {"ep1", "ep2"}
    assert (faults["ep1"][:7], faults["ep2"]) == ("missing", "has 4 frames for 12 steps")


def test_footage_that_fits_no_table_is_unread(root, videos):
    for e in range(3):
        data.write(root / f"ep{e}_slow.mp4", videos((e + 1) % 3))
    shutil.copy(root / "ep0.mp4", root / "ep7.mp4")
    found = rr.open(root)
    assert_steps(found, {"video": 0})
    assert found.unread == {
        "slow": "ep0_slow.mp4 has 4 frames for 11 rows",
        "ep7.mp4": "stray: it belongs to none of the tables",
    }


def test_frames_show_that_a_table_was_cut_between_rows_or_deleted(tmp_path):
    write_images(tmp_path, "rgb/{t}.png", "ep{e}/rgb/{t}.png")
    cut, deleted = tmp_path / "ep0/log.csv", tmp_path / "ep1/log.csv"
    cut.write_text("".join(cut.read_text().splitlines(True)[:-2]))
    deleted.unlink()
    assert rr.open(tmp_path).unread == {
        "rest of ep0/rgb": "no row names 2 of its images, such as 9.png",
        "ep1/rgb": "missing: ep1/rgb has no table",
    }
    assert {fault.file for fault in rr.check(tmp_path)} == {str(cut), str(deleted)}
