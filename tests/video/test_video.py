"""Indexing, decoding and copying video, compared with what PyAV plays."""

import itertools
import multiprocessing
import os
import platform
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

import rollreg as rr
from rollreg.codecs.video import decoding as video_decoding
from rollreg.codecs.video import encoding, index_memory, packet_index
from rollreg.codecs.video.clips import Clip, write_clips
from rollreg.codecs.video.colour import RgbConverter
from rollreg.codecs.video.decoding import decode_frames
from rollreg.codecs.video.editing import VideoEdit
from rollreg.codecs.video.packet_index import PacketIndex
from rollreg.codecs.video.planes import pack
from rollreg.codecs.video.sample_table import Track, read_track
from rollreg.kernels.yuv import yuv_to_rgb
from rollreg.testing import assert_same
from tests.formats.lerobot_helpers import (
    ENCODINGS,
    moving,
    numbered_frames,
    played,
    rotate,
    write_video,
)

FRAMES = 40

IS_X86 = platform.machine() == "x86_64"  # Elsewhere, FFmpeg rounds RGB in other ways.


def index_of(path):
    return PacketIndex(rr.locate(path))


def decoded(index, frames):
    return np.stack(list(decode_frames(index, frames, "camera")))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    options = ENCODINGS | {
        "header first": {"muxer": {"movflags": "faststart"}},
        "fragmented": {"muxer": {"movflags": "frag_keyframe+empty_moov"}, "g": "8"},
        "late start": {"ticks": range(90, 90 + FRAMES)},
        "hidden start": {"ticks": range(-5, FRAMES - 5)},
        "uneven": {"ticks": [n * 3 + n % 2 for n in range(FRAMES)]},
        "bt709": {"colorspace": "bt709", "color_range": "pc"},
    }
    return {n: write_video(folder / f"{n}.mp4", moving(), **own) for n, own in options.items()}


@pytest.fixture(autouse=True)
def no_idle_decoders():
    video_decoding._IDLE.clear()


def test_any_frames_equal_those_that_are_played(videos):
    rng = np.random.default_rng(0)
    for name, path in videos.items():
        index, expected = index_of(path), played(path)
        assert len(index) == len(expected) == (FRAMES - 5 if name == "hidden start" else FRAMES)
        singles = ([frame] for frame in [*range(len(index)), *rng.permutation(len(index)).tolist()])
        several = (np.unique(rng.integers(len(index), size=n)).tolist() for n in (2, 5, 9, 99))
        for frames in (*singles, *several):
            assert np.array_equal(decoded(index, frames), expected[frames]), (name, frames)


def test_the_header_lists_the_packets_that_ffmpeg_reads(videos, monkeypatch):
    from_header = {name: index_of(path) for name, path in videos.items()}
    for name, index in from_header.items():
        with index.file.reader() as reader:
            listed = read_track(reader, 0).packets is not None
        assert listed == (name not in ("fragmented", "hidden start"))
    monkeypatch.setattr(packet_index, "read_track", lambda reader, track: Track(None, None, {}))
    for name, path in videos.items():
        for key, value in vars(index_of(path)).items():
            if isinstance(value, np.ndarray):
                assert np.array_equal(value, vars(from_header[name])[key]), (name, key)


def test_a_video_after_a_sound_track(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        sound = container.add_stream("aac", 8000, layout="mono")
        video = container.add_stream("libx264", 8, width=64, height=64)
        for number, pixels in enumerate(moving(12)):
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 1024), "f4"), "fltp", "mono")
            samples.rate, samples.pts = 8000, number * 1024
            container.mux(sound.encode(samples))
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux([*sound.encode(None), *video.encode(None)])
    assert_same(decoded(index_of(tmp_path / "a.mp4"), range(12)), played(tmp_path / "a.mp4"))
    write_clips(tmp_path / "silent.mp4", [Clip(index_of(tmp_path / "a.mp4"))], 8)
    assert_same(played(tmp_path / "silent.mp4"), played(tmp_path / "a.mp4"))


