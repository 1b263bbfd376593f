"""Writing Examples that are too large to keep in memory, such as one for a whole episode."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from rollreg.codecs import wire
from rollreg.codecs.example import BYTES_LIST, example_of_lists, list_kind, list_of_numbers, packed
from rollreg.sources.files import Bytes
from rollreg.spec import Array

_KEPT_IN_MEMORY = 16 << 20
_WORTH_A_PIECE = 4096  # Shorter strings are joined, since each piece is a Python object.


class ExampleWriter:
    """Build a `tf.train.Example` in runs of items. Past 16 MB, it spills to temporary files.

    Args:
        folder: Where those files are made. They have no names, and vanish with the writer.

    Attributes:
        size: The bytes of the lists so far.
        LIMIT: The most bytes that an Example may have, which Protocol Buffers sets.
    """

    LIMIT = (1 << 31) - 1

    def __init__(self, folder: Path) -> None:
        self.size, self._in_memory, self._folder = 0, 0, folder
        self._kinds: dict[str, int] = {}
        self._pieces: dict[str, list[Bytes]] = {}
        self._files: dict[str, IO[bytes]] = {}

    def extend(self, key: str, values: Array | Sequence[Bytes]) -> None:
        """Add numbers or strings to a key's list, as `encode_example` would store them."""
        pieces: list[Bytes]
        if isinstance(values, np.ndarray):
            self._kinds[key], pieces = list_kind(values), [packed(values)]
        else:
            self._kinds[key] = BYTES_LIST
            pieces = [piece for value in values for piece in wire.delimited(1, [value])]
        size = sum(map(len, pieces))
        if size < _WORTH_A_PIECE * len(values):
            pieces = [b"".join(pieces)]
        self._pieces.setdefault(key, []).extend(pieces)
        self.size += size
        self._in_memory += size
        if self._in_memory > _KEPT_IN_MEMORY:
            self._move_to_files()

    def _move_to_files(self) -> None:
        for key, pieces in self._pieces.items():
            if key not in self._files:
                self._files[key] = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._files[key].writelines(pieces)
            pieces.clear()
        self._in_memory = 0

    def finish(self) -> list[Bytes]:
        """Return the pieces of the Example, with its keys in sorted order."""
        lists = {}
        for key, kind in sorted(self._kinds.items()):
            content = self._pieces[key]
            if (file := self._files.get(key)) and file.tell():
                file.flush()
                content = [np.memmap(file, mode="r").data, *content]
            lists[key] = (
                wire.delimited(kind, content)
                if kind == BYTES_LIST
                else list_of_numbers(kind, content)
            )
        return example_of_lists(lists)

    def close(self) -> None:
        """Delete the temporary files. Pieces that `finish` has returned stay valid."""
        for file in self._files.values():
            file.close()
