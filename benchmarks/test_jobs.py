"""Each job beside the plain script and beside its physical bound, on one CPU and on all."""

from collections import deque
from functools import cache, partial

import pytest

import rollreg_atari
import rollreg_calvin
import rollreg_pong
import rollreg_pooling
from benchmarks import bounds, inputs, scripts

CLIPS, CLIP_BYTES = 448, 150 * 3 * 24 * 24 * 4
REPLAY_ROWS, KEPT_ROWS, REPLAY_BATCHES, FRAME_BYTES = 50_000, 10_000, 100, 84 * 84
SEQUENCES = 80


def exhaust(batches):
    deque(batches, maxlen=0)


def pool(folder, compress=True):
    root = inputs.write_rollouts(folder, 8, compress=compress)
    return {
        "rollreg": lambda out: rollreg_pooling.pool_features(root, out / "features.npz"),
        "script": partial(scripts.pool, root),
        "bound": (bounds.pool if compress else bounds.pool_stored)(root),
    }


def calvin(folder):
    root = inputs.write_calvin(folder, 16)
    return {
        "rollreg": lambda out: rollreg_calvin.write_tfrecords(root, out / "records"),
        "script": partial(scripts.calvin, root),
        "bound": bounds.calvin(root),
    }


def pong(folder, reopen=True):
    root = inputs.write_pong(folder, 150 * CLIPS)
    loaders = {
        "rollreg": lambda: rollreg_pong.get_loader(root=root)[0],
        "script": lambda: scripts.pong_loader(root),
    }
    loaders = {side: make if reopen else cache(make) for side, make in loaders.items()}
    sides = {side: lambda out, make=make: exhaust(make()) for side, make in loaders.items()}
    return sides | {"bound": bounds.fill(64 * CLIP_BYTES, CLIPS // 64, fresh=reopen)}


def replay(folder):
    root = inputs.write_replay(folder, REPLAY_ROWS)

    def in_rollreg(out):
        options = {"framestack": 4, "shuffle": True, "verbose": 0, "root": root}
        data = rollreg_atari.OfflineDataset("Pong", KEPT_ROWS, **options)
        exhaust(data.batch(256) for _ in range(REPLAY_BATCHES))

    return {
        "rollreg": in_rollreg,
        "script": lambda out: exhaust(scripts.replay_batches(root, KEPT_ROWS, REPLAY_BATCHES)),
        "bound": bounds.replay(root, 2 * 256 * 4 * FRAME_BYTES, REPLAY_BATCHES),
    }


def sequences(folder):
    root = inputs.write_sequences(folder, SEQUENCES)

    def in_rollreg(out):
        data = rollreg_atari.AtariCloningDataset("pong", root_dir=root)
        rollreg_atari.sample_sequences(data, SEQUENCES, flatten=True)

    return {
        "rollreg": in_rollreg,
        "script": lambda out: scripts.sequences(root),
        "bound": bounds.fill(SEQUENCES * 32 * 4 * FRAME_BYTES * 4, fresh=True),
    }


JOBS = {
    "pool": pool,
    "pool-stored": partial(pool, compress=False),
    "calvin": calvin,
    "pong": pong,
    "pong-epoch": partial(pong, reopen=False),
    "replay": replay,
    "sequences": sequences,
}


@pytest.fixture(scope="module", params=JOBS)
def job(request, tmp_path_factory):
    return request.param, JOBS[request.param](tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("side", ["rollreg", "script", "bound"])
@pytest.mark.parametrize("cpus", ["all-cpus", "one-cpu"])
def test_job(measure, job, cpus, side):
    name, sides = job
    measure(f"job/{name}/{cpus}", side, sides[side], one_cpu=cpus == "one-cpu")
