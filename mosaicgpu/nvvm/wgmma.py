"""wgmma instructions. LLVM has no intrinsic for the product itself."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dtypes import DType, bit_width, is_float, short_name
from mosaicgpu.layouts.operands import STEP_BYTES, Operand
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.matrix_descriptors import Descriptor
from mosaicgpu.nvvm.operands import Operands
from mosaicgpu.nvvm.types import F32, I32, I64, VOID

_SPELLINGS = {"f32": "tf32", "i8": "s8"}  # Of operands.


def register_types(dtype: DType, columns: int) -> list[ir.Type]:
    """Those of one instruction's accumulator. Halves are held in pairs."""
    return [F32 if is_float(dtype) and dtype.itemsize == 4 else I32] * (columns * dtype.itemsize // 8)


def fence(e: Emitter, accumulator: Sequence[ir.Value], a: Sequence[ir.Value]) -> list[ir.Value]:
    """Naming the registers that the products will read keeps LLVM from moving a write of them to after the fence."""
    return _pinned(e, "wgmma.fence.sync.aligned;", accumulator, a)


def pin(e: Emitter, accumulator: Sequence[ir.Value]) -> list[ir.Value]:
    """Emits nothing, but keeps LLVM from moving a read of the accumulator to before the wait."""
    return _pinned(e, "", accumulator, ())


def _pinned(e: Emitter, text: str, updated: Sequence[ir.Value], read: Sequence[ir.Value]) -> list[ir.Value]:
    return e.ptx(text, [value.type for value in updated], read, initial=updated, effects="order", convergent=True)


def mma(
    e: Emitter,
    accumulator: Sequence[ir.Value],
    a: Descriptor | Sequence[ir.Value],
    b: Descriptor,
    accumulate: ir.Value,
    *,
    operands: tuple[Operand | None, Operand],
    columns: int,
    dtypes: tuple[DType, DType, DType],
) -> list[ir.Value]:
    """One product of 64 rows and 32 bytes of K. `a` is a descriptor or four words. `dtypes` has the result's first.

    An empty `accumulator` stands for registers whose contents do not matter.
    """
    result, *operand_dtypes = dtypes
    types, bits = register_types(result, columns), bit_width(operand_dtypes[0])
    if not is_float(result) and operand_dtypes[0] != operand_dtypes[1]:
        e.require_ptx(84)
    name, left = Operands(len(types)), a if isinstance(a, Sequence) else [a.value(e)]
    fields = [name.results, name(*left), name(b.value(e)), name(accumulate)]
    fields += ["1", "1"] * is_float(result)  # Neither operand is negated.
    fields += [str(int(not operand.k_major)) for operand in operands if operand and bits == 16]
    names = [short_name(result).replace("i", "s"), *(_SPELLINGS.get(n, n) for n in map(short_name, operand_dtypes))]
    text = f"wgmma.mma_async.sync.aligned.m64n{columns}k{8 * STEP_BYTES // bits}.{'.'.join(names)} {', '.join(fields)};"
    return e.ptx(text, types, name.values, initial=accumulator, convergent=True)


def commit(e: Emitter) -> None:
    e.intrinsic("nvvm.wgmma.commit_group.sync.aligned", VOID)


def wait(e: Emitter, pending: int) -> None:
    e.intrinsic("nvvm.wgmma.wait_group.sync.aligned", VOID, I64(pending))
