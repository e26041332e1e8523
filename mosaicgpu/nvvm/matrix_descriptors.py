"""The 64-bit descriptors by which the tensor cores find a matrix in shared memory."""

from __future__ import annotations

from llvmlite import ir

from mosaicgpu.layouts.operands import Operand
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I32, I64
from mosaicgpu.nvvm.words import Integer

_SWIZZLE_CODES = {(0, 16): 0, (128, 32): 1, (128, 16): 2, (64, 16): 4, (32, 16): 6}  # By width and unit.
_ADDRESS_MASK = (1 << 18) - 1  # Higher bits of a shared address name the block in its cluster.


def descriptor(e: Emitter, operand: Operand, start: ir.Value, *, version: int = 0) -> Integer:
    """Addresses and strides count units of 16 bytes. wgmma reads version 0, and tcgen05 version 1."""
    address = e.word(e.builder.ptrtoint(start, I32))
    low = (address & _ADDRESS_MASK) >> 4 | operand.leading_bytes >> 4 << 16
    high = operand.stride_bytes >> 4 | version << 14 | _SWIZZLE_CODES[operand.swizzle] << 29
    return e.word(e.builder.zext(e.value(low), I64)) | high << 32


def advanced(descriptor: Integer, nbytes: int) -> Integer:
    return descriptor + (nbytes >> 4)
