"""Any reader converts to any general writer, and every value and dtype reads back equal."""

import h5py
import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from tests.helpers import episodes, python, sample

READERS = [name for name, format in rr.formats().items() if format.open]


@pytest.fixture(scope="module", params=READERS)
def data(request, tmp_path_factory):
    source = sample(request.param, tmp_path_factory.mktemp("samples") / request.param)
    return rr.open(source, request.param)


@pytest.mark.parametrize("format", ["rlds", "lerobot", "packed", "npz"])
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
    assert_same({key: copy.meta[key] for key in data.meta}, dict(data.meta))
    for after, before in zip(copy.episodes, data.episodes, strict=True):
        assert after.id == before.id
        assert_same({key: after.meta[key] for key in before.meta}, dict(before.meta))


PEAKS = """
import pathlib, sys, rollreg as rr
for source in sys.argv[1:]:
    rr.convert(rr.open(source), f"{source}.out", "rlds", workers=0)
    print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.parametrize("format", ["robomimic", "rlds"])
def test_reading_ten_times_the_episodes_takes_no_more_memory(format, tmp_path):
    actions, sources = np.random.default_rng(0).random((20, 6000)), []  # About 1 MB.
    for count in (6, 60):
        with h5py.File(source := tmp_path / f"{count}.hdf5", "w") as root:
            root.update({f"data/demo_{number}/actions": actions for number in range(count)})
        if format == "rlds":
            rr.convert(rr.open(source), source := tmp_path / str(count), "rlds")
        sources.append(source)
    few, many = map(int, python(PEAKS, *sources).split())
    assert many - few < 8_000  # Holding one of the four parts would take 13 MB more.
