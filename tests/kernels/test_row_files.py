"""Rows of a file with their checksums."""

import os

import numpy as np
import pytest

from rollreg.columns.decoded.row_map import RowMap
from rollreg.kernels import row_files
from rollreg.kernels.row_files import checksums_in_numpy, write_rows, write_tags

START = 4096


@pytest.fixture
def descriptor(tmp_path):
    with open(tmp_path / "rows", "w+b") as file:
        yield file.fileno()


@pytest.fixture(params=["by position", "mapped"])
def read_rows(request):
    return RowMap(1 << 20).read_rows if request.param == "mapped" else row_files.read_rows


@pytest.mark.parametrize("size", [1, 7, 8, 9, 1003])
def test_rows_are_valid_once_tagged_and_only_under_their_keys(descriptor, read_rows, size):
    data = np.random.default_rng(0).integers(0, 256, (6, size), np.uint8)
    rows, take = np.array([9, 2, 3, 4, 5]), np.array([5, 0, 1, 2, 4])
    keys, out = np.arange(12, dtype=np.uint64) * np.uint64(77), np.empty((12, size), np.uint8)
    checksums = write_rows(descriptor, START, rows, data, take)
    assert checksums.tolist() == checksums_in_numpy(data[take]).tolist()
    assert not read_rows(descriptor, START, np.arange(12), keys, out).any()
    write_tags(descriptor, rows, checksums, keys[rows])
    valid = read_rows(descriptor, START, np.arange(12), keys, out)
    assert np.flatnonzero(valid).tolist() == sorted(rows)
    assert out[rows].tolist() == data[take].tolist()
    assert not read_rows(descriptor, START, np.arange(12), keys + np.uint64(1), out).any()


def test_a_file_that_is_cut_short_or_replaced_between_reads_loses_only_those_rows(
    tmp_path, read_rows
):
    rows, keys = np.arange(500), np.ones(500, np.uint64)
    for seed in range(2):
        data = np.random.default_rng(seed).integers(0, 256, (500, 100), np.uint8)
        out = np.empty_like(data)
        with open(tmp_path / str(seed), "w+b") as file:
            write_tags(
                file.fileno(), rows, write_rows(file.fileno(), START, rows, data, rows), keys
            )
            for left in 500, 37, 0:
                file.truncate(left and START + left * 100 + 99 * (left < 500))
                valid = read_rows(file.fileno(), START, rows, keys, out)
                assert valid.tolist() == (rows < left).tolist()
                assert out[valid].tolist() == data[:left].tolist()


def test_every_flipped_bit_and_every_exchange_of_words_changes_the_checksum(descriptor):
    row = np.arange(35, dtype=np.uint8)
    flipped = row ^ np.packbits(np.eye(35 * 8, dtype=bool), axis=1)
    data = np.vstack([row, flipped, row[[*range(8, 16), *range(8), *range(16, 35)]]])
    checksums = write_rows(descriptor, START, np.arange(len(data)), data, np.arange(len(data)))
    assert checksums[0] not in checksums[1:]


def test_a_failed_write_raises(tmp_path):
    (tmp_path / "rows").touch()
    descriptor = os.open(tmp_path / "rows", os.O_RDONLY)
    with pytest.raises(OSError, match="cannot write"):
        write_rows(descriptor, START, np.arange(1), np.zeros((1, 8), np.uint8), np.arange(1))
    os.close(descriptor)