@pytest.fixture
def packets_read(monkeypatch):
    numbers, read = [], PacketIndex.read_packet
    monkeypatch.setattr(
        PacketIndex, "read_packet", lambda *args: numbers.append(args[2]) or read(*args)
    )
    return numbers


def test_reading_on_goes_on_from_where_the_last_read_stopped(videos, packets_read):
    index = index_of(videos["one group"])
    for frame in range(FRAMES):
        decoded(index, [frame])
    assert packets_read == list(range(FRAMES))


def test_a_frame_costs_only_its_group(videos, packets_read):
    decoded(index_of(videos["short groups"]), [7, 20, 21])
    assert packets_read == [6, 7, 20, 21]


def test_decoders_hold_no_file_and_are_bounded(videos, monkeypatch):
    index, before = index_of(videos["av1"]), len(os.listdir("/proc/self/fd"))
    monkeypatch.setattr(video_decoding, "MAX_IDLE_DECODERS", 5)
    for camera in [0, 0, 0, 1]:
        list(decode_frames(index, [3], camera))
    assert len(video_decoding._IDLE.decoders) == 2
    for camera in range(9):
        list(decode_frames(index, [3], camera))
    assert [decoder.camera for decoder in video_decoding._IDLE.decoders] == [4, 5, 6, 7, 8]
    monkeypatch.setattr(
        video_decoding, "MAX_IDLE_BYTES", 2 * video_decoding._IDLE.decoders[0].nbytes
    )
    list(decode_frames(index, [3], 0))
    assert len(video_decoding._IDLE.decoders) == 2
    assert len(os.listdir("/proc/self/fd")) == before


def test_threads_and_forked_children_decode_rightly(videos):
    index, expected = index_of(videos["open groups"]), played(videos["open groups"])

    def read_all():
        with ThreadPoolExecutor(4) as pool:
            assert_same(
                np.concatenate(list(pool.map(lambda n: decoded(index, [n]), range(FRAMES)))),
                expected,
            )

    read_all()
    with video_decoding._IDLE._lock:  # As if another thread held it at the fork.
        (child := multiprocessing.get_context("fork").Process(target=read_all)).start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_parameters_within_one_file_do_not_reach_the_next(tmp_path):
    """LeRobot's merging leaves files whose packets have other parameters than their header."""
    plain = write_video(tmp_path / "plain.mp4", moving(6), crf="20")
    other = write_video(
        tmp_path / "other.mp4", moving(6, 1), **{"crf": "35", "x264-params": "repeat-headers=1"}
    )
    with (
        av.open(str(plain)) as first,
        av.open(str(other)) as second,
        av.open(str(tmp_path / "mixed.mp4"), "w") as out,
    ):
        stream = out.add_stream_from_template(first.streams.video[0], opaque=True)
        for packet in second.demux(video=0):
            if packet.size:
                packet.stream = stream
                out.mux(packet)
    indexes = [index_of(tmp_path / "mixed.mp4"), index_of(plain)]
    assert indexes[0].format == indexes[1].format
    assert_same(decoded(indexes[0], range(6)), played(other))
    assert_same(decoded(indexes[1], range(6)), played(plain))
    assert Clip(indexes[0]).settings() != Clip(indexes[1]).settings()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ENCODINGS, "hidden start", "uneven", "bt709", "fragmented"])
def test_every_copyable_clip_plays_the_same_when_joined(videos, tmp_path, name):
    index, expected = index_of(videos[name]), played(videos[name])
    spans = [range(a, b) for a in range(len(index)) for b in range(a + 1, min(a + 15, len(index)))]
    clips = [
        clip for span in spans if (clip := Clip(index, span).copyable()) and clip.frames == span
    ][::-1]
    if name == "hidden start":
        assert not any(clip.frames.start == 0 for clip in clips)
        return
    write_clips(tmp_path / "joined.mp4", [*clips, Clip(index)], 12.5)
    frames = [frame for clip in clips for frame in clip.frames] + list(range(len(index)))
    assert_same(played(tmp_path / "joined.mp4"), expected[frames])
    joined = index_of(tmp_path / "joined.mp4")
    assert_same(joined.times, np.arange(len(frames)) / 12.5, atol=1e-9)
    assert_same(decoded(joined, range(0, len(frames), 7)), expected[frames[::7]])


