"""Each version of `meta/rollreg.jsonl` still opens. rollreg 0.2 wrote version 1."""

import shutil
from pathlib import Path

import pytest

import rollreg as rr

SAMPLES = Path(__file__).with_name("lerobot")


@pytest.mark.parametrize("name", ["sidecar-1", "sidecar-2"])
def test_it_opens_whole_and_can_be_appended_to(name, tmp_path):
    data = rr.open(SAMPLES / name)
    more = data.subset([0]).keep_steps(lambda episode: [2])
    rr.convert(
        more, copy := shutil.copytree(SAMPLES / name, tmp_path / name), "lerobot", append=True
    )
    grown = rr.open(copy)
    assert [(e.id, len(e)) for e in grown.episodes] == [("mon", 3), ("tue", 2), ("2", 1)]
    for each in (data, grown):
        assert dict(each.meta) == {"fps": 10, "lab": 7, "names": {"action": ["a", "b"]}}
        assert (each.episodes[0].meta["pair"], each.episodes[1].instruction) == ((1, 2), "wipe")
        assert (each.specs["depth"], each.roles["depth"]) == (
            rr.Spec((2, 2), "f4", "image"),
            "depth",
        )
