"""Shuffled training from compressed stores, beside the decoding that no loader can avoid."""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rollreg as rr
from benchmarks.object_store import bucket_of
from rollreg.transforms import NormalizePixels, Resize

EPISODES, STEPS, SIDE, BATCH = 8, 128, 256, 32
STORES = ["packed", "rlds"]


def camera_frames():
    """A textured scene that drifts past, so that every frame differs and is about 25 kB as JPEG."""
    rng, span = np.random.default_rng(0), SIDE + max(EPISODES * 8, STEPS)
    patches = rng.integers(30, 225, (span // 16, span // 16, 3)).repeat(16, 0).repeat(16, 1)
    scene = (patches + rng.normal(0, 2, (span, span, 1))).astype(np.uint8)
    for top in range(0, EPISODES * 8, 8):
        yield np.stack([scene[top : top + SIDE, left : left + SIDE] for left in range(STEPS)])


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """A folder with the same JPEGs and actions in each format."""
    folder, action = tmp_path_factory.mktemp("stores"), np.ones((STEPS, 7), np.float32)
    data = rr.from_episodes({"image": frames, "action": action} for frames in camera_frames())
    rr.convert(data, folder / "packed", "packed", images="jpeg")
    rr.convert(rr.open(folder / "packed"), folder / "rlds", "rlds")
    return folder


@pytest.fixture(scope="module")
def bucket(stores):
    with bucket_of(stores) as url:
        yield url


def decoding_alone(stores, times):
    """A function that decodes every frame so many times on all CPUs, and does nothing else."""
    episodes = [episode.encoded("image") for episode in rr.open(stores / "packed").episodes]

    def decode(files):
        for file in files:
            rr.codecs.decode_images([file], (SIDE, SIDE, 3), np.uint8, "benchmark")

    def run(out):
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            deque(pool.map(decode, episodes * times), maxlen=0)

    return run


def one_epoch(dataset):
    return sum(len(batch["action"]) for batch in dataset.batches(BATCH, shuffle=True))


@pytest.mark.parametrize("side", ["rollreg", "decoding"])
@pytest.mark.parametrize("store", STORES)
def test_two_resized_frames_and_a_chunk_of_actions(measure, stores, store, side):
    if side == "decoding":
        measure(f"stores/jpeg-{store}", side, decoding_alone(stores, 2))
        return
    pixels = [Resize(224, antialias=False), NormalizePixels(0.5, 0.5)]
    steps = rr.open(stores / store).select("image", "action").map({"image": pixels})
    loader = steps.windows({"image": [-1, 0], "action": range(16)}, pad="edge").batches(
        BATCH, shuffle=True
    )
    count = measure(f"stores/jpeg-{store}", side, lambda out: sum(len(b["action"]) for b in loader))
    assert count == EPISODES * STEPS


@pytest.mark.parametrize("side", ["rollreg", "decoding"])
@pytest.mark.parametrize("store", STORES)
def test_the_first_epoch_from_object_storage(measure, stores, bucket, store, side):
    """This includes opening the store, with an empty cache."""
    if side == "decoding":
        measure(f"stores/remote-{store}", side, decoding_alone(stores, 1))
        return
    count = measure(
        f"stores/remote-{store}", side, lambda out: one_epoch(rr.open(f"{bucket}/{store}"))
    )
    assert count == EPISODES * STEPS


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    """Frames with a ball on a plain court, stored raw and with LZ4."""
    folder, count = tmp_path_factory.mktemp("game"), 20_000
    frames, time = np.full((count, 84, 84), 87, np.uint8), np.arange(count)
    frames[time, time % 83, time * 3 % 79] = 236
    data = rr.from_episodes({"frame": own, "action": time[:1000]} for own in np.split(frames, 20))
    rr.convert(data, folder / "raw", "packed")
    rr.convert(data, folder / "rollreg", "packed", compress="lz4")
    return folder


@pytest.mark.parametrize("side", ["rollreg", "raw"])
def test_stacks_of_compressed_frames(measure, game, side):
    stacks = rr.open(game / side).windows({"frame": range(4)})
    assert measure("stores/lz4-stacks", side, lambda out: one_epoch(stacks)) == len(stacks)
