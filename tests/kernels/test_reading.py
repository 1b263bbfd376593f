"""The kernel that reads from many files gives what reads of single files give."""

import os

import numpy as np
import pytest

import rollreg as rr
from rollreg.kernels.reading import ManyFiles

RANGES = {
    "front": (0, 4, b"0123"),
    "é middle": (3, 2, b"34"),
    "end": (-3, 3, b"789"),
    "whole": (-10, 10, b"0123456789"),
    "past the end": (8, 3, None),
    "before the start": (-11, 11, None),
    "empty": (2, 0, None),
    "missing": (0, 1, None),
    "folder": (0, 1, None),
    "last": (9, 1, b"9"),
}


@pytest.mark.parametrize("function", [ManyFiles.read, ManyFiles.read_singly])
def test_ranges_are_exact_and_failures_are_marked(tmp_path, function):
    for name in RANGES.keys() - {"missing", "folder"}:
        (tmp_path / name).write_bytes(b"0123456789")
    (tmp_path / "folder").mkdir()
    starts, sizes, expected = zip(*RANGES.values(), strict=True)
    arguments = (
        (files := ManyFiles(rr.locate(tmp_path), list(RANGES))),
        np.array(starts),
        np.array(sizes),
    )
    data, done = function(*arguments)
    pieces = np.split(data, np.cumsum(sizes)[:-1])
    assert tuple(bytes(p) if ok else None for p, ok in zip(pieces, done, strict=True)) == expected
    files.close()
    descriptors = len(os.listdir("/dev/fd"))
    function(*arguments)
    files.close()
    assert len(os.listdir("/dev/fd")) == descriptors
