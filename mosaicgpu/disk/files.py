"""Reads and writes files that other processes use at the same time, and that anything may have happened to."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import tempfile
from pathlib import Path

UNFINISHED = ".tmp"  # Ends the name of a file that is being written, which begins with its final name and a dot.


def digest_of(data: object) -> str:
    """Names plain data, by 64 hexadecimal digits."""
    return hashlib.sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def file_identity(path: str | Path) -> tuple[str, int, int] | None:
    """What changes when an installed file is replaced, but not when the image of a container is run elsewhere."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


def read_file(path: Path) -> bytes | None:
    """None unless it is a readable, ordinary file. Reading a pipe or a device might never end."""
    try:
        return path.read_bytes() if stat.S_ISREG(path.lstat().st_mode) else None
    except OSError:
        return None


def write_file(path: Path, data: bytes) -> bool:
    """Whether it could be written. A reader sees the old file or the new one, whole."""
    unfinished = None
    try:
        _make_private_directory(path.parent)
        descriptor, unfinished = tempfile.mkstemp(UNFINISHED, f"{path.name}.", path.parent)
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(unfinished, path)
        unfinished = None
    except OSError:
        return False
    finally:
        if unfinished is not None:
            with contextlib.suppress(OSError):
                os.unlink(unfinished)
    return True


def _make_private_directory(path: Path) -> None:
    """Whoever can write to the cache chooses the code that runs. `mkdir` would leave new parents open."""
    for each in reversed([each for each in (path, *path.parents) if not each.exists()]):
        each.mkdir(0o700, exist_ok=True)
