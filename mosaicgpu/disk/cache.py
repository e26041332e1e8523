"""Plain data that is costly to compute, kept on disk under all that decides it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from typing import Any

from mosaicgpu.disk import eviction, settings, source
from mosaicgpu.disk.files import digest_of, read_file, write_file

FOLDER = "compiled"
HEADER = b"mosaicgpu cache entry, version 1\n"


def cached(key: Callable[[], object], compute: Callable[[], Any]) -> Any:
    """What `compute` gives, or gave in any process that had this source of mosaicgpu and an equal key.

    Both give what JSON can hold, so a tuple may come back as a list. With the cache off, `key` is not called. A result
    of None is not kept.
    """
    directory = settings.cache_directory()
    if directory is None:
        return compute()
    most_blocks, name = settings.size_bound() // eviction.BLOCK_BYTES, digest_of([source.FINGERPRINT, key()])
    path = directory / FOLDER / (name + eviction.SUFFIX)
    if (value := _decode(name, read_file(path))) is not None:
        eviction.mark_used(path)
    elif (value := compute()) is not None:
        entry = _sealed(name, json.dumps(value, separators=(",", ":")).encode())
        blocks = eviction.blocks_of(len(entry))
        if blocks <= eviction.KEPT_SHARE * most_blocks and write_file(path, entry):
            eviction.count_written(path.parent, blocks, most_blocks)
    return value


def _sealed(name: str, payload: bytes) -> bytes:
    """The checksum covers the name, so a sound entry under another's name is a miss too."""
    return HEADER + hashlib.sha256(name.encode() + payload).hexdigest().encode() + b"\n" + payload


def _decode(name: str, entry: bytes | None) -> Any:
    if entry is None:
        return None
    payload = entry.split(b"\n", 2)[-1]
    return json.loads(payload) if entry == _sealed(name, payload) else None
