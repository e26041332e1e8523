"""The environment variables of the cache. They are read at each use."""

from __future__ import annotations

import os
import re
from pathlib import Path

from mosaicgpu.errors import KernelError

SWITCH, DIRECTORY, SIZE = "MOSAICGPU_CACHE", "MOSAICGPU_CACHE_DIR", "MOSAICGPU_CACHE_SIZE"
DEFAULT_SIZE = "1G"

_STATES = {"": True, "on": True, "1": True, "true": True, "off": False, "0": False, "false": False}
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def cache_directory() -> Path | None:
    """None if the cache is off, or if it is left to a home directory that the user lacks."""
    state = os.getenv(SWITCH, "")
    if state.lower() not in _STATES:
        raise KernelError(f"{SWITCH} must be `on` or `off`, but it is {state!r}.", hint=f"a path goes in {DIRECTORY}.")
    if not _STATES[state.lower()]:
        return None
    if chosen := os.path.expanduser(os.getenv(DIRECTORY, "")):
        if os.path.exists(chosen) and not os.path.isdir(chosen):
            raise KernelError(f"{DIRECTORY} must name a directory, but {chosen!r} is a file.")
        return Path(chosen)
    # XDG's rule is to ignore a relative path.
    homes = os.getenv("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return next((Path(home, "mosaicgpu") for home in homes if os.path.isabs(home)), None)


def size_bound() -> int:
    """In bytes."""
    given = os.getenv(SIZE) or DEFAULT_SIZE
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?(?:([KMGT])I?)?B?", given.upper(), re.ASCII)
    if found is None:
        raise KernelError(f"{SIZE} must be a size such as 4096, 500M or 2G, but it is {given!r}.")
    return int(float(found[1]) * _UNITS[found[2] or ""])
