"""Shuffled windows and statistics of any format agree with its episodes, read one by one."""

import numpy as np
import pytest

import rollreg as rr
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


def test_statistics(dataset):
    dataset = dataset.split(min(1, 30 / len(dataset)), by="step")[0]
    for name, found in rr.stats(dataset).items():
        values = np.concatenate([episode[name] for episode in dataset.episodes], dtype="f8")
        if dataset.specs[name].kind == "image":
            values = values.reshape(-1, *found.mean.shape)
        assert_same([found.min, found.max], [values.min(0), values.max(0)])
        assert_same([found.mean, found.std], [values.mean(0), values.std(0)], rtol=1e-9, atol=1e-12)
