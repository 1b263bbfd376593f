"""Handing a large value to worker processes once, rather than with every task."""

from __future__ import annotations

import hashlib
import pickle
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from rollreg.errors import OutputError

T = TypeVar("T")


class Shared(Generic[T]):
    """A value that pickles as the path of a file. Threads never need that file.

    A dataset's index grows with its episodes, so sending it with each part would cost their square.
    """

    def __init__(self, value: T, path: Path) -> None:
        self._value: T | None = value
        self._path = path

    def get(self) -> T:
        """The value. Another process reads it from the file, once."""
        return _load(self._path, self._checksum) if self._value is None else self._value

    @cached_property
    def _checksum(self) -> str:
        """Saves the file, too."""
        try:  # Dask brings it, and it can send lambdas and what a notebook defines.
            from cloudpickle import dumps
        except ImportError:
            dumps = pickle.dumps
        self._path.write_bytes(data := dumps(self._value))
        return hashlib.sha256(data).hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": None, "_path": self._path, "_checksum": self._checksum}


@lru_cache(maxsize=1)
def _load(path: Path, checksum: str) -> Any:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise OutputError(
            f"a worker cannot see {path.parent}: workers need to share a file system and its paths"
        ) from None
    # Unpickling runs code, and others may be able to write to the folder.
    if hashlib.sha256(data).hexdigest() != checksum:
        raise OutputError(f"{path} was changed while the conversion ran")
    return pickle.loads(data)
