"""The kernels that take many small files at a time, beside a call for each, on two threads."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import rollreg as rr
from rollreg.kernels import inflating
from rollreg.kernels.reading import ManyFiles

FILES, RUNS, ROW_BYTES = 100, 40, 7056
SIDES = pytest.mark.parametrize("side", ["rollreg", "numpy"])


def on_two_threads(run):
    with ThreadPoolExecutor(2) as threads:
        return all(threads.map(lambda _: run()[1].all(), range(RUNS)))


@SIDES
def test_inflating(measure, side):
    row = np.random.default_rng(0).integers(4, size=ROW_BYTES // 8, dtype="u1").repeat(8).tobytes()
    stream = np.frombuffer(zlib.compress(row)[2:-4], np.uint8)
    members = np.array([[0, len(stream), zlib.crc32(row)]] * FILES)
    inflate = inflating.inflate_rows if side == "rollreg" else inflating.inflate_rows_singly

    def run():
        return inflate(stream, members, b"", ROW_BYTES)

    assert measure("kernel/inflate-rows", side, lambda out: on_two_threads(run))


@SIDES
def test_reading(measure, side, tmp_path):
    names, sizes = [str(number) for number in range(FILES)], np.full(FILES, 600)
    for name in names:
        (tmp_path / name).write_bytes(bytes(ROW_BYTES))
    read = ManyFiles.read if side == "rollreg" else ManyFiles.read_singly

    def run():
        with closing(ManyFiles(rr.locate(tmp_path), names)) as files:
            return read(files, -sizes, sizes)

    assert measure("kernel/read-many-files", side, lambda out: on_two_threads(run))
