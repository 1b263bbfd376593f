"""Shuffled training on ALOHA's files, beside the loop with h5py that ACT's trainer has."""

import cv2
import h5py
import numpy as np
import pytest

import rollreg as rr

EPISODES, STEPS, CHUNK, BATCH, BATCHES = 4, 50, 100, 16, 8
CAMERAS = [f"observations/images/{name}" for name in ("cam_high", "cam_left", "cam_right")]


def write_episode(path, compress, rng):
    """Write frames of a textured scene that moves, in the recorder's layout."""
    scene = cv2.resize(rng.integers(256, size=(30, 50, 3), dtype=np.uint8), (640 + STEPS, 480))
    frames = np.stack([scene[:, step : step + 640] for step in range(STEPS)])
    if compress:
        files = [cv2.imencode(".jpg", f, [cv2.IMWRITE_JPEG_QUALITY, 50])[1] for f in frames]
        frames = np.array([file.tobytes() for file in files]).view(np.uint8).reshape(STEPS, -1)
    with h5py.File(path, "w") as root:
        root.attrs.update(sim=False, compress=compress)
        for name in ("action", "observations/qpos"):
            root[name] = rng.random((STEPS, 14), np.float32)
        for camera in CAMERAS:
            root.create_dataset(camera, data=frames, chunks=(1, *frames.shape[1:]))


@pytest.fixture(scope="module", params=["raw", "jpeg"])
def recordings(request, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("aloha"), np.random.default_rng(0)
    for number in range(EPISODES):
        write_episode(folder / f"episode_{number}.hdf5", request.param == "jpeg", rng)
    return request.param, folder


def plain_sample(folder, index):
    episode, step = divmod(index, STEPS)
    with h5py.File(folder / f"episode_{episode}.hdf5") as root:
        sample = {name: root[name][step] for name in ("observations/qpos", *CAMERAS)}
        actions = root["action"][step : step + CHUNK]
        if root.attrs["compress"]:
            sample |= {name: cv2.imdecode(sample[name], cv2.IMREAD_COLOR) for name in CAMERAS}
    padded = np.zeros((CHUNK, 14), np.float32)
    padded[: len(actions)] = actions
    return sample | {"action": padded, "action_valid": np.arange(CHUNK) < len(actions)}


def plain_batches(folder):
    order = np.random.default_rng(0).permutation(EPISODES * STEPS)
    for indices in order[: BATCHES * BATCH].reshape(BATCHES, BATCH):
        samples = [plain_sample(folder, index) for index in indices]
        yield {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}


@pytest.mark.parametrize("side", ["rollreg", "h5py"])
def test_shuffled_aloha_windows(measure, recordings, side):
    storage, folder = recordings
    samples = rr.open(folder).windows({"action": range(CHUNK)}, pad="zero")
    for name, value in plain_sample(folder, 77).items():
        is_bgr = storage == "jpeg" and name in CAMERAS
        np.testing.assert_array_equal(samples[77][name], value[..., ::-1] if is_bgr else value)
    loader = samples.batches(BATCH, shuffle=True, steps=BATCHES)
    batches = loader.__iter__ if side == "rollreg" else lambda: plain_batches(folder)
    count = measure(
        f"training/aloha-{storage}",
        side,
        lambda out: sum(len(batch["action"]) for batch in batches()),
    )
    assert count == BATCHES * BATCH
