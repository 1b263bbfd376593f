"""Reading and writing files by position, from within a kernel."""

from numba import types

# Both take (descriptor, address, size, offset), and return the bytes that they moved, or -1.
_SIGNATURE = types.intp(types.intc, types.uintp, types.uintp, types.int64)
pread = types.ExternalFunction("pread", _SIGNATURE)
pwrite = types.ExternalFunction("pwrite", _SIGNATURE)
