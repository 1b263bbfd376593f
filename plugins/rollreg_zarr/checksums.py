"""The checksums of the chunks that rollreg writes, since neither Zarr 2 nor Blosc has any.

They are an attribute of the array, so every version of zarr still reads the chunks.
"""

from collections.abc import Mapping
from zlib import crc32

import rollreg as rr
from rollreg.codecs import Bytes, interpreting, read_json, require_version

ATTRIBUTE = "rollreg_checksums"
_VERSION = 1


def describe(chunks: Mapping[str, tuple[int, int]]) -> dict[str, object]:
    """Return the attributes of an array, from the `checksum` of each chunk by its file's name."""
    return {ATTRIBUTE: {"version": _VERSION, "size_and_crc32": chunks}}


def checksum(chunk: Bytes) -> tuple[int, int]:
    """Return a chunk's size and CRC."""
    return len(chunk), crc32(chunk)


class Checksums:
    """Verifies each chunk of an array the first time that a process reads it.

    Args:
        folder: The array's folder. Its attributes are read when first needed.
    """

    def __init__(self, folder: rr.Source) -> None:
        self._file = folder / ".zattrs"
        self._unverified: dict[str, tuple[int, int]] | None = None

    def verify(self, chunk: Bytes, file: rr.Source) -> None:
        """Raise a `DataError` if a chunk is damaged. Check first that it has the size it claims."""
        if (unverified := self._unverified) is None:
            unverified = self._unverified = self._read()
        if (expected := unverified.get(file.name)) is None:
            return
        # A whole chunk of another size was written by another tool.
        if len(chunk) == expected[0] and checksum(chunk) != expected:
            raise rr.DataError(
                "corrupt: the chunk fails its CRC. If it was edited on purpose, delete the "
                f"array's attribute {ATTRIBUTE}",
                file,
            )
        unverified.pop(file.name, None)

    def _read(self) -> dict[str, tuple[int, int]]:
        with interpreting(self._file):
            content = read_json(self._file).get(ATTRIBUTE) if self._file.exists() else None
            if content is None:
                return {}
            require_version(content["version"], _VERSION, self._file)
            return {name: (size, crc) for name, (size, crc) in content["size_and_crc32"].items()}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_unverified": None}
