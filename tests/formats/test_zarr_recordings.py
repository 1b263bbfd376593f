"""Zarr stores of labs' own layouts, and Diffusion Policy's recordings with videos."""

import json
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import FormatContract, assert_same
from tests.formats.trees import end_to_end, save, steps
from tests.helpers import episodes, truncate

LENGTHS = [4, 6, 5]
EPISODES = [steps(number, length) for number, length in enumerate(LENGTHS)]


def write_video(path, count, fps):
    """Write frames whose brightness is 8 times their number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264rgb", Fraction(fps), {"qp": "0", "g": "4"})
        stream.height, stream.width, stream.pix_fmt = 16, 32, "rgb24"
        for number in range(count):
            frame = np.full((16, 32, 3), 8 * number, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def record(folder, video_fps=30, clock=True):
    arrays = {f"data/{name}": values for name, values in end_to_end(EPISODES).items()}
    if clock:
        times = [
            1.7e9 + 60 * number + np.arange(length) / 10 for number, length in enumerate(LENGTHS)
        ]
        arrays["data/timestamp"] = np.concatenate(times)
    save("zarr", folder / "replay_buffer", arrays | {"meta/episode_ends": np.cumsum(LENGTHS)})
    for number, length in enumerate(LENGTHS):
        write_video(folder / f"videos/{number}/0.mp4", length * video_fps // 10 + 2, video_fps)
    return folder


def frames_shown(episode):
    return (episode["camera_0"][:, 0, 0, 0] // 8).tolist()


@pytest.mark.parametrize(
    ("video_fps", "frames"), [(30, [0, 3, 6, 9]), (25, [0, 3, 5, 8]), (10, [0, 1, 2, 3])]
)
def test_each_step_shows_the_frame_of_its_time(tmp_path, video_fps, frames):
    record(tmp_path, video_fps)
    for data in map(rr.open, (tmp_path, tmp_path / "replay_buffer.zarr")):
        assert (data.meta["fps"], data.roles["camera_0"]) == (10, "camera")
        assert [frames_shown(episode)[:4] for episode in data.episodes] == [frames] * 3


@pytest.mark.slow
class TestContractWithVideos(FormatContract):
    @pytest.fixture(scope="class")
    @classmethod
    def source(cls, tmp_path_factory):
        return record(tmp_path_factory.mktemp("robot"))


def test_without_times_the_rate_has_to_be_given(tmp_path):
    record(tmp_path, clock=False)
    with pytest.raises(rr.DataError, match=r"0\.mp4: has 14 frames for 4 steps.*fps="):
        rr.open(tmp_path).episodes[0].read()
    assert frames_shown(rr.open(tmp_path, fps=10).episodes[0]) == [0, 3, 6, 9]


def test_a_short_or_missing_video_costs_only_its_episode(tmp_path):
    write_video(record(tmp_path) / "videos/1/0.mp4", 12, 30)
    write_video(tmp_path / "videos/1/1.mp4", 20, 30)
    shutil.rmtree(tmp_path / "videos/2")
    assert [(f.episode, f.field) for f in rr.check(tmp_path)] == [
        ("1", "camera_0"),
        ("2", "camera_0"),
    ]
    data = rr.open(tmp_path)
    assert (frames_shown(data.episodes[0]), list(data.unread)) == ([0, 3, 6, 9], ["camera_1"])


@pytest.mark.parametrize("lost", ["action/.zarray", "obs/0.0"])
@pytest.mark.parametrize("as_groups", [False, True])
def test_a_damaged_episode_costs_only_itself(tmp_path, lost, as_groups):
    if as_groups:
        arrays = {f"ep{n}/{k}": v for n, episode in enumerate(EPISODES) for k, v in episode.items()}
        source = save("zarr", tmp_path / "all", arrays)
    else:
        for number, episode in enumerate(EPISODES):
            source = save("zarr", tmp_path / f"ep{number}", episode).parent
    truncate(bad := next(source.glob("ep1*")) / lost)
    assert [(fault.episode, fault.file) for fault in rr.check(source)] == [("ep1", str(bad))]
    assert_same(episodes(rr.open(source).subset([0, 2])), EPISODES[::2])


def test_a_header_that_claims_billions_of_rows_is_refused(tmp_path):
    file = save("zarr", tmp_path / "run", EPISODES[0]) / "action/.zarray"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"shape": [3_000_000_000, 2]}))
    with pytest.raises(rr.DataError, match="missing: the store lacks this chunk"):
        rr.open(tmp_path / "run.zarr")
