"""Every format's `sniff` runs on every source, so it has to be cheap on the largest."""

import pytest

import rollreg as rr

ENTRIES = 10_000


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("large") / "training").mkdir()
    for number in range(ENTRIES):
        (folder / f"frame_{number}.png").touch()
    return rr.locate(folder.parent)


@pytest.mark.parametrize("format", rr.formats())
def test_a_large_folder_is_not_listed_through(root, format, monkeypatch):
    listed, iterdir = [], rr.Source.iterdir

    def counting(folder):
        for entry in iterdir(folder):
            listed.append(entry)
            yield entry

    monkeypatch.setattr(rr.Source, "iterdir", counting)
    assert not rr.formats()[format].sniff(root)
    assert not rr.formats()[format].sniff(root / "training")
    assert len(listed) < ENTRIES / 2
