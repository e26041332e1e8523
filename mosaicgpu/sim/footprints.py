"""The parts of shared memory that a copy or a product touches. A pipeline comes back to the same few."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from mosaicgpu.sim.lanes import Array

CHUNK = 16  # TMA and the tensor cores move 16-byte chunks, and a swizzle permutes them,
LINE = 128  # within a line that spans all banks.

_Addresses = TypeVar("_Addresses", int, Array)


def swizzled(addresses: _Addresses, width: int, unit: int = CHUNK) -> _Addresses:
    """Where a swizzle of `width` bytes puts shared addresses: units of bytes are permuted by the 128-byte line."""
    return addresses ^ addresses // LINE * unit & width - unit if width else addresses


class Footprint:
    __slots__ = ("line_numbers", "lines", "offsets")

    def __init__(self, offsets: Array) -> None:
        self.offsets = offsets  # Of its chunks.
        self.line_numbers = np.unique(offsets // LINE)
        is_whole = np.unique(offsets).size * CHUNK == self.line_numbers.size * LINE
        self.lines: Array | None = self.line_numbers * LINE if is_whole else None  # Their offsets, if it cuts none.
