"""Damaged and unusual files, and what reading them has to come to."""

import io
import struct
import zipfile
from contextlib import suppress

import numpy as np
from hypothesis import strategies as st

import rollreg as rr
from tests.helpers import python

METHODS = {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED}
_EXTREMES = [b"\0\0\0\0", b"\xff\xff", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\xff" * 8]

_UNDER_A_CAP = """
import resource, sys
import rollreg as rr

path, _ = rr.locate(sys.argv[1]), rr.formats()
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + (128 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    {}
except rr.DataError as error:
    print(error)
else:
    sys.exit("it was not refused")
"""


def refusal_under_a_memory_cap(statement, path):
    """The `DataError` that a statement about `path` raises, with 128 MB to spare."""
    return python(_UNDER_A_CAP.format(statement), path)


def npy_bytes(array, version=None):
    np.lib.format.write_array(stream := io.BytesIO(), np.asanyarray(array), version)
    return stream.getvalue()


def zip_bytes(members, method="stored", *, zip64=False, comment=b""):
    """An archive of {name: bytes}. With `zip64`, it has the records of one over 4 GB."""
    usual = zipfile.ZIP64_LIMIT
    zipfile.ZIP64_LIMIT = -1 if zip64 else usual
    try:
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
            archive.comment = comment
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content, METHODS[method])
    finally:
        zipfile.ZIP64_LIMIT = usual
    return stream.getvalue()


def npz_bytes(arrays, method="stored", *, version=None, **options):
    members = {f"{name}.npy": npy_bytes(array, version) for name, array in arrays.items()}
    return zip_bytes(members, method, **options)


def with_declared_size(archive, size):
    """An archive of one member, whose two headers now claim that it inflates to `size`."""
    data = bytearray(archive)
    struct.pack_into("<I", data, 22, size)
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, size)
    return bytes(data)


def bit_flips(data, every=1):
    """The data with one bit flipped, for each bit or each few."""
    for position in range(0, 8 * len(data), every):
        flipped = bytearray(data)
        flipped[position // 8] ^= 1 << position % 8
        yield bytes(flipped)


@st.composite
def mutations(draw, data):
    """The data with a few runs of bytes overwritten, inserted or removed, or its end cut off."""
    changed = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(changed)))
        patch = draw(st.sampled_from(_EXTREMES) | st.binary(max_size=6))
        removed = draw(st.sampled_from([len(patch)] * 5 + [0, 1, 30, len(data)]))
        changed[at : at + removed] = patch
    return bytes(changed)


def identical(found, expected):
    """Whether two dicts have the same arrays: names, shapes, dtypes and values."""
    return found.keys() == expected.keys() and all(
        found[name].dtype == array.dtype and np.array_equal(found[name], array)
        for name, array in expected.items()
    )


def is_refused(read, expected, path):
    """Whether `read` raises an error that names the file. If not, it must give the right data."""
    try:
        found = read()
    except rr.DataError as error:
        message = str(error)
    else:
        assert identical(found, expected)
        return False
    assert str(path) in message
    return True


def rewrite(path, data):
    """Make a new file, since ext4 flushes one that is truncated and written again."""
    with suppress(FileNotFoundError):
        path.unlink()
    path.write_bytes(data)
    return path
