"""Holds Python's cycle collector off while a kernel is built."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Nearly all that a compiler allocates stays alive, so collections find nothing and cost more as it grows.

    The collector is the whole process's. Only a thread that finds it on turns it off, so it is never left off.
    """
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
