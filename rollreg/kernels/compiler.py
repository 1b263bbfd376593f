"""How a Python function becomes a kernel."""

from __future__ import annotations

import hashlib
import importlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

_importing = threading.RLock()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function with numba, in the way that is safe for threads and forks.

    The kernel is serial, releases the GIL, keeps IEEE arithmetic, and is cached on disk if some
    folder is writable. It checks no bounds, so validate its arguments first. The cache notices a
    change to the kernel's own file only: keep its helpers there.

    Args:
        function: A function that numba can compile in nopython mode. Use `kernel` as its decorator.

    Returns:
        The kernel, which is compiled when it is first called with each combination of types.
    """
    import numba

    options = {"nogil": True, "error_model": "numpy"}
    # numba's cache ignores this setting, and would hand unchecked code to a checked run.
    if not numba.config.BOUNDSCHECK:
        try:
            return numba.njit(cache=True, **options)(function)  # type: ignore[no-any-return]
        except RuntimeError:  # No cache folder is writable.
            pass
    return numba.njit(**options)(function)  # type: ignore[no-any-return]


def kernel_using(*helpers: ModuleType) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator like `kernel`, for a kernel that calls functions in other modules.

    A hash of those modules goes into the name of its cache, so editing one compiles it anew.
    """
    source = b"".join(Path(str(module.__file__)).read_bytes() for module in helpers)
    version = hashlib.sha256(source).hexdigest()[:8]

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__qualname__ += f"_{version}"
        return kernel(function)

    return decorate


@cache
def compiled(name: str) -> ModuleType:
    """Import a module of `rollreg.kernels.compiled`. That imports numba, so do it on first use."""
    with _importing:
        return importlib.import_module(f"rollreg.kernels.compiled.{name}")


# A child that is forked while another thread imports or compiles would inherit a lock that
# nobody is left to release. So a fork waits for both to end.
_held: list[Any] = []


def _before_fork() -> None:
    _importing.acquire()
    _held.append(_importing)
    if lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    locks = _held[::-1]
    _held.clear()
    for lock in locks:
        lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
