"""Maps, ranges and changes of files on this machine."""

import os
import pickle
import time
from pathlib import Path

import numpy as np
import pytest

import rollreg as rr
from rollreg.errors import ChangedFileError
from rollreg.sources.changes import FileVersion
from tests.damage import METHODS, zip_bytes

CONTENT = np.random.default_rng(0).bytes(100_000)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(CONTENT)
    return rr.locate(tmp_path / "file")


@pytest.fixture
def wait(monkeypatch):
    """Stops the clock, and gives a function that moves it on by a second."""
    now = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: now[-1])
    return lambda: now.append(now[-1] + 1)


def test_a_map_keeps_no_descriptor_and_ends_with_its_last_view(file):
    def mapped():
        return Path("/proc/self/maps").read_text().count(str(file))

    before = len(os.listdir("/proc/self/fd"))
    arrays = [np.frombuffer(file.map(), np.uint8)[5000:] for _ in range(300)]
    assert len(os.listdir("/proc/self/fd")) <= before
    assert arrays[0].tobytes() == CONTENT[5000:]
    assert not arrays[0].flags.writeable
    assert mapped()
    del arrays
    assert not mapped()


@pytest.mark.parametrize("method", [None, *METHODS])
def test_ranges_come_end_to_end_in_the_order_given(file, tmp_path, method):
    if method:
        (tmp_path / "a.zip").write_bytes(zip_bytes({"file": CONTENT}, method))
        file = rr.locate(tmp_path / "a.zip/file")
    starts, sizes = [99_990, 7, 7, 100_000, 10, 60], [10, 3, 70_000, 0, 50, 1]
    expected = b"".join(CONTENT[at : at + size] for at, size in zip(starts, sizes, strict=True))
    assert file.read_ranges(starts, sizes).tobytes() == expected
    assert file.read_ranges([4, 0], 2).tobytes() == CONTENT[4:6] + CONTENT[:2]
    assert file.read_ranges([], []).size == 0


@pytest.mark.parametrize(("start", "size"), [(-1, 1), (0, -1), (99_999, 2), (2**62, 2**62)])
def test_a_range_outside_the_file_is_refused(file, start, size):
    with pytest.raises(rr.DataError, match="file: truncated or corrupt"):
        file.read_ranges([0, start], [1, size])


def test_a_rewritten_file_is_noticed_within_a_second_and_from_then_on(file, wait):
    version = FileVersion(file)
    checks = [version.require_unchanged, version.require_not_rewritten]
    for check in checks:
        check()
    Path(file).write_bytes(b"short")
    with pytest.raises(ChangedFileError):
        pickle.loads(pickle.dumps(version)).require_unchanged()
    wait()
    for check in checks * 2:
        with pytest.raises(ChangedFileError, match="file: changed after it was opened"):
            check()


def test_a_replaced_file_spoils_no_map(file, tmp_path, wait):
    version, view = FileVersion(file), file.map()
    version.require_unchanged()
    (tmp_path / "new").write_bytes(b"new")
    (tmp_path / "new").replace(file)
    with pytest.raises(ChangedFileError):
        version.require_unchanged(now=True)
    wait()
    version.require_not_rewritten()
    assert view == CONTENT


def test_a_rewritten_zip_is_noticed_through_its_members(tmp_path, wait):
    (tmp_path / "a.zip").write_bytes(zip_bytes({"file": CONTENT}))
    version = FileVersion(rr.locate(tmp_path / "a.zip/file"))
    (tmp_path / "a.zip").write_bytes(b"")
    wait()
    with pytest.raises(ChangedFileError, match=r"a\.zip: changed"):
        version.require_not_rewritten()
