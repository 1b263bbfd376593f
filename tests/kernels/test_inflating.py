"""The kernel that inflates many rows gives what calls for single rows give."""

import zlib

import numpy as np
import pytest

from rollreg.kernels import inflating

PREFIX = b"a header that is longer than some rows"


def streams(contents):
    members, compressed = [], b""
    for content in contents:
        stream = zlib.compress(content)[2:-4]
        members.append((len(compressed), len(compressed) + len(stream), zlib.crc32(content)))
        compressed += stream
    return np.frombuffer(compressed, "u1"), np.array(members, np.int64)


@pytest.mark.parametrize("function", [inflating.inflate_rows, inflating.inflate_rows_singly])
@pytest.mark.parametrize("size", [0, 7, 5000])
def test_sound_rows_are_exact_and_every_other_is_marked(function, size):
    assert inflating._libdeflate()
    rows = np.random.default_rng(size).integers(4, size=(14, size), dtype="u1")
    contents = [PREFIX + row.tobytes() for row in rows]
    contents[1], contents[3], contents[5] = (
        contents[1] + b"+",
        contents[3][:-1],
        contents[5].upper(),
    )
    compressed, members = streams(contents)
    members[7, 2] ^= 1
    members[9, 1] -= 2
    members[11] = 0
    found, sound = function(compressed, members, PREFIX, size)
    assert np.flatnonzero(~sound).tolist() == [1, 3, 5, 7, 9, 11]
    assert np.array_equal(found[sound], rows[sound])


def test_a_stream_outside_the_bytes_is_refused():
    with pytest.raises(IndexError):
        inflating.inflate_rows(np.zeros(3, "u1"), np.array([[0, 4, 0]] * 9), PREFIX, 1)
