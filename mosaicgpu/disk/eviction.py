"""Keeps a folder of entries within a bound, with no lock, and without listing it at each write.

The length of the file `TALLY` is the number of blocks in use. Each writer appends its own, which is atomic. Only when
that passes the bound is the folder listed, and enough is then deleted that the next time is far off.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from mosaicgpu.disk.files import UNFINISHED
from mosaicgpu.integers import ceil_div

SUFFIX = ".mgcache"
TALLY = "blocks.mgtally"
BLOCK_BYTES = 4096
KEPT_SHARE = 0.8

_OURS = re.compile(rf"[0-9a-f]{{64}}{re.escape(SUFFIX)}(\.\w+{re.escape(UNFINISHED)})?")


def blocks_of(nbytes: int) -> int:
    return max(1, ceil_div(nbytes, BLOCK_BYTES))


def mark_used(entry: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(entry)


def count_written(folder: Path, blocks: int, most_blocks: int) -> None:
    """Counts an entry that has just been written, and evicts if that is due."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with open(os.open(folder / TALLY, flags, 0o600), "ab", buffering=0) as tally:
            counted = os.fstat(tally.fileno()).st_size
            if not counted or counted + blocks > most_blocks:
                # Emptied first, so that a write during the sweep may count twice but is never missed. If the sweep is
                # cut short, the next writer finds no count, and sweeps again.
                tally.truncate(0)
                blocks = _sweep(folder, most_blocks)
            tally.write(bytes(blocks))
    except OSError:
        _sweep(folder, most_blocks)


def _sweep(folder: Path, most_blocks: int) -> int:
    """Deletes the least recently used entries if the folder is nearly full, and gives the blocks that are left."""
    entries = []
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        for entry in listing:
            with contextlib.suppress(OSError):  # Another process may have deleted it.
                if _OURS.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    entries.append((status.st_mtime_ns, blocks_of(status.st_size), entry.path))
    left = sum(blocks for _, blocks, _ in entries)
    for _, blocks, path in sorted(entries):
        if left <= KEPT_SHARE * most_blocks:
            break
        with contextlib.suppress(OSError):
            os.unlink(path)
        left -= blocks
    return left
