"""Zarr stores and ROS bags, beside plain loops over the libraries that their users have."""

import io
import shutil

import numcodecs
import numpy as np
import pytest
import simplejpeg
import zarr
from PIL import Image
from rosbags.highlevel import AnyReader

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg.testing import assert_same
from rollreg_rosbag import colour
from tests.formats import bags
from tests.helpers import ROOT, python

BATCH, HORIZON, OBSERVED = 32, 16, 2
STORES = {
    # Push-T's chunks, and the ones that Diffusion Policy cuts by default.
    "push-t": ("float32", 161, numcodecs.Blosc("zstd", 5, numcodecs.Blosc.BITSHUFFLE)),
    "lz4": ("uint8", 73, numcodecs.Blosc("lz4", 5, numcodecs.Blosc.NOSHUFFLE)),
}


@pytest.fixture(scope="module", params=STORES)
def store(request, tmp_path_factory):
    """The name and path of a store whose frames are too large to be kept decoded."""
    dtype, rows, compressor = STORES[request.param]
    (episode,) = toy_episodes(1, steps=rows, size=96)
    count = (40 << 20) // episode["image"].astype(dtype).nbytes + 1
    root = zarr.open_group(path := tmp_path_factory.mktemp("store"), mode="w", zarr_format=2)
    arrays = {"img": episode["image"].astype(dtype), "action": episode["action"]}
    for name, values in arrays.items():
        whole = np.concatenate([values] * count)
        root.create_array(f"data/{name}", data=whole, chunks=values.shape, compressors=compressor)
    root.create_array("meta/episode_ends", data=rows * np.arange(1, count + 1))
    return request.param, path


@pytest.mark.parametrize("side", ["rollreg", "zarr"])
def test_shuffled_windows_from_zarr(measure, store, side):
    name, path = store
    samples = rr.open(path).windows({"img": range(OBSERVED), "action": range(HORIZON)})
    root = zarr.open_group(path, mode="r")
    frames, actions, ends = root["data/img"], root["data/action"], root["meta/episode_ends"][:]
    anchors = np.concatenate([np.arange(end - ends[0], end - HORIZON + 1) for end in ends])
    order = np.random.default_rng(0).permutation(len(anchors))[:BATCH]

    def plainly(out):
        return {
            "img": np.stack([frames[row : row + OBSERVED] for row in anchors[order]]),
            "action": np.stack([actions[row : row + HORIZON] for row in anchors[order]]),
        }

    run = plainly if side == "zarr" else lambda out: samples.take(order)
    batch = measure(f"recordings/zarr-{name}", side, run, one_cpu=True)
    assert_same(batch, samples.take(order))


def write_bag(path, frames, kind="mcap"):
    """Write a camera of 320 x 240 at 30 Hz, and seven joints at 150 Hz."""
    rng = np.random.default_rng(0)
    scenes = toy_episodes(1, steps=6, size=320)[0]["image"][:, :240]
    images = [bags.image(scene + rng.integers(8, size=scene.shape, dtype="u1")) for scene in scenes]
    messages = [(n * 100 / 3, "/camera", images[n % len(images)]) for n in range(frames)]
    state = bags.joints(**{f"joint{number}": number for number in range(7)})
    messages += [(n * 20 / 3, "/joint_states", state) for n in range(5 * frames)]
    return bags.write_bag(path, messages, kind)


def as_png(pixels):
    Image.fromarray(pixels).save(io.BytesIO(), "PNG", compress_level=1)


def as_jpeg(pixels):
    simplejpeg.encode_jpeg(pixels, 95, "RGB", "420")


@pytest.mark.parametrize("side", ["rollreg", "rosbags"])
@pytest.mark.parametrize(("images", "frames"), [("png", 60), ("jpeg", 300)])
def test_a_bag_to_lerobot(measure, tmp_path, images, frames, side):
    path = write_bag(tmp_path / "bag", frames)
    options, encode = ({}, as_png) if images == "png" else ({"images": "jpeg"}, as_jpeg)

    def in_rollreg(out):
        rr.convert(data := rr.open(path), out / "lerobot", "lerobot", **options)
        return len(data)

    def plainly(out):
        count = 0
        with AnyReader([path]) as reader:
            for connection, _, stored in reader.messages():
                message = reader.deserialize(stored, connection.msgtype)
                if connection.topic == "/camera":
                    encode(message.data.reshape(message.height, message.width, 3))
                    count += 1
        return count

    run = in_rollreg if side == "rollreg" else plainly
    assert measure(f"recordings/bag-{images}", side, run, one_cpu=True) == frames


@pytest.mark.parametrize("side", ["rollreg", "numpy"])
@pytest.mark.parametrize("encoding", ["yuv", "bayer"])
def test_a_sensors_pixels_to_rgb(measure, encoding, side):
    row = np.random.default_rng(0).integers(256, size=(480, 1280), dtype="u1")
    kernel, twin, arguments = {
        "yuv": (
            colour.yuv_to_rgb,
            colour.yuv_to_rgb_in_numpy,
            (row[:, ::2], row[:, 1::4], row[:, 3::4]),
        ),
        "bayer": (colour.demosaic, colour.demosaic_in_numpy, (row[:, :640], "rggb")),
    }[encoding]
    expected, function = kernel(*arguments), twin if side == "numpy" else kernel
    found = measure(f"recordings/{encoding}", side, lambda out: function(*arguments), one_cpu=True)
    assert_same(found, expected)


@pytest.mark.parametrize("side", ["rollreg", "rosbags"])
def test_finding_the_stamps_and_joints_of_a_bag(measure, tmp_path, side):
    state = bags.joints(**{f"joint{number}": number for number in range(7)})
    path = bags.write_bag(
        tmp_path / "bag", [(n, "/joint_states", bags.stamped(n, state)) for n in range(10_000)]
    )

    def plainly(out):
        with AnyReader([path]) as reader:
            decoded = (reader.deserialize(stored, c.msgtype) for c, _, stored in reader.messages())
            return len([(message.header.stamp, message.name) for message in decoded])

    run = plainly if side == "rosbags" else lambda out: len(rr.open(path))
    assert measure("recordings/bag-open", side, run, one_cpu=True) == 10_000


_PEAK = """
import sys, rollreg as rr
from benchmarks.memory import peak_during
bag, dest = sys.argv[1:]
print(peak_during(lambda: rr.convert(rr.open(bag), dest, "lerobot", images="jpeg")))
"""


def test_memory_is_flat_for_a_bag_ten_times_as_long(tmp_path):
    paths = [write_bag(tmp_path / str(frames), frames) for frames in (300, 3000)]
    short, long = (int(python(_PEAK, path, f"{path}.out", cwd=ROOT)) for path in paths)
    for path in paths:
        shutil.rmtree(path)
    assert long - short < 80 << 20  # The long bag has 620 MB more frames.
