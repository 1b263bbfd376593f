"""Any reader converts to any general writer, and every value and dtype reads back equal."""

import h5py
import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from tests.helpers import cli, episodes, python_holding_no_spare_memory, sample

READERS = [name for name, format in rr.formats().items() if format.open]
WRITERS = ["rlds", "lerobot", "packed", "npz"]


@pytest.fixture(scope="module", params=READERS)
def data(request, tmp_path_factory):
    source = sample(request.param, tmp_path_factory.mktemp("samples") / request.param)
    return rr.open(source, request.param)


@pytest.mark.slow
@pytest.mark.parametrize("format", WRITERS)
def test_it_reads_back_equal(data, format, tmp_path):
    dest = tmp_path / "out"
    options = {"fps": 10} if format == "lerobot" and not data.meta.get("fps") else {}
    names = rr.formats()[format].writer(**options).plan({None: data}, dest).fields or {}
    report = rr.convert(data, dest, format, **options)
    for old, new in names.items():
        assert old == new or any(repr(old) in n and repr(new) in n for n in report.notes)
    expected = data.rename(names)
    copy = rr.open(dest).select(*expected.specs)
    assert_same(episodes(copy), episodes(expected))
    assert copy.specs == expected.specs
    assert_same({key: copy.meta[key] for key in expected.meta}, dict(expected.meta))
    for after, before in zip(copy.episodes, data.episodes, strict=True):
        assert after.id == before.id
        assert_same({key: after.meta[key] for key in before.meta}, dict(before.meta))


@pytest.mark.parametrize("format", WRITERS)
def test_metadata_that_cannot_be_held_is_refused_until_it_is_dropped(format, tmp_path):
    metas = [{"env": object(), "operator": "x", "ok": True}, {"ok": False}]
    meta = {"fps": 10, "robot": object()}
    data = rr.from_episodes([{"x": np.ones(2)}] * 2, episode_meta=metas, meta=meta)
    with pytest.raises(rr.OutputError, match=r"(?s)drop_meta\('robot'\).*drop_meta\('env'\)"):
        rr.convert(data, tmp_path / "out", format)
    assert not list(tmp_path.iterdir())
    rr.convert(data.drop_meta("env", "operator", "robot"), tmp_path / "out", format)
    copy = rr.open(tmp_path / "out")
    assert [dict(episode.meta) for episode in copy.episodes] == [{"ok": True}, {"ok": False}]
    assert "robot" not in copy.meta
    assert data.episodes[0].meta["operator"] == "x"


def test_the_command_drops_metadata_that_only_one_split_has(tmp_path):
    splits = {
        name: rr.from_episodes([{"x": np.ones(2), "seed": 1, **meta}])
        for name, meta in {"train": {"operator": "x"}, "val": {}}.items()
    }
    rr.convert(splits, tmp_path / "in", "packed")
    command = "convert", tmp_path / "in", tmp_path / "out", "--to", "npz", "--drop-meta"
    assert "Did you mean 'operator'?" in cli(*command, "opertor", code=2).stderr
    cli(*command, "operator")
    for name in splits:
        assert dict(rr.open(tmp_path / "out", split=name).episodes[0].meta) == {"seed": 1}


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.slow
def test_none_of_many_splits_is_lost(format, tmp_path):
    data = rr.from_episodes([{"x": np.ones(1)}], meta={"fps": 10})
    rr.convert(splits := {f"task_{n:03d}": data for n in range(103)}, tmp_path / "out", format)
    assert rr.splits(tmp_path / "out") == list(splits)


PEAKS = """
import pathlib, sys, rollreg as rr
for source in sys.argv[1:]:
    rr.convert(rr.open(source), f"{source}.out", "rlds", workers=0)
    print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.parametrize("format", ["robomimic", "rlds"])
@pytest.mark.slow
def test_reading_ten_times_the_episodes_takes_no_more_memory(format, tmp_path):
    actions, sources = np.random.default_rng(0).random((20, 6000)), []  # About 1 MB.
    for count in (6, 60):
        with h5py.File(source := tmp_path / f"{count}.hdf5", "w") as root:
            root.update({f"data/demo_{number}/actions": actions for number in range(count)})
        if format == "rlds":
            rr.convert(rr.open(source), source := tmp_path / str(count), "rlds")
        sources.append(source)
    few, many = map(int, python_holding_no_spare_memory(PEAKS, *sources).split())
    assert many - few < 8_000  # Holding one of the four parts would take 13 MB more.