def test_a_clip_grows_or_shrinks_to_one_that_can_be_copied(tmp_path):
    options = {"x264-params": "keyint=8:scenecut=0:bframes=3:b-adapt=0"}
    index = index_of(write_video(tmp_path / "a.mp4", numbered_frames(range(16)), **options))
    assert Clip(index, range(8, 13)).copyable().frames == range(8, 13)
    assert Clip(index, range(9, 13)).copyable() is None
    assert Clip(index, range(3, 11)).copyable().frames == range(8, 9)
    assert Clip(index, range(9, 11)).copyable(before=5, after=5).frames == range(8, 13)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["short groups", "open groups", "hevc", "av1", "bt709", "hidden start"]
)
@pytest.mark.parametrize("margins", [False, True])
def test_an_edit_plays_the_frames_that_were_asked_for(videos, tmp_path, name, margins):
    index, frames = index_of(videos[name]), np.r_[3:13, 12, 25:34]
    edit = VideoEdit(index, frames, margins=margins)
    edit.encode(stem := tmp_path / "patch", 30)
    write_clips(tmp_path / "edited.mp4", edit.clips(stem), 30)
    expected, own = played(videos[name])[frames], edit.lead + np.arange(len(frames))
    assert_same(played(tmp_path / "edited.mp4")[own], expected)
    backwards = [decoded(index_of(tmp_path / "edited.mp4"), [n]) for n in own[::-1].tolist()]
    assert_same(np.concatenate(backwards), expected[::-1])


def test_lossless_frames_stay_exact_when_ffmpeg_joins_them_to_lossy_ones(videos, tmp_path):
    """This is how LeRobot merges datasets, and converts them from v2.1."""
    source = videos["one group"]
    edit = VideoEdit(index_of(source), np.arange(3, 20))
    edit.encode(stem := tmp_path / "patch", 30)
    write_clips(tmp_path / "edited.mp4", edit.clips(stem), 30)
    (listing := tmp_path / "list").write_text(f"file '{source}'\nfile edited.mp4\n" * 2)
    with av.open(str(listing), format="concat", options={"safe": "0"}) as joined:
        frames = [frame.to_ndarray(format="rgb24") for frame in joined.decode(video=0)]
    assert_same(np.stack(frames), played(source)[[*range(FRAMES), *range(3, 20)] * 2])


def test_a_patch_is_exact_when_frames_are_decoded_on_several_threads(videos, tmp_path):
    index = index_of(videos["short groups"])
    edit = VideoEdit(index_of(videos["one group"]), np.arange(3, 20))
    edit.encode(stem := tmp_path / "patch", 30)
    (patch,) = edit.clips(stem)
    patch.is_patch = True
    write_clips(tmp_path / "edited.mp4", [Clip(index), patch, Clip(index)], 30)
    with av.open(str(tmp_path / "edited.mp4")) as container:
        container.streams.video[0].thread_type = "FRAME"
        container.streams.video[0].thread_count = 3
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    lossy = played(videos["short groups"])
    assert_same(np.stack(frames), np.concatenate([lossy, played(videos["one group"])[3:20], lossy]))


def test_an_encoder_that_is_not_exact_is_noticed(videos, tmp_path, monkeypatch):
    monkeypatch.setitem(encoding._SELF_CONTAINED_H264, "qp", "30")
    with pytest.raises(rr.OutputError, match="video=lossless"):
        VideoEdit(index_of(videos["one group"]), np.arange(3, 6)).encode(tmp_path / "patch", 30)


