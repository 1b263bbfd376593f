"""The public column for a camera with a video for each episode."""

import json
import pickle

import pytest

import rollreg as rr
from rollreg.columns import VideoFiles
from tests.formats.lerobot_helpers import numbered_frames, shown_numbers, write_video

SPANS = [range(5), range(5, 14), range(14, 18)]


@pytest.fixture
def files(tmp_path):
    return [write_video(tmp_path / f"{s.start}.mp4", numbered_frames(s)) for s in SPANS]


def dataset(files, lengths=None):
    column = VideoFiles(files, lengths)
    return rr.Dataset({"camera": column}, column.lengths, meta={"fps": 30})


def test_step_i_shows_frame_i(files):
    data, rows = dataset(files), [17, 0, 6, 6, 13, 5]
    assert list(map(len, data.episodes)) == [5, 9, 4]
    assert data.specs["camera"] == rr.Spec((64, 64, 3), "u1", "image")
    assert shown_numbers(data.take(rows)["camera"]) == rows
    assert shown_numbers(pickle.loads(pickle.dumps(data)).take(rows)["camera"]) == rows


def test_converting_to_lerobot_copies_the_video(files, tmp_path):
    rr.convert(dataset(files).subset([2, 0]), out := tmp_path / "out", "lerobot", verify=True)
    feature = json.loads((out / "meta/info.json").read_text())["features"]["camera"]
    assert (feature["dtype"], feature["info"]["video.codec"]) == ("video", "h264")


@pytest.mark.parametrize("lengths", [None, [5, 9, 4]])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda path: path.unlink(), "missing"), (lambda path: path.write_text("no"), "not an mp4")],
)
def test_a_bad_video_spoils_only_its_episode(files, lengths, damage, cause):
    damage(files[0])
    data = dataset(files, lengths)
    with pytest.raises(rr.DataError, match=rf"0\.mp4: .*{cause}"):
        data.episodes[0]["camera"]
    assert shown_numbers(data.episodes[2]["camera"]) == [14, 15, 16, 17]


def test_a_video_of_another_length_or_size_is_a_fault(files):
    write_video(files[2], numbered_frames(range(4), 32))
    column = VideoFiles(files, [5, 8, 4])
    column.check(column.episodes.bounds[:1], deep=False)
    for episode, cause in {1: "9 frames for 8 steps", 2: r"frames of \(32, 32\)"}.items():
        rows = column.episodes.bounds[episode : episode + 1]
        with pytest.raises(rr.DataError, match=cause):
            column.check(rows, deep=False)
        with pytest.raises(rr.DataError, match=cause):
            column.read(rows)


def test_a_video_that_is_replaced_while_open_is_noticed(files):
    data = dataset(files)
    write_video(files[0], numbered_frames(range(100, 105)))
    with pytest.raises(rr.DataError, match=r"0\.mp4: changed after it was opened"):
        data[0]


def test_mistakes(files, tmp_path):
    with pytest.raises(rr.UsageError, match="2 lengths for 3 videos"):
        VideoFiles(files, [5, 9])
    with pytest.raises(rr.UsageError, match="at least one"):
        VideoFiles([])
    with pytest.raises(rr.DataError, match="missing"):
        VideoFiles([tmp_path / "none.mp4"])
