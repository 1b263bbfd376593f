"""What kernels call that only numba can express, such as 16-bit floats and prefetching.

A kernel writes `intrinsics.widen(x)`. numba looks that name up when it compiles the kernel, so
the modules that define such names, and numba with them, are imported only on first use.
"""

import importlib
from typing import Any

CACHE_LINE = 64
LANES = 4  # The values that `blend_pixels` computes in each line.
LINES = 4  # The lines that share its loads of starts and weights.
STREAMED_PIXELS = 16  # Those that `stream_pixels` takes: a cache line of float32 for each channel.
YUV_COLUMNS = 32  # Those that `yuv_block` converts.

_NAMES = {
    "addresses": ("fence", "load_int64", "memcpy", "prefetch_address", "stream_line"),
    "colours": ("stream_pixels", "yuv_block"),
    "draws": ("random_box", "scramble", "uniform"),
    "files": ("pread", "pwrite"),
    "numbers": ("narrow", "normalized", "to_level", "unaligned", "uncounted", "widen"),
    "vectors": ("IS_ZEN", "blend_pixels", "copy_items", "prefetch"),
}


def load() -> None:
    """Import every intrinsic. numba overlooks one that is first defined while it compiles."""
    for module in _NAMES:
        importlib.import_module(f"{__name__}.{module}")


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
