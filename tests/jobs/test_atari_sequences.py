"""The ncps sequences, and the drop-ins around them."""

import random
import sys

import numpy as np
import pytest
import torch

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_atari import AtariCloningDataset, sample_sequences, toy_batch
from tests.helpers import episodes, flip_bit, truncate

GAME = "data_atari_seq/breakout"


@pytest.fixture
def synthetic(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / GAME).mkdir(parents=True)
    for number, name in enumerate([f"train_{n}" for n in range(12)] + ["val_0", "val_1"]):
        save = np.savez if number % 3 == 1 else np.savez_compressed
        obs = rng.integers(0, 256, (5, 9, 7, 4), "u1")
        save(tmp_path / GAME / name, obs=obs, actions=rng.integers(0, 4, 5))
    return tmp_path


@pytest.fixture(params=["synthetic", "real_data"])
def root(request):
    folder = request.getfixturevalue(request.param)
    return folder / "atari" if request.param == "real_data" else folder


def stored(root, split="train"):
    count = len(list((root / GAME).glob(f"{split}_*.npz")))
    return [dict(np.load(root / GAME / f"{split}_{number}.npz")) for number in range(count)]


def item(arrays):
    return arrays["obs"].transpose(0, 3, 1, 2).astype("f4") / 255, arrays["actions"]


@pytest.mark.slow
@pytest.mark.parametrize("split", ["train", "val"])
def test_each_file_is_an_episode_and_an_item_in_natural_order(root, split):
    wanted = stored(root, split)
    assert rr.splits(root / GAME) == ["train", "val"]
    assert_same(episodes(rr.open(root / GAME, split=split)), wanted)
    items = list(AtariCloningDataset("breakout", split, str(root)))
    assert_same(items, list(map(item, wanted)))
    assert all(isinstance(part, torch.Tensor) for part in items[0])


def test_it_works_in_torchs_loader(synthetic, monkeypatch):
    monkeypatch.chdir(synthetic)
    (batch,) = torch.utils.data.DataLoader(AtariCloningDataset("breakout"), 12, num_workers=1)
    wanted = zip(*map(item, stored(synthetic)), strict=True)
    assert_same(batch, list(map(np.stack, wanted)))


@pytest.mark.slow
@pytest.mark.parametrize("flatten", [False, True])
def test_sampling_follows_pythons_global_generator(root, flatten, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    items = list(map(item, stored(root)))
    random.seed(5)
    states, actions = map(np.concatenate, zip(*random.sample(items, 10), strict=True))
    random.seed(5)
    found = sample_sequences(AtariCloningDataset("breakout", root_dir=root), 1e1, flatten=flatten)
    assert_same(found, (states.reshape(len(states), -1) if flatten else states, actions))


def test_a_seed_repeats_the_draw_and_leaves_the_global_generator_alone(synthetic):
    dataset, before = AtariCloningDataset("breakout", root_dir=synthetic), random.getstate()
    first, again, other = (sample_sequences(dataset, 12, seed=seed)[0] for seed in (0, 0, 1))
    assert_same(first, again)
    assert (first != other).any()
    assert len(np.unique(first, axis=0)) == 12 * 5
    assert random.getstate() == before
    with pytest.raises(ValueError, match="13 distinct sequences from 12"):
        sample_sequences(dataset, 13)


def test_toy_batch():
    states, labels = toy_batch(1e4, seed=1)
    assert (states.dtype, states.shape) == (np.float32, (10000, 6))
    assert 0 <= states.min() < 0.01 < 0.99 < states.max() < 1
    assert_same(labels, np.array([int(row.sum()) for row in states]))
    assert_same(toy_batch(1e4, seed=1), (states, labels))
    assert (toy_batch(3)[0] != toy_batch(3)[0]).any()


@pytest.mark.parametrize(("game", "below"), [("pong", ""), ("breakout", "elsewhere")])
def test_a_missing_folder_says_what_layout_is_expected(synthetic, game, below):
    with pytest.raises(rr.DataError, match=r"data_atari_seq/<env>/.*train_0\.npz"):
        AtariCloningDataset(game, root_dir=synthetic / below)


def saved(obs, actions=5):
    return lambda path: np.savez(path, obs=obs, actions=np.zeros(actions, "i8"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (truncate, "truncated"),
        (lambda path: flip_bit(path, 700), "CRC"),
        (lambda path: np.savez(path, obs=np.zeros((5, 9, 7, 4), "u1")), "actions"),
        (saved(np.zeros((5, 9, 7, 4), "f4")), "expected obs uint8"),
        (saved(np.zeros((5, 4, 9, 7), "u1")), r"\(9, 7, 4\)"),
        (saved(np.zeros((5, 9, 7, 4), "u1"), 4), "same number of steps"),
    ],
)
def test_a_bad_file_is_named_and_the_others_stay_usable(synthetic, damage, cause):
    wanted = stored(synthetic)
    damage(synthetic / GAME / "train_4.npz")
    dataset = AtariCloningDataset("breakout", root_dir=synthetic)
    assert_same(dataset[5], item(wanted[5]))
    for read in (lambda: dataset[4], lambda: sample_sequences(dataset, 12)):
        with pytest.raises(rr.DataError, match=rf"train_4\.npz.*{cause}"):
            read()


def test_a_game_is_listed_whatever_else_its_folder_holds(synthetic, monkeypatch):
    crowded = synthetic / "data_atari_seq/pong"
    crowded.mkdir()
    for number in range(1100):
        (crowded / f"note_{number}.txt").touch()
    (crowded / "train_0.npz").write_bytes((synthetic / GAME / "train_0.npz").read_bytes())
    listing = rr.Source.iterdir
    monkeypatch.setattr(rr.Source, "iterdir", lambda folder: iter(sorted(listing(folder))))
    assert len(rr.open(synthetic, env="pong").episodes) == 1
    with pytest.raises(rr.UsageError, match="several games: breakout, pong"):
        rr.open(synthetic)


def test_a_misnamed_file_and_a_further_array_are_unread(synthetic):
    first = stored(synthetic)[0]
    np.savez(synthetic / GAME / "train_0.npz", rewards=np.ones(5), **first)
    np.savez(synthetic / GAME / "trian_12.npz", **first)
    dataset = rr.open(synthetic / GAME, split="train")
    assert list(dataset.unread) == ["rewards", "trian_12.npz"]
    assert dataset.roles == {"obs": "camera", "actions": "action:target"}
