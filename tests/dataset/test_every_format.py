"""Shuffled windows and statistics of any format agree with its episodes, read one by one."""

import numpy as np
import pytest

import rollreg as rr
from rollreg import transforms
from rollreg.testing import assert_same
from tests.dataset import model
from tests.helpers import sample

REAL = {
    "rlds-bridge": {"split": "train"},
    "lerobot-g1": {},
    "atari/Pong": {},
    "atari/data_atari_seq/breakout": {"split": "val"},
}


@pytest.fixture(scope="module", params=[*rr.formats(), *REAL])
def dataset(request, tmp_path_factory):
    if request.param in REAL:
        path, options = request.getfixturevalue("real_data") / request.param, REAL[request.param]
    else:
        path = sample(request.param, tmp_path_factory.mktemp("sample"))
        options = {"split": next(iter(rr.splits(path)), None)}
    whole = rr.open(path, **options)
    chosen = whole.subset([2, 1] if len(whole.episodes) > 2 else [0])
    return chosen.select(*(name for name, spec in chosen.specs.items() if not spec.varies))


@pytest.mark.slow
def test_shuffled_windows(dataset):
    stride = max(1, len(dataset) // 24)
    requests = {name: (name, [-2, 0, 1 + i % 3]) for i, name in enumerate(dataset.specs)}
    episodes = [model.Episode(e.id, range(len(e)), e.read()) for e in dataset.episodes]
    wanted = model.samples(episodes, requests, stride, "zero")
    orders = rr.from_episodes([{"n": np.arange(len(wanted))}]).batches(7, shuffle=True)
    loader = dataset.windows(requests, stride=stride, pad="zero").batches(
        7, shuffle=True, workers=2
    )
    for batch, order in zip(loader, orders, strict=True):
        assert_same(batch, model.stacked([wanted[i] for i in order["n"]]))


@pytest.mark.slow
def test_statistics(dataset):
    dataset = dataset.split(min(1, 30 / len(dataset)), by="step")[0]
    for name, found in rr.stats(dataset).items():
        values = np.concatenate([episode[name] for episode in dataset.episodes], dtype="f8")
        if dataset.specs[name].kind == "image":
            values = values.reshape(-1, *found.mean.shape)
        assert_same([found.min, found.max], [values.min(0), values.max(0)])
        assert_same([found.mean, found.std], [values.mean(0), values.std(0)], rtol=1e-9, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["packed", "npz", "rlds", "lerobot", "replay-buffer"])
def test_a_whole_policy_pipeline_runs_on_what_a_writer_stores(format, tmp_path):
    def prepared(demos):
        moving = demos.keep_steps(lambda e: abs(e["action"] - e["state"]).max(1) > 1e-4)
        offsets = {"image": [-1, 0], "action": range(16), "goal": ("image", rr.Future())}
        crop = transforms.RandomResizedCrop(12, scale=(0.8, 1))
        pixels = [
            crop,
            transforms.ColorJitter(brightness=0.2),
            transforms.NormalizePixels(0.5, 0.5),
        ]
        chunks = moving.windows(offsets, pad="edge").map({"image": pixels, "goal": pixels})
        deltas = chunks.map_samples(transforms.Relative("action", to="state", skip=[-1]))
        found = rr.stats(deltas, ["action"], pooled=True)["action"]
        scale, pad = transforms.Normalize.from_stats(found, "q01_q99"), transforms.PadTo(32)
        return deltas.map({"action": [scale, pad], "state": pad})

    def batches(kitchen):
        both = rr.mix({"kitchen": prepared(kitchen), "humanoid": prepared(humanoid)}, [3, 1])
        return list(both.batches(8, shuffle=True, steps=4, shard="auto"))

    fields = "image", "state", "action", "instruction"
    kitchen = rr.from_episodes(rr.support.toy_episodes(3, size=16), meta={"fps": 10}).select(
        *fields
    )
    wider = {name: lambda e, name=name: np.tile(e[name], 2).astype("f8") for name in fields[1:3]}
    humanoid = kitchen.derive(wider)
    rr.convert(kitchen, tmp_path / "kitchen", format)
    assert_same(batches(rr.open(tmp_path / "kitchen").select(*fields)), batches(kitchen))
