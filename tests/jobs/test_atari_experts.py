"""The functions of the behaviour-cloning script, under their own names."""

import gzip
import random
from argparse import Namespace

import numpy as np
import pytest
import torch

import rollreg as rr
import rollreg_atari as atari
from rollreg.testing import assert_same
from rollreg_atari import experts

ROWS = 200_010


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Row r of Pong has the action r, and a frame (2, 3) that starts with r's lowest byte."""
    root, rows = tmp_path_factory.mktemp("atari"), np.arange(ROWS)
    (root / "Pong").mkdir()
    fields = {
        "observation": frames(rows),
        "action": rows.astype("i4"),
        "reward": np.zeros(ROWS, "f4"),
        "terminal": np.zeros(ROWS, "u1"),
    }
    for name, values in fields.items():
        with gzip.open(root / f"Pong/$store$_{name}_ckpt.50.gz", "wb", 1) as file:
            np.save(file, values)
    (root / "data_atari_seq/breakout").mkdir(parents=True)
    for number in range(12):
        np.savez(root / f"data_atari_seq/breakout/train_{number}.npz", **sequence(number))
    return root


def frames(rows):
    return (rows[:, None] + np.arange(6)).astype("u1").reshape(-1, 2, 3)


def sequence(number):
    obs = np.random.default_rng(number).integers(0, 256, (5, 3, 2, 4), "u1")
    return {"obs": obs, "actions": np.full(5, number)}


@pytest.fixture
def in_root(root, monkeypatch):
    monkeypatch.chdir(root)
    yield
    experts._default_dataset.cache_clear()


def test_all_forms_go_on_through_one_shuffled_dataset(in_root):
    np.random.seed(1)
    rows = (10 + np.random.permutation(180_000 - 2))[:20].reshape(5, 4)
    np.random.seed(1)
    batches = [
        atari.fetch_expert_traj_regular(4.0),
        atari.fetch_expert_traj(4, Namespace(test="false", platform="sklearn")),
        atari.fetch_expert_traj(4, Namespace(test="false", platform="nn", nn_type="ffn")),
        atari.fetch_expert_traj(4, Namespace(test="false", platform="nn", nn_type="cnn")),
        atari.fetch_expert_traj_cnn(4),
    ]
    shapes = [(4, 6)] * 3 + [(4, 1, 2, 3)] * 2
    for batch, own, shape in zip(batches, rows, shapes, strict=True):
        assert_same(batch, (frames(own).reshape(shape), own.astype("i4")))


def test_another_dataset_can_be_given(root):
    dataset, rows = atari.OfflineDataset("Pong", 10, root=root), np.arange(ROWS - 10, ROWS)
    args = Namespace(test="false", platform="nn", nn_type="cnn")
    assert_same(atari.fetch_expert_traj(2, args, dataset=dataset)[0], frames(rows[:2])[:, None])
    assert_same(atari.fetch_expert_traj_regular(3, dataset=dataset)[1], rows[2:5].astype("i4"))


def test_the_test_data_is_torchs():
    torch.manual_seed(2)
    states = torch.rand(9, 6)
    for make in (
        atari.get_test_dataset,
        lambda n: atari.fetch_expert_traj(n, Namespace(test="true")),
    ):
        torch.manual_seed(2)
        made = make(9.0)
        assert all(map(torch.is_tensor, made))
        assert_same(made, (states, states.numpy().sum(1).astype("i8")))


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"platform": "jax"}, "args.platform 'jax'.*sklearn, nn"),
        ({"platform": "nn", "nn_type": "rnn"}, "args.nn_type 'rnn'.*ffn, cnn"),
        ({"platform": "nn"}, "args.nn_type"),
    ],
)
def test_other_arguments_are_refused(args, cause):
    with pytest.raises(rr.UsageError, match=cause):
        atari.fetch_expert_traj(4, Namespace(test="false", **args))


@pytest.mark.parametrize(("platform", "shape"), [("sklearn", (15, 24)), ("nn", (15, 4, 3, 2))])
@pytest.mark.parametrize("limit", [7, 30_000])
def test_small_data_is_drawn_from_the_first_sequences(in_root, monkeypatch, platform, shape, limit):
    monkeypatch.setattr(experts, "_SEQUENCES_TO_DRAW_FROM", limit)
    random.seed(3)
    drawn = random.sample(range(min(limit, 12)), 3)
    obs = np.concatenate([sequence(number)["obs"] for number in drawn])
    states = (np.moveaxis(obs, -1, 1) / np.float32(255)).reshape(shape)
    random.seed(3)
    data = atari.get_data_smallsize(None, Namespace(data_size="3", platform=platform))
    assert_same(data, (states, np.repeat(drawn, 5)))


@pytest.mark.parametrize("size", [0, 13, "many", None])
def test_a_data_size_that_cannot_be_drawn_is_refused(root, size):
    with pytest.raises(rr.UsageError, match="data_size"):
        atari.get_data_smallsize(1, Namespace(data_size=size, platform="nn"), root=root)
