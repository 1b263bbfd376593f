"""Nothing goes unlisted for lying behind many other entries."""

import pytest

import rollreg as rr
from rollreg.sources.tree import LocalTree
from tests.helpers import sample

CLUTTER = 1100


@pytest.fixture(autouse=True)
def _listings_in_order(monkeypatch):
    names = LocalTree.names
    monkeypatch.setattr(LocalTree, "names", lambda tree, path: iter(sorted(names(tree, path))))


def clutter(folder):
    for number in range(CLUTTER):
        (folder / f" {number}.log").touch()


def test_every_folder_is_listed(tmp_path):
    for name in ("train", "val", "empty", ".hidden"):
        (tmp_path / name).mkdir()
        if name != "empty":
            (tmp_path / name / "data").touch()
    clutter(tmp_path / "val")
    clutter(tmp_path)
    root = rr.locate(tmp_path)
    assert root.folders(lambda f: f.has_entry(lambda e: e.name == "data")) == ["train", "val"]


@pytest.mark.parametrize("format", ["npz", "dqn-replay"])
def test_a_format_is_found_behind_other_files(tmp_path, format):
    steps = len(rr.open(path := sample(format, tmp_path)))
    clutter(path)
    assert (rr.open(path).origin.format, len(rr.open(path))) == (format, steps)


def test_splits_are_found_behind_other_files(tmp_path):
    data = rr.from_episodes([{"x": [1, 2]}])
    rr.convert({"train": data, "val": data}, out := tmp_path / "out", "packed")
    clutter(out)
    assert list(rr.open_splits(out)) == ["train", "val"]
