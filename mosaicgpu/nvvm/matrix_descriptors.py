"""The 64-bit descriptors by which the tensor cores find a matrix in shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.layouts.operands import Operand
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I32, I64
from mosaicgpu.nvvm.words import Integer

_SWIZZLE_CODES = {(0, 16): 0, (128, 32): 1, (128, 16): 2, (64, 16): 4, (32, 16): 6}  # By width and unit.
_ADDRESS_MASK = (1 << 18) - 1  # Higher bits of a shared address name the block in its cluster.


@dataclass(frozen=True)
class Descriptor:
    """Addresses and strides count units of 16 bytes. Of the 64 bits, only `start` is not a constant."""

    start: Integer
    constant: int

    def advanced(self, nbytes: int) -> Descriptor:
        return Descriptor(self.start, self.constant + (nbytes >> 4))

    def value(self, e: Emitter) -> ir.Value:
        """Made where it is used. LLVM would hoist each instruction's 64 bits out of loops, until registers spill."""
        high, low = divmod(self.constant, 1 << 32)
        text = f"{{ .reg .b32 low; add.u32 low, $1, {low}; mov.b64 $0, {{low, {high}}}; }}"
        return e.ptx(text, [I64], [e.value(self.start)], effects="order")[0]


def descriptor(e: Emitter, operand: Operand, offset: Integer, *, version: int = 0) -> Descriptor:
    """For a matrix at `offset` in shared memory. wgmma reads version 0, and tcgen05 version 1."""
    start = ((e.word(e.builder.ptrtoint(e.shared, I32)) & _ADDRESS_MASK) >> 4) + (offset >> 4)
    high = operand.stride_bytes >> 4 | version << 14 | _SWIZZLE_CODES[operand.swizzle] << 29
    return Descriptor(start, high << 32 | operand.leading_bytes >> 4 << 16)
