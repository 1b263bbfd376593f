"""What rollreg 0.2 wrote as HDF5, Zarr and npz still opens, with its ids, metadata and kinds."""

from pathlib import Path

import pytest

import rollreg as rr

SAMPLES = Path(__file__).with_name("v2_arrays")


@pytest.mark.parametrize(
    ("name", "depth"),
    [
        ("demos.hdf5", "depth"),
        ("toy-v0", "infos/depth"),
        ("store.zarr.zip", "depth"),
        ("folder", "depth"),
        ("single.npz", "features"),
    ],
)
def test_it_opens_whole(name, depth):
    data = rr.open(SAMPLES / name)
    assert [(episode.id, len(episode)) for episode in data.episodes] == [("mon", 3), ("tue", 2)]
    assert (data.meta["fps"], data.episodes[0].meta["pair"], data.unread) == (10, (1, 2), {})
    assert data.specs[depth] == rr.Spec((2, 2), "float32", "image")
    assert data[:][depth].sum() == 20


@pytest.mark.parametrize("name", ["demos.hdf5", "store.zarr.zip", "folder"])
def test_its_roles_are_guessed(name):
    batch = rr.transitions(rr.open(SAMPLES / name))[:]
    assert (batch["reward"].tolist(), batch["terminal"].tolist()) == ([0, 1, 2, 0], [0, 0, 1, 0])
