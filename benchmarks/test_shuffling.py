"""A first and a later shuffled epoch of compressed data, beside its library reading in order."""

from collections import deque
from functools import partial

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import simplejpeg

import rollreg as rr
from benchmarks.peers.scenes import camera_frames
from rollreg.codecs.video.encoding import keeping_scheduling
from rollreg.columns.decoded.row_map import RowMap
from rollreg.kernels import yuv
from rollreg.kernels.row_files import checksums_in_numpy, read_rows, write_rows, write_tags
from rollreg.support import ordered_map
from rollreg.transforms import NormalizePixels, RandomResizedCrop, Resize

EPISODES, LENGTH, FPS = 4, 100, 30
SCALE = NormalizePixels(0.5, 0.5, channels_first=True)


def episodes(height=256, width=256):
    return [np.stack([*camera_frames(seed, LENGTH, height, width)]) for seed in range(EPISODES)]


def video(encoder, options, height, width, root):
    files = [root / f"{number}.mp4" for number in range(EPISODES)]
    for file, frames in zip(files, episodes(height, width), strict=True):
        with keeping_scheduling(), av.open(file, "w") as container:
            stream = container.add_stream(encoder, FPS, options, width=width, height=height)
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())

    def play(file):
        with av.open(file) as container:
            container.streams.video[0].codec_context.thread_count = 1
            return len(
                [frame.to_ndarray(format="rgb24")[0, 0, 0] for frame in container.decode(video=0)]
            )

    camera = rr.columns.VideoFiles(files)
    return rr.Dataset({"image": camera}, camera.lengths), play, files


def parquet(root):
    data = rr.from_episodes([{"image": frames} for frames in episodes()])
    rr.convert(data, root / "data", "lerobot", fps=FPS, images="jpeg", version="v2.1")

    def read(file):
        cells = pq.read_table(file, columns=["image"], use_threads=False)["image"].to_pylist()
        return len([simplejpeg.decode_jpeg(cell["bytes"])[0, 0, 0] for cell in cells])

    return rr.open(root / "data").select("image"), read, sorted(root.glob("data/data/*/*"))


def npz(root):
    for number, frames in enumerate(episodes()):
        np.savez_compressed(root / f"{number}.npz", image=frames)
    return rr.open(root, "npz"), lambda file: len(np.load(file)["image"]), sorted(root.iterdir())


def hdf5(root):
    for number, frames in enumerate(episodes()):
        with h5py.File(root / f"{number}.hdf5", "w") as file:
            file.create_dataset("image", data=frames, compression="gzip", compression_opts=1)

    def read(path):
        with h5py.File(path) as file:
            return len(file["image"][:])

    return rr.open(root, "hdf5"), read, sorted(root.iterdir())


AV1 = partial(video, "libsvtav1", {"g": "2", "crf": "30", "preset": "12"}, 480, 640)
CASES = {
    "av1": (AV1, Resize(224)),
    "av1-augmented": (AV1, RandomResizedCrop(224, scale=(0.8, 1))),
    "h264": (partial(video, "libx264", {"g": "250", "preset": "veryfast"}, 256, 256), Resize(224)),
    "parquet": (parquet, Resize(224)),
    "npz": (npz, Resize(224)),
    "hdf5": (hdf5, Resize(224)),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Give a function that returns what a writer above returns, and writes only once."""
    written = {}

    def source(write):
        if write not in written:
            written[write] = write(tmp_path_factory.mktemp("source"))
        return written[write]

    return source


@pytest.mark.parametrize("side", ["rollreg", "in-order"])
@pytest.mark.parametrize("epoch", ["first", "later"])
@pytest.mark.parametrize("case", CASES)
def test_an_epoch(measure, monkeypatch, tmp_path_factory, source, case, epoch, side):
    write, shrink = CASES[case]
    data, read, files = source(write)
    loader = data.map({"image": [shrink, SCALE]}).batches(32, shuffle=True)
    monkeypatch.delenv("ROLLREG_DECODED_CACHE", raising=False)
    if epoch == "later":  # `measure` empties its own cache before each call.
        monkeypatch.setenv("ROLLREG_CACHE", str(tmp_path_factory.getbasetemp() / "decoded"))

    def shuffled(out):
        return sum(len(batch["image"]) for batch in loader)

    run = shuffled if side == "rollreg" else lambda out: sum(ordered_map(read, files))
    assert measure(f"shuffling/{case}/{epoch}", side, run) == EPISODES * LENGTH


@pytest.mark.parametrize("side", ["rollreg", "numpy"])
def test_reading_verified_rows(measure, tmp_path_factory, side):
    rng, start = np.random.default_rng(0), 4096
    data, rows = rng.integers(0, 256, (256, 224 * 224 * 3), np.uint8), rng.permutation(256)
    keys, out = np.zeros(len(rows), np.uint64), np.empty((8, data.shape[1]), np.uint8)
    path = tmp_path_factory.mktemp("rows") / "rows"
    with open(path, "wb") as file:
        write_tags(file.fileno(), rows, write_rows(file.fileno(), start, rows, data, rows), keys)
    mapped = np.memmap(path, mode="r", offset=start, shape=data.shape)

    def in_rollreg(_):
        with open(path, "rb") as file:
            read = partial(read_rows, file.fileno(), start, keys=keys[:8], out=out)
            assert all(read(block).all() for block in rows.reshape(-1, 8))

    def in_numpy(_):
        deque((checksums_in_numpy(mapped[block]) for block in rows.reshape(-1, 8)), maxlen=0)

    measure(
        "kernel/verified-rows", side, in_rollreg if side == "rollreg" else in_numpy, one_cpu=True
    )


@pytest.mark.parametrize("side", ["rollreg", "by-position"])
def test_reading_small_rows(measure, tmp_path_factory, side):
    rng, count = np.random.default_rng(0), 1 << 18
    data, rows = rng.integers(0, 256, (count, 32), np.uint8), np.arange(count)
    keys, start, wanted = np.zeros(count, np.uint64), count * 8, rng.integers(0, count, 8192)
    path, out = tmp_path_factory.mktemp("rows") / "rows", np.empty((len(wanted), 32), np.uint8)
    with open(path, "wb") as file:
        write_tags(file.fileno(), rows, write_rows(file.fileno(), start, rows, data, rows), keys)
    read = RowMap(start + data.nbytes).read_rows if side == "rollreg" else read_rows

    def run(_):
        with open(path, "rb") as file:
            return read(file.fileno(), start, wanted, keys[wanted], out)

    assert measure("kernel/small-rows", side, run, one_cpu=True).all()
    np.testing.assert_array_equal(out, data[wanted])


@pytest.mark.parametrize("side", ["rollreg", "numpy"])
def test_turning_planes_into_rgb(measure, side):
    size = 480, 640
    data = np.random.default_rng(0).integers(0, 256, (4, yuv.packed_size(*size)), np.uint8)
    data[:, -yuv.COEFFICIENT_BYTES :] = yuv.coefficients(0.299, 0.114, full_range=False)
    convert = yuv.yuv_to_rgb if side == "rollreg" else yuv.yuv_to_rgb_in_numpy
    pixels = measure("kernel/planes", side, lambda _: convert(data, size), one_cpu=True)
    np.testing.assert_array_equal(pixels, yuv.yuv_to_rgb_in_numpy(data, size))
