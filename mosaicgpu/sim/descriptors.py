"""Matrix descriptors: where the tensor cores find an operand in shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import Array
from mosaicgpu.sim.memory import SHARED_START, Region, swizzled

K_BYTES = 32  # The depth of one MMA, whatever the element type.
_CHUNK = 16
_SWIZZLE_OF_MODE = (0, 128, 64, 32)


@dataclass(frozen=True)
class SharedMatrix:
    """An operand with `rows` along M or N. Only 16-bit operands can be MN-major."""

    region: Region
    offsets: Array
    rows: int
    mn_major: bool

    @classmethod
    def at(cls, region: Region, descriptor: int, rows: int, mn_major: bool) -> SharedMatrix:
        offsets, low, high = _chunk_offsets(descriptor, rows, mn_major)
        region.check("wgmma operand", low, high + _CHUNK - low, _CHUNK)
        return cls(region, offsets, rows, mn_major)

    def read(self, dtype: type[np.unsignedinteger]) -> Array:
        """The raw elements, indexed [row, k]."""
        elements = self.region.read(self.offsets, _CHUNK).view(dtype)
        return elements.reshape(-1, self.rows).T if self.mn_major else elements.reshape(self.rows, -1)


@lru_cache(maxsize=2048)
def _chunk_offsets(descriptor: int, rows: int, mn_major: bool) -> tuple[Array, int, int]:
    """The offsets of an operand's 16-byte chunks, in [row, k] order or in [k, row] order, and their extremes."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    width = _SWIZZLE_OF_MODE[descriptor >> 62]
    if width and descriptor >> 49 & 7:
        raise Fault(
            "a swizzled matrix descriptor has a base offset, whose arithmetic the manual does not give",
            hint=f"align the tile to {8 * width} bytes.",
        )
    # Operands are built from groups of eight lines, each as wide as the swizzle, or one chunk wide without it.
    line, byte = np.ogrid[: K_BYTES // 2, : 2 * rows : _CHUNK] if mn_major else np.ogrid[:rows, :K_BYTES:_CHUNK]
    if width and not mn_major:
        offsets = line // 8 * stride + line % 8 * width + byte
    elif width:
        offsets = line // 8 * stride + line % 8 * width + byte // width * leading + byte % width
    elif mn_major:
        offsets = line // 8 * leading + line % 8 * _CHUNK + byte // _CHUNK * stride
    else:
        offsets = line // 8 * stride + line % 8 * _CHUNK + byte // _CHUNK * leading
    offsets = swizzled(start + offsets.reshape(-1), width) - SHARED_START
    return offsets, int(offsets.min()), int(offsets.max())
