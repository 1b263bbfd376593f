"""Memory maps that keep no file descriptor.

Before Python 3.13, `mmap.mmap` keeps a duplicate of the descriptor for as long as the map lives,
so a few hundred mapped fields would use up the limit on open files. The system needs none.
"""

import ctypes
import mmap
import os

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_FAILED = ctypes.c_void_p(-1).value


class _Pages:
    """Mapped pages that numpy can view. They are unmapped when the last view is gone."""

    _unmap = _libc.munmap  # Kept here, since the module's names may be gone when Python exits.

    def __init__(self, address: int, size: int) -> None:
        self._address, self._size = address, size
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, True),
        }

    def __del__(self) -> None:
        self._unmap(self._address, self._size)


def map_file(descriptor: int, offset: int, size: int) -> memoryview:
    """Map `size` bytes (one or more) of an open file, read-only. The file may then be closed.

    Raises:
        OSError: The system refuses the map.
    """
    lead = offset % mmap.ALLOCATIONGRANULARITY
    length = lead + size
    address = _libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset - lead)
    if address == _FAILED:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return np.asarray(_Pages(address, length)).data[lead:]
