"""LLVM's types, as the NVPTX back end uses them."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from mosaicgpu import dtypes
from mosaicgpu.dtypes import DType


class _BFloat(ir.Type):
    """llvmlite has no bfloat."""

    intrinsic_name = "bf16"

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


VOID = ir.VoidType()
I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F16, BF16, F32 = ir.HalfType(), _BFloat(), ir.FloatType()
GENERIC_POINTER, GLOBAL_POINTER, SHARED_POINTER, CLUSTER_POINTER = (ir.PointerType(addrspace=n) for n in (0, 1, 3, 7))

_NOT_INTEGERS = {dtypes.BOOL: I1, dtypes.F16: F16, dtypes.BF16: BF16, dtypes.F32: F32}


def register_type(dtype: DType) -> ir.Type:
    """Floats under 16 bits are held as their codes in a byte, and 4-bit elements in its low half, over zeros."""
    return _NOT_INTEGERS.get(dtype) or ir.IntType(8 * dtype.itemsize)


def constant(value: bool | int | float, dtype: DType) -> ir.Value:
    if not dtypes.is_float(dtype) and not dtypes.is_storage_only(dtype):
        return ir.Constant(register_type(dtype), int(value))
    # Spelled by its bits, since LLVM refuses a decimal that the type does not hold exactly.
    bits = np.asarray(value, dtype).view(f"u{dtype.itemsize}").item()
    return ir.Constant(ir.IntType(8 * dtype.itemsize), bits).bitcast(register_type(dtype))
