"""Recognising the small text file that Git leaves in place of data when Git LFS is missing."""

import re

from rollreg.errors import DataError
from rollreg.sources.files import RangeReader

# The shortest pointer has a version, a SHA-256 and a size. Git LFS allows none of 1,024 bytes.
POINTER_SIZES = range(120, 1024)
_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:"
)


class LfsPointerError(DataError):
    """A file is a Git LFS pointer, and not the data that it stands for."""


def refuse_pointer(file: RangeReader) -> RangeReader:
    """Return an open file, unless it is a pointer. Then close it, and raise `LfsPointerError`."""
    if file.size in POINTER_SIZES:
        try:
            if _POINTER.match(file.read(0, file.size)):
                raise LfsPointerError(
                    "is a Git LFS pointer, not the data. In the clone, run `git lfs install` and "
                    "`git lfs pull`. A dataset on the Hub also opens as hf://datasets/OWNER/NAME",
                    file.name,
                )
        except BaseException:
            file.close()
            raise
    return file
