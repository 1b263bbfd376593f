"""HDF5 files that are many, long, changing or compressed by plugins, and machines that fail."""

import errno
import sys
import time
from collections import deque
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

import rollreg as rr
from rollreg.sources.files import LocalReader
from tests.damage import refusal_under_a_memory_cap
from tests.formats.test_hdf5 import write, write_demos
from tests.helpers import python

UNDER_FEW_DESCRIPTORS = """
import resource, sys, rollreg as rr
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
data = rr.open(sys.argv[1])
print(*(int(sum(b[name].sum() for b in data.batches(64, shuffle=True))) for name in data.specs))
"""


@pytest.mark.slow
def test_more_files_than_descriptors(tmp_path):
    for number in range(100):
        with h5py.File(tmp_path / f"{number}.h5", "w") as root:
            root["action"] = values = np.full(2, number)
            root.create_dataset("chunked", data=values, chunks=(1,))
            root.create_dataset("compressed", data=values, compression="gzip")
    assert python(UNDER_FEW_DESCRIPTORS, tmp_path).split() == ["9900"] * 3


def test_a_file_that_has_been_unmapped_is_mapped_again(tmp_path, monkeypatch):
    monkeypatch.setattr("rollreg_hdf5.file._MAX_MAPPED_FILES", 2)
    monkeypatch.setattr("rollreg_hdf5.file._mapped_files", deque())
    for number in range(6):
        write(tmp_path / f"{number}.h5", {"action": np.full(2, number)})
    data = rr.open(tmp_path)
    for _ in range(2):
        assert data[:]["action"].tolist() == np.arange(6).repeat(2).tolist()
    assert Path("/proc/self/maps").read_text().count(f"{tmp_path}/") == 2


@pytest.mark.parametrize("options", [{}, {"chunk_rows": 1}, {"compression": "gzip"}], ids=str)
def test_a_file_that_is_rewritten_while_it_is_read(tmp_path, monkeypatch, options):
    data = rr.open(path := write_demos(tmp_path / "demos.hdf5", **options))
    data[23]
    path.write_bytes(write_demos(tmp_path / "new.hdf5", [1]).read_bytes())
    later = time.monotonic() + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    for name in data.specs:
        with pytest.raises(rr.DataError, match=r"demos\.hdf5: changed after it was opened"):
            data.select(name)[23]


def test_a_failing_disk_is_never_taken_for_a_bad_episode(tmp_path, monkeypatch):
    for number in range(2):
        write(tmp_path / f"{number}.h5", {"obs/action": np.ones(2)}, compression="gzip")
    read, allowed = LocalReader._read, 0

    def read_until_it_fails(reader, offset, size):
        nonlocal allowed
        if reader.name.endswith("1.h5") and (allowed := allowed - 1) == -1:
            raise OSError(errno.EIO, "Input/output error")
        return read(reader, offset, size)

    monkeypatch.setattr(LocalReader, "_read", read_until_it_fails)
    codes = []
    for failures in range(100):
        allowed = failures
        monkeypatch.setenv("ROLLREG_CACHE", str(tmp_path / f"cache/{failures}"))
        try:
            assert rr.check(tmp_path, "hdf5", deep=True) == []
            break
        except OSError as error:
            codes.append(error.errno)
        assert len(rr.open(tmp_path, "hdf5")) == 4  # The failure was not cached.
    assert allowed >= 0
    assert codes[:3] == [errno.EIO] * 3


def test_a_huge_length_is_refused_before_anything_is_allocated(tmp_path):
    with h5py.File(path := tmp_path / "episode.h5", "w") as root:
        root.create_dataset("action", (60_000_000,), "u1")
    assert "all but unwritten" in refusal_under_a_memory_cap("rr.open(path)[:]", path)


WITH_PLUGINS = """
import sys, rollreg as rr
print(rr.open(sys.argv[1])[:]["action"].sum(), "hdf5plugin" in sys.modules)
"""


def test_the_filters_of_hdf5plugin(tmp_path):
    filters = hdf5plugin.Zstd(), hdf5plugin.Blosc(), hdf5plugin.LZ4()
    for number, options in enumerate(filters):
        write(tmp_path / f"{number}.h5", {"action": np.arange(1000)}, **options)
    assert python(WITH_PLUGINS, tmp_path).split() == [str(3 * 499_500), "True"]


def test_a_missing_filter_is_named_and_is_no_fault_of_the_data(tmp_path, monkeypatch):
    with h5py.File(path := tmp_path / "episode.h5", "w") as root:
        root.create_dataset("action", (2,), "f4", compression=40_000, allow_unknown_filter=True)
    with pytest.raises(rr.MissingExtraError, match=r"episode\.h5: .*filter 40000"):
        rr.check(path, deep=True)
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(rr.MissingExtraError, match="hdf5plugin"):
        rr.open(path)[0]


PEAKS = """
import pathlib, sys, rollreg as rr
for source in sys.argv[1:]:
    for format, options in (("minari", {"reward": 0, "terminal": False}), ("robomimic", {})):
        rr.convert(rr.open(source), f"{source}.{format}", format, workers=0, **options)
    print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.slow
def test_one_long_episode_is_converted_in_flat_memory(tmp_path):
    sources = []
    for steps in (320, 960):  # A step is 256 kB.
        with h5py.File(source := tmp_path / f"{steps}.h5", "w") as root:
            root["action"] = np.ones((steps, 2))
            frames = root.create_dataset("obs", (steps, 1 << 15), "f8", chunks=(1, 1 << 15))
            frames[:] = np.ones(1 << 15)
        sources.append(source)
    short, long = map(int, python(PEAKS, *sources).split())
    assert long - short < 40_000  # Holding the episode would take 160 MB more.
