"""How a Python function becomes a kernel."""

from __future__ import annotations

import hashlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from rollreg.kernels import intrinsics

F = TypeVar("F", bound=Callable[..., Any])

_importing = threading.RLock()
_unregistered_helpers: list[Callable[..., Any]] = []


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
    # numba's cache ignores BOUNDSCHECK, so a run with bounds checks must not use it.
    if not numba.config.BOUNDSCHECK:
        try:
            return numba.njit(cache=True, **options)(function)  # type: ignore[no-any-return]
        except RuntimeError:  # No cache folder is writable.
            pass
    return numba.njit(**options)(function)  # type: ignore[no-any-return]


def helper(function: F) -> F:
    """Mark a function that the lazy kernels of its own file call."""
    _unregistered_helpers.append(function)
    return function


def lazy_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Do what `kernel` does, but import numba only on the first call."""
    compiled = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            with _importing:
                compiled = compiled or _with_helpers(function)
        return compiled(*arguments)

    return call


def _with_helpers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the kernel, once numba knows the helpers that it may call."""
    from numba.extending import register_jitable

    intrinsics.load()
    while _unregistered_helpers:
        register_jitable(error_model="numpy")(_unregistered_helpers.pop())
    # numba's cache watches only the kernel's own file, so its name covers the intrinsics.
    function.__qualname__ += f"_{_intrinsics_version()}"
    return kernel(function)


@cache
def _intrinsics_version() -> str:
    files = sorted(Path(__file__).with_name("intrinsics").glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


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
