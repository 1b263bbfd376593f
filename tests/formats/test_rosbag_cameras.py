"""The cameras of a bag give RGB frames, whatever their encoding."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import rollreg as rr
from rollreg.codecs import decode_image, encode_png
from rollreg.testing import assert_same
from tests.formats.bags import compressed, counting, image, message, open_bag

FRAMES = np.random.default_rng(0).integers(256, size=(8, 16, 24, 3), dtype=np.uint8)
RGB, GREY = FRAMES[0], FRAMES[0, ..., :1]
OPAQUE = np.dstack([RGB, np.full_like(GREY, 255)])


def frame_of(folder, value):
    return open_bag(folder, [(time, "/cam", value) for time in (0, 100)])[1]["cam"]


def jpeg(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("encoding", "stored", "expected"),
    [
        ("bgr8", RGB[..., ::-1], RGB),
        ("rgba8", OPAQUE, RGB),
        ("bgra8", OPAQUE[..., [2, 1, 0, 3]], RGB),
        ("bgra8", RGB[..., [2, 1, 0, 0]], RGB[..., [0, 1, 2, 0]]),
        ("mono8", GREY, GREY),
        ("16UC1", (GREY.astype("u2") * 3).astype(">u2"), GREY.astype("u2") * 3),
        ("32FC1", GREY.astype("f4"), GREY.astype("f4")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("padding", [0, 3])
def test_encodings_and_strides(tmp_path, encoding, stored, expected, padding):
    assert_same(frame_of(tmp_path, image(stored, encoding, padding)), expected)


def test_an_alpha_that_was_dropped_may_not_start_to_mean_something(tmp_path):
    frames = [OPAQUE, RGB[..., [0, 1, 2, 0]], OPAQUE, OPAQUE, OPAQUE]
    data = open_bag(
        tmp_path, [(n, "/cam", image(frame, "rgba8")) for n, frame in enumerate(frames)]
    )
    with pytest.raises(rr.DataError, match=r"/cam for step 1.*alpha is not 255"):
        data[1]


def test_encodings_say_which_images_are_depth(tmp_path):
    images = {"/a": image(GREY.astype("u2"), "16UC1"), "/b": image(RGB)}
    data = open_bag(tmp_path, [(time, *pair) for time in (0, 1) for pair in images.items()])
    assert dict(data.roles) == {"a": "depth", "b": "camera"}


def test_an_unknown_encoding_is_unread(tmp_path):
    frames = [(time, "/cam", image(GREY, "martian")) for time in (0, 1)]
    assert "'martian'" in open_bag(tmp_path, frames + counting("/x", [0, 1])).unread["/cam"]


BLOCKS = RGB[::2, ::2].repeat(2, 0).repeat(2, 1)  # Sharing its chroma costs such a frame nothing.
_BT601 = [[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]
Y, U, V = (
    (BLOCKS / 255 @ np.transpose(_BT601) + [16, 128, 128]).round().astype("u1").transpose(2, 0, 1)
)


def interleaved(*planes):
    return np.dstack(planes).reshape(len(planes[0]), -1)


def sized(value, **sizes):
    return value | {"values": value["values"] | {"height": 16, "width": 24} | sizes}


NV12 = np.vstack([Y, interleaved(U[::2, ::2], V[::2, ::2])])
YUV_IMAGES = {
    "yuyv": image(np.dstack([Y, interleaved(U[:, ::2], V[:, ::2])]), "yuv422_yuy2", 4),
    "uyvy": image(np.dstack([interleaved(U[:, ::2], V[:, ::2]), Y]), "yuv422"),
    "nv12": sized(image(NV12, "nv12", 8)),
    "nv12, chroma in the height": image(NV12, "NV12"),
    "nv12, chroma in the step": sized(image(NV12, "nv12"), step=36),
    "nv21": sized(image(np.vstack([Y, interleaved(V[::2, ::2], U[::2, ::2])]), "nv21")),
    "nv24": sized(image(np.vstack([Y, interleaved(U, V).reshape(-1, 24)]), "nv24")),
}


@pytest.mark.parametrize("name", YUV_IMAGES)
def test_yuv(tmp_path, name):
    assert abs(frame_of(tmp_path, YUV_IMAGES[name]).astype(int) - BLOCKS).max() <= 2


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(tmp_path, pattern):
    ramp = (np.add.outer(np.arange(16), np.arange(24))[..., None] * [2, 4, 6]).astype("u1")
    channel = np.tile(np.reshape(["rgb".index(colour) for colour in pattern], (2, 2)), (8, 12))
    mosaic = np.take_along_axis(ramp, channel[..., None], 2)
    for value in (
        image(mosaic, f"bayer_{pattern}8"),
        compressed(encode_png(mosaic), f"bayer_{pattern}8; png compressed "),
    ):
        assert_same(frame_of(tmp_path, value)[1:-1, 1:-1], ramp[1:-1, 1:-1])


def test_the_kernels_equal_their_twins():
    from rollreg_rosbag import colour

    y, u, v = RGB.transpose(2, 0, 1)
    for chroma in (np.s_[:, :], np.s_[:, ::2], np.s_[::2, ::2]):
        planes = y, u[chroma], v[chroma]
        assert_same(colour.yuv_to_rgb(*planes), colour.yuv_to_rgb_in_numpy(*planes))
    for pattern in ("rggb", "bggr", "gbrg", "grbg"):
        for mosaic in (y, y[:5, :3].astype("u2") * 257):
            assert_same(colour.demosaic(mosaic, pattern), colour.demosaic_in_numpy(mosaic, pattern))
    with pytest.raises(ValueError, match="cannot share its chroma"):
        colour.yuv_to_rgb(y, u[:, :11], v[:, :11])


def test_compressed_frames_pass_through(tmp_path):
    files, depth = list(map(jpeg, FRAMES)), GREY.astype("u2") * 200
    stored_depth = compressed(bytes(12) + encode_png(depth), "16UC1; compressedDepth png")
    messages = [(100 * n, "/cam", compressed(file)) for n, file in enumerate(files)]
    messages += [(100 * n, "/depth", stored_depth) for n in range(8)]
    (episode,) = open_bag(tmp_path, messages).episodes
    assert list(map(bytes, episode.encoded("cam", 2, 5))) == files[2:5]
    assert np.array_equal(episode["cam"], [decode_image(file, "") for file in files])
    assert_same(episode["depth"][3], depth)


@pytest.mark.parametrize(
    ("format", "stored", "passes_through"),
    [
        ("rgb8; png compressed bgr8", RGB, True),
        ("rgb8; png compressed rgb8", RGB[..., ::-1], False),
        ("bgra8; png compressed bgra8", OPAQUE, False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_format_says_the_colour_order(tmp_path, format, stored, passes_through):
    value = compressed(encode_png(np.ascontiguousarray(stored)), format)
    (episode,) = open_bag(tmp_path, [(time, "/cam", value) for time in (0, 100)]).episodes
    assert_same(episode["cam"][1], RGB)
    assert (episode.encoded("cam", 0, 2) is not None) == passes_through


def test_float_depth_is_stored_as_inverse_distances(tmp_path):
    stored = struct.pack("<iff", 0, 100, -10) + encode_png(np.array([[[0], [40], [90]]], "u2"))
    frame = frame_of(tmp_path, compressed(stored, "32FC1; compressedDepth png"))
    assert_same(frame.ravel(), np.array([np.nan, 2, 1], "f4"))


def stream(codec, settings="bframes=0"):
    """The packets of twelve grey frames that get brighter, with a key frame in every four."""
    library = {"h264": "x264", "hevc": "x265"}[codec]
    encoder = av.CodecContext.create(f"lib{library}", "w")
    encoder.height, encoder.width, encoder.pix_fmt = 64, 128, "yuv420p"
    encoder.time_base, encoder.thread_count = Fraction(1, 10), 1
    quiet = ":log-level=none:open-gop=0:pools=none" * (codec == "hevc")
    encoder.options = {f"{library}-params": f"keyint=4:min-keyint=4:scenecut=0:{settings}{quiet}"}
    packets = []
    for number in range(12):
        frame = av.VideoFrame.from_ndarray(np.full((64, 128, 3), 20 * number, "u1"), format="rgb24")
        frame.pts = number
        packets += encoder.encode(frame)
    return [bytes(packet) for packet in packets + encoder.encode(None)]


def published(packets, format):
    return [(100 * n, "/cam", compressed(packet, format)) for n, packet in enumerate(packets)]


def numbers(frames):
    return (frames.mean(axis=(1, 2, 3)) / 20).round().tolist()


@pytest.mark.parametrize(("codec", "format"), [("h264", "h264"), ("hevc", "h265")])
def test_video_is_read_in_any_order_and_copied(tmp_path, codec, format):
    packets = stream(codec)
    data = open_bag(tmp_path, published(packets, format))
    assert numbers(data.take([11, 2, 7, 0, 7])["cam"]) == [11, 2, 7, 0, 7]
    rr.convert(data, tmp_path / "out", "lerobot")
    assert_same(rr.open(tmp_path / "out")[:]["cam"], data[:]["cam"])
    (video,) = (tmp_path / "out").rglob("*.mp4")
    assert all(packet[-6:] in video.read_bytes() for packet in packets)


def test_video_starts_at_its_first_key_frame_and_parameters_may_come_apart(tmp_path):
    packets = stream("h264")[1:]
    split = packets[3].index(b"\0\0\1\x65")
    packets[3:4] = packets[3][:split], packets[3][split:]
    no_time = message("builtin_interfaces/Time", sec=0, nanosec=0)
    values = {"timestamp": no_time, "frame_id": "", "format": "h264"}
    sent = [
        message("foxglove_msgs/CompressedVideo", data=np.frombuffer(p, "u1"), **values)
        for p in packets
    ]
    data = open_bag(tmp_path, [(100 * n, "/cam", value) for n, value in enumerate(sent)], "sqlite3")
    assert numbers(data[:]["cam"]) == list(range(4, 12))


def test_video_with_b_frames_is_refused(tmp_path):
    with pytest.raises(rr.DataError, match="B-frames"):
        open_bag(tmp_path, published(stream("h264", "bframes=2:b-adapt=0"), "h264"))
