"""The arithmetic of the tensor cores: D = A B' + C, with K along the rows of both A and B."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.floats import FORMATS
from mosaicgpu.sim.lanes import UNSIGNED, Array

OPERAND_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8}
ACCUMULATOR_DTYPES = {"f32": np.float32, "f16": np.float16, "s32": np.int32}

# For each type of A: the types of D, and the types of B.
PARTNERS = {
    "f16": (("f16", "f32"), ("f16",)),
    "bf16": (("f32",), ("bf16",)),
    "tf32": (("f32",), ("tf32",)),
    **dict.fromkeys(("e4m3", "e5m2"), (("f16", "f32"), ("e4m3", "e5m2"))),
    **dict.fromkeys(("s8", "u8"), (("s32",), ("s8", "u8"))),
}


def operand_values(data: Array, ptx_type: str) -> Array:
    """The elements in rows of raw bits, as float32, which holds every operand type exactly."""
    raw = data.view(UNSIGNED[OPERAND_BITS[ptx_type]])
    if ptx_type in ("s8", "u8"):
        return (raw.view(np.int8) if ptx_type == "s8" else raw).astype(np.float32)
    if ptx_type == "tf32":  # The tensor cores ignore the low 13 bits.
        return (raw & np.uint32(0xFFFFE000)).view(np.float32)
    return FORMATS[ptx_type].decode(raw)


def multiply_add(a: Array, b: Array, c: Array, *, saturates: bool = False) -> Array:
    """The result has the type of C. Floats are summed in float32; integers wrap, unless the sum `saturates`."""
    product = a @ b.T
    if c.dtype != np.int32:
        return (product + c).astype(c.dtype, copy=False)
    total = product.astype(np.int64) + c  # A sum of 32 products of bytes is exact in float32.
    return (total.clip(-(1 << 31), (1 << 31) - 1) if saturates else total).astype(np.int32)