@pytest.mark.parametrize("name", ["libx264", "libx265"])
def test_intra_refresh_gives_the_right_pixels_in_any_order(tmp_path, name):
    settings = "intra-refresh=1:keyint=8:bframes=0:ref=1:scenecut=0"
    options = (
        {"x264-params": settings}
        if name == "libx264"
        else {"x265-params": f"{settings}:log-level=none"}
    )
    index = index_of(path := write_video(tmp_path / "a.mp4", moving(), name, **options))
    backwards = [decoded(index, [number]) for number in reversed(range(FRAMES))]
    assert_same(np.concatenate(backwards), played(path)[::-1])


@pytest.mark.parametrize("turns", range(4))
def test_a_rotation_is_applied_and_copied(tmp_path, turns):
    upright = played(path := write_video(tmp_path / "a.mp4", moving(4)[:, :32]))
    rotate(path, turns)
    with av.open(str(path)) as container:
        assert next(container.decode(video=0)).rotation % 360 == 90 * turns
    column, expected = rr.columns.VideoFiles([path]), np.rot90(upright, turns, (1, 2))
    assert_same(column.read(range(4)), expected)
    data = rr.Dataset({"camera": column}, meta={"fps": 30})
    assert_same(data.take([3, 0, 2])["camera"], expected[[3, 0, 2]])  # Through the decoded cache.
    for name, view in {"whole": data, "gaps": data.keep_steps(lambda _: [1, 3])}.items():
        rr.convert(view, tmp_path / name, "lerobot", verify=True)


def test_planes_give_the_same_pixels_in_half_the_bytes(videos, tmp_path):
    narrow = write_video(tmp_path / "narrow.mp4", moving(3)[:, :22, :38])
    for path in (*videos.values(), narrow):
        column = rr.columns.VideoFiles([path])
        assert_same(rr.Dataset({"x": column}).take([2, 0])["x"], column.read([2, 0]))
        if IS_X86:
            planes, to_rgb = column.compact()
            assert planes.spec.nbytes < 0.55 * column.spec.nbytes
            assert_same(to_rgb(planes.read([2, 0])), column.read([2, 0]))


@pytest.mark.parametrize("layout", ["yuv420p", "yuvj420p"])
def test_a_frame_is_packed_only_if_that_keeps_its_pixels(layout):
    stored, to_rgb = np.random.default_rng(0).integers(0, 256, (90, 66), np.uint8), RgbConverter()
    for matrix, levels in itertools.product([2, 1, 5, 4, 6, 9, 7], [1, 2]):
        frame = av.VideoFrame.from_ndarray(stored, layout)
        frame.colorspace, frame.color_range = matrix, levels
        assert_same(expected := to_rgb(frame), RgbConverter()(frame))  # No matrix lingers.
        if (packed := pack(frame)) is not None:
            assert_same(yuv_to_rgb(packed[None], (60, 66))[0], expected)
        assert not IS_X86 or (packed is None) == (matrix in (4, 7))


def test_videos_that_cannot_all_be_packed_read_right_when_shuffled(tmp_path):
    paths = [write_video(tmp_path / f"{turns}.mp4", moving(4)) for turns in (0, 2)]
    rotate(paths[1], 2)
    data, rows = rr.Dataset({"x": rr.columns.VideoFiles(paths)}, [4, 4]), [6, 1, 4, 2]
    for _ in range(2):
        assert_same(data.take(rows)["x"], data[:]["x"][rows])


def test_past_a_budget_indexes_are_mapped_from_the_cache(videos, monkeypatch):
    monkeypatch.setattr(index_memory, "_MAPPED_BYTES", 100)
    monkeypatch.setattr(index_memory.ARRAYS_IN_MEMORY, "budget", 0)
    index, expected = index_of(path := videos["open groups"]), played(videos["open groups"])
    assert index.nbytes == 100
    assert_same(decoded(index, range(FRAMES)), expected)
    cached = rr.codecs.cached_file(rr.locate(path), "packet index 1", None)
    del index
    cached.write_bytes(bytes(cached.stat().st_size))
    assert_same(decoded(index_of(path), range(FRAMES)), expected)
