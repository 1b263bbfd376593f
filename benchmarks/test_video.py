"""Shuffled video frames, copied video and many row groups, in LeRobot datasets."""

import itertools
import json
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollreg as rr
from rollreg.codecs import write_clips
from rollreg.columns import ArrayColumn
from rollreg_lerobot import layout_v3

CAMERA, HEIGHT, WIDTH = "observation.images.top", 240, 320
EPISODES, LENGTH = 8, 120


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """LeRobot v2.1, with an H.264 video of a sliding texture for each episode."""
    rng = np.random.default_rng(0)

    def episode():
        texture = rng.integers(256, size=(HEIGHT // 8, (WIDTH + LENGTH) // 8, 3), dtype=np.uint8)
        texture = texture.repeat(8, 0).repeat(8, 1)
        frames = np.stack([texture[:, step : step + WIDTH] for step in range(LENGTH)])
        return {CAMERA: frames, "action": rng.standard_normal((LENGTH, 7), np.float32)}

    folder, options = tmp_path_factory.mktemp("recording"), {"fps": 30, "version": "v2.1"}
    two = rr.from_episodes([episode(), episode()])
    rr.convert(two, folder / "two", "lerobot", video="h264", **options)
    repeated = rr.concat([rr.open(folder / "two")] * (EPISODES // 2))
    rr.convert(repeated, folder / "all", "lerobot", **options)
    return folder / "all"


def seek_and_decode(path, step):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        tick = round(step / stream.average_rate / stream.time_base)
        container.seek(tick, stream=stream)
        frame = next(frame for frame in container.decode(stream) if frame.pts >= tick)
        return frame.to_ndarray(format="rgb24")


@pytest.mark.parametrize("side", ["rollreg", "pyav"])
def test_shuffled_frames(measure, recording, side):
    data, videos = rr.open(recording).select(CAMERA), sorted(recording.rglob("*.mp4"))
    rows = np.random.default_rng(0).permutation(len(data))[:64].reshape(-1, 32)

    def in_pyav(batch):
        return np.stack([seek_and_decode(videos[row // LENGTH], row % LENGTH) for row in batch])

    read = in_pyav if side == "pyav" else lambda batch: data.take(batch)[CAMERA]
    last = measure("video/shuffled", side, lambda out: [read(b) for b in rows][-1], one_cpu=True)
    np.testing.assert_array_equal(last, in_pyav(rows[1]))


@pytest.mark.parametrize("side", ["rollreg", "playing"])
def test_copying_to_v3(measure, recording, side):
    def play(out):
        frames = itertools.chain.from_iterable(map(played, recording.rglob("*.mp4")))
        return sum(1 for _ in frames)

    def copy(out):
        rr.convert(rr.open(recording), out / "v3", "lerobot")
        return json.loads((out / "v3/meta/info.json").read_text())["total_frames"]

    run = copy if side == "rollreg" else play
    assert measure("video/copy", side, run, one_cpu=True) == EPISODES * LENGTH


def mux_clips(path, clips, fps):
    """Do what `write_clips` does, with FFmpeg's muxer."""
    with av.open(str(clips[0].index.file)) as first, av.open(str(path), "w", "mp4") as out:
        stream = out.add_stream_from_template(first.streams.video[0], opaque=True)
        written, period = 0, 1 / Fraction(fps)
        for clip in clips:
            index = clip.index
            with index.file.reader() as reader:
                for number, frame in zip(clip.packets, clip.order().tolist(), strict=True):
                    packet = av.Packet(index.read_data(reader, number))
                    packet.stream, packet.time_base = stream, period
                    packet.pts = written + frame
                    packet.dts = written + number - clip.packets.start - 4
                    packet.is_keyframe = index.closed.item(number)
                    out.mux(packet)
            written += len(clip.packets)


@pytest.fixture(scope="module")
def long_episodes(recording, tmp_path_factory):
    """Eight episodes of 3,840 steps, which is two minutes each."""
    video = tmp_path_factory.mktemp("long") / "episode.mp4"
    index = rr.codecs.PacketIndex(rr.locate(next(recording.rglob("*.mp4"))))
    write_clips(video, [rr.codecs.Clip(index)] * 32, 30)
    camera = rr.columns.VideoFiles([video] * 8)
    return rr.Dataset({CAMERA: camera}, camera.lengths, meta={"fps": 30})


@pytest.mark.parametrize("side", ["rollreg", "muxer"])
def test_the_mp4_header_from_arrays(measure, long_episodes, monkeypatch, side):
    def convert(out):
        with monkeypatch.context() as patch:
            patch.setattr(layout_v3, "write_clips", mux_clips if side == "muxer" else write_clips)
            return rr.convert(long_episodes, out / "v3", "lerobot").written

    assert measure("video/mp4-header", side, convert, one_cpu=True) == 8


@pytest.mark.parametrize("side", ["rollreg", "packed"])
def test_writing_short_episodes(measure, side):
    values = np.random.default_rng(0).random((20_000, 7), np.float32)
    columns = dict.fromkeys(["observation.state", "action"], ArrayColumn(values))
    data = rr.Dataset(columns, [10] * 2000, meta={"fps": 10})

    def convert(out):
        return rr.convert(data, out / "all", "lerobot" if side == "rollreg" else side).written

    assert measure("lerobot/short-episodes", side, convert, one_cpu=True) == 2000


def played(path):
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


@pytest.fixture(scope="module")
def many_row_groups(tmp_path_factory):
    """LeRobot v3.0 as it is recorded, with one table that has a row group for each episode."""
    root, count, length = tmp_path_factory.mktemp("groups") / "data", 2000, 20
    actions = np.random.default_rng(0).standard_normal((count * length, 7), np.float32)
    rr.convert(rr.from_episodes([{"action": actions}]), root, "lerobot", fps=30)
    (root / "meta/rollreg.jsonl").unlink()
    (table,), (listing,) = root.glob("data/*/*"), root.glob("meta/episodes/*/*")
    steps, numbers = pq.read_table(table), np.arange(count)
    place = steps.column_names.index("episode_index")
    steps = steps.set_column(place, "episode_index", [numbers.repeat(length)])
    pq.write_table(steps, table, row_group_size=length)
    columns = {"episode_index": numbers, "length": np.full(count, length)}
    columns |= {"dataset_from_index": numbers * length, "dataset_to_index": (numbers + 1) * length}
    pq.write_table(pa.table(columns), listing)
    return root, table


@pytest.mark.parametrize("side", ["rollreg", "pyarrow"])
def test_a_row_group_for_each_episode(measure, many_row_groups, side):
    root, table = many_row_groups
    read = {"rollreg": lambda: rr.open(root)[:], "pyarrow": lambda: pq.read_table(table)}[side]
    assert measure("lerobot/row-groups", side, lambda out: len(read()["action"])) == 40_000
