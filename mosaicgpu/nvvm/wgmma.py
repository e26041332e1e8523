"""wgmma instructions and matrix descriptors. LLVM has no intrinsic for the product itself."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dtypes import DType, short_name
from mosaicgpu.layouts.operands import STEP_BYTES, Operand
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I32, I64, VOID
from mosaicgpu.nvvm.words import Integer

_SWIZZLE_CODES = {0: 0, 128: 1, 64: 2, 32: 3}
_ADDRESS_MASK = (1 << 18) - 1  # Higher bits of a shared address name the block in its cluster.


def descriptor(e: Emitter, operand: Operand, start: ir.Value) -> Integer:
    """The 64-bit descriptor of the matrix at `start`. Addresses and strides count units of 16 bytes."""
    address = e.word(e.builder.ptrtoint(start, I32))
    low = (address & _ADDRESS_MASK) >> 4 | operand.leading_bytes >> 4 << 16
    high = operand.stride_bytes >> 4 | _SWIZZLE_CODES[operand.swizzle] << 30
    return e.word(e.builder.zext(e.value(low), I64)) | high << 32


def advanced(descriptor: Integer, nbytes: int) -> Integer:
    return descriptor + (nbytes >> 4)


def _tied(e: Emitter, text: str, registers: Sequence[ir.Value], *others: ir.Value) -> list[ir.Value]:
    """Inline PTX that updates `registers` in place. Only an instruction with other operands reads memory."""
    types = [register.type for register in registers]
    return e.ptx(text, types, others, initial=registers, effects="memory" if others else "order", convergent=True)


def fence(e: Emitter, accumulator: Sequence[ir.Value]) -> list[ir.Value]:
    """Tying the accumulator to the fence keeps LLVM from moving a write of it to after the fence."""
    return _tied(e, "wgmma.fence.sync.aligned;", accumulator)


def pin(e: Emitter, accumulator: Sequence[ir.Value]) -> list[ir.Value]:
    """Emits nothing, but keeps LLVM from moving a read of the accumulator to before the wait."""
    return _tied(e, "", accumulator)


def mma(
    e: Emitter,
    accumulator: Sequence[ir.Value],
    operands: tuple[Operand, Operand],
    descriptors: tuple[Integer, Integer],
    accumulate: ir.Value,
    *,
    columns: int,
    operand_dtype: DType,
    result_dtype: DType,
) -> list[ir.Value]:
    """One product of 64 rows and 32 bytes of K."""
    first = len(accumulator)
    types = ".".join(map(short_name, (result_dtype, operand_dtype, operand_dtype)))
    registers = ", ".join(f"${i}" for i in range(len(accumulator)))
    transposes = ", ".join(str(int(not operand.k_major)) for operand in operands)
    text = (
        f"wgmma.mma_async.sync.aligned.m64n{columns}k{STEP_BYTES // operand_dtype.itemsize}.{types} "
        f"{{{registers}}}, ${first}, ${first + 1}, ${first + 2}, 1, 1, {transposes};"
    )
    return _tied(e, text, accumulator, *(e.value(d, I64) for d in descriptors), accumulate)


def commit(e: Emitter) -> None:
    e.intrinsic("nvvm.wgmma.commit_group.sync.aligned", VOID)


def wait(e: Emitter, pending: int) -> None:
    e.intrinsic("nvvm.wgmma.wait_group.sync.aligned", VOID, I64(pending))
