"""XLA's CPU threads flush subnormals to zero, which would change what NumPy computes on them."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_Environment = ctypes.c_uint64 * 16  # Room for any platform's fenv_t.


@functools.cache
def _math_library() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    """The library that has <fenv.h>, and its FE_DFL_ENV."""
    library = ctypes.CDLL(None)  # Python itself links the math library.
    if sys.platform == "darwin":
        return library, ctypes.c_void_p(ctypes.addressof(ctypes.c_char.in_dll(library, "_FE_DFL_ENV")))
    return library, ctypes.c_void_p(-1)


@contextmanager
def default_float_environment() -> Iterator[None]:
    """Runs the block with IEEE subnormals and rounding, then restores this thread's own settings."""
    library, default = _math_library()
    saved = _Environment()
    library.fegetenv(saved)
    try:
        library.fesetenv(default)
        yield
    finally:
        library.fesetenv(saved)
