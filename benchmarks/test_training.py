"""The general interface, which is all that a third party's format has."""

from collections import deque

import numpy as np
import pytest

import rollreg as rr
from benchmarks import inputs, scripts
from benchmarks.memory import private_bytes
from rollreg.transforms import NormalizePixels

CLIP, BATCH, HORIZON = 16, 64, 16


@pytest.mark.parametrize("side", ["rollreg", "numpy"])
@pytest.mark.parametrize("shape", [(84, 84, 1), (96, 128, 3), (50, 70, 4)], ids=str)
def test_clips_of_any_shape(measure, tmp_path, shape, side):
    root = inputs.write_pong(tmp_path, (100 << 20) // int(np.prod(shape)), shape)
    key = np.resize([6, 24, 24], shape[2])
    pixels = NormalizePixels(0.5, 0.5, key_color=key, channels_first=True)

    def in_rollreg():
        clips = rr.open(root).select("frames").windows({"frames": range(CLIP)}, stride=CLIP)
        return clips.map({"frames": pixels}).batches(16, shuffle=True)

    batches = in_rollreg if side == "rollreg" else lambda: scripts.clip_batches(root, CLIP, 16)
    case = f"training/clips-{'x'.join(map(str, shape))}"
    measure(case, side, lambda out: deque(batches(), maxlen=0))


@pytest.fixture(scope="module")
def calvin(tmp_path_factory):
    """The frames' folder, and samples of a picture and an action chunk from its packed copy."""
    folder = tmp_path_factory.mktemp("calvin")
    root = inputs.write_calvin(folder / "frames", 16)
    rr.convert(rr.open(root).select("rgb_static", "actions"), folder / "packed", "packed")
    return root, rr.open(folder / "packed").windows({"actions": range(HORIZON)})


@pytest.mark.parametrize("side", ["rollreg", "script"])
def test_shuffled_batches_from_packed(measure, calvin, side):
    root, samples = calvin
    loader = samples.batches(BATCH, shuffle=True)
    anchors = [range(first, last + 2 - HORIZON) for (first, last), _ in scripts.calvin_spans(root)]

    def plainly():
        order = np.random.permutation(np.concatenate(anchors))
        for start in range(0, len(order), BATCH):
            yield scripts.calvin_batch(root, order[start : start + BATCH], HORIZON)

    batches = loader.__iter__ if side == "rollreg" else plainly
    count = measure(
        "training/packed-calvin",
        side,
        lambda out: sum(len(batch["actions"]) for batch in batches()),
    )
    assert count == len(samples)


@pytest.mark.parametrize("side", ["rollreg", "numpy"])
def test_statistics(measure, side):
    values = np.random.default_rng(0).standard_normal((2_000_000, 14), np.float32)
    data = rr.from_episodes({"state": steps} for steps in np.split(values, 100))

    def in_rollreg(out):
        found = rr.stats(data)["state"]
        return found.mean, found.std, found.min, found.max

    def in_numpy(out):
        wide = values.astype(np.float64)
        return wide.mean(0), wide.std(0), wide.min(0), wide.max(0)

    run = in_rollreg if side == "rollreg" else in_numpy
    result = measure("training/statistics", side, run)
    np.testing.assert_allclose(result, in_numpy(None), atol=1e-10)


def test_memory_does_not_grow_over_ten_epochs(calvin):
    loader, after = calvin[1].batches(BATCH, shuffle=True), []
    for _ in range(12):
        deque(loader, maxlen=0)
        after.append(private_bytes())
    batch_bytes = BATCH * sum(spec.nbytes for spec in calvin[1].specs.values())
    # How many batches are under way at once depends on the threads' timing.
    assert after[-1] - after[1] < 2.5 * batch_bytes
