"""Matrix descriptors: where the tensor cores find an operand in shared memory."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.footprints import CHUNK, Footprint, swizzled
from mosaicgpu.sim.lanes import Array
from mosaicgpu.sim.memory import SHARED_START

K_BYTES = 32  # The depth of one MMA, whatever the element type.
_SWIZZLE_OF_MODE = (0, 128, 64, 32)


class Operand(NamedTuple):
    """One in shared memory, with `rows` along M or N, each of `depth` bytes."""

    rows: int
    mn_major: bool
    element_bytes: int = 2  # It matters only if the operand is MN-major.
    depth: int = K_BYTES

    def matrices(self, elements: Array, steps: int) -> Array:
        """The elements of the chunks of several steps along K, indexed [step, row, k]."""
        return elements.reshape(steps, -1, self.rows).mT if self.mn_major else elements.reshape(steps, self.rows, -1)


@lru_cache(maxsize=2048)
def uniform_descriptor(register: bytes) -> int:
    if register[8:] != register[:-8]:
        raise Fault("a matrix descriptor differs between the lanes of a warp")
    return int.from_bytes(register[:8], "little")


@lru_cache(maxsize=256)
def footprint_of(operands: tuple[Operand, ...], descriptors: tuple[tuple[bytes, ...], ...]) -> Footprint:
    """Operand by operand, the chunks of several steps along K. Each step has a register for each operand."""
    parts = [
        chunk_offsets(uniform_descriptor(step[index]), operand)[0]
        for index, operand in enumerate(operands)
        for step in descriptors
    ]
    return Footprint(np.concatenate(parts))


@lru_cache(maxsize=2048)
def stray_operand(operands: tuple[Operand, ...], registers: tuple[bytes, ...], size: int) -> tuple[int, int] | None:
    """The offset and size of the first operand that does not fit in that much shared memory."""
    for operand, register in zip(operands, registers, strict=True):
        _, low, high = chunk_offsets(uniform_descriptor(register), operand)
        if low < 0 or high + CHUNK > size:
            return low, high + CHUNK - low
    return None


@lru_cache(maxsize=2048)
def chunk_offsets(descriptor: int, operand: Operand, swizzle_unit: int = CHUNK) -> tuple[Array, int, int]:
    """The offsets of an operand's 16-byte chunks, in [row, k] order or in [k, row] order, and their extremes."""
    rows, mn_major, size, depth = operand
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    width = _SWIZZLE_OF_MODE[descriptor >> 62]
    if width and descriptor >> 49 & 7:
        raise Fault(
            "a swizzled matrix descriptor has a base offset, whose arithmetic the manual does not give",
            hint=f"align the tile to {8 * width} bytes.",
        )
    # Operands are built from groups of eight lines, each as wide as the swizzle, or one chunk wide without it.
    line, byte = np.ogrid[: depth // size, : size * rows : CHUNK] if mn_major else np.ogrid[:rows, :depth:CHUNK]
    if width and not mn_major:
        offsets = line // 8 * stride + line % 8 * width + byte
    elif width:
        group = 8 * CHUNK // swizzle_unit  # Wider units repeat their pattern sooner.
        offsets = line // group * stride + line % group * width + byte // width * leading + byte % width
    elif mn_major:
        offsets = line // 8 * leading + line % 8 * CHUNK + byte // CHUNK * stride
    else:
        offsets = line // 8 * stride + line % 8 * CHUNK + byte // CHUNK * leading
    offsets = swizzled(start + offsets.reshape(-1), width, swizzle_unit) - SHARED_START
    return offsets, int(offsets.min()), int(offsets.max())
