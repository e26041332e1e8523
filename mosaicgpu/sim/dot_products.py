"""The arithmetic of the tensor cores: D = A B' + C, with K along the rows of both A and B."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.floats import FORMATS, Format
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

# Hopper's wgmma adds the 32 fp8 products and the accumulator in one fixed-point sum, aligned to their largest exponent.
FP8_TYPES = ("e4m3", "e5m2")
_FP8_TERM_BITS = 13  # The fractional bits that a term keeps once it is aligned.
_FP8_RESULT_BITS = 13  # The mantissa bits that an f32 result keeps. An f16 result is rounded to nearest instead.
_EXPONENT_OF_ZERO = -1000  # So that a zero never decides the alignment.


def operand_values(data: Array, ptx_type: str) -> Array:
    """The elements in rows of raw bits, as float32, which holds every operand type exactly."""
    raw = data.view(UNSIGNED[OPERAND_BITS[ptx_type]])
    if ptx_type in ("s8", "u8"):
        return (raw.view(np.int8) if ptx_type == "s8" else raw).astype(np.float32)
    if ptx_type == "tf32":  # The tensor cores ignore the low 13 bits.
        return (raw & np.uint32(0xFFFFE000)).view(np.float32)
    if ptx_type == "bf16":
        return np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
    return FORMATS[ptx_type].decode(raw)


def multiply_add(a: Array, b: Array, c: Array, *, saturates: bool = False) -> Array:
    """The result has the type of C. Floats are summed in float32; integers wrap, unless the sum `saturates`."""
    product = a @ b.mT
    if c.dtype != np.int32:
        return (product + c).astype(c.dtype, copy=False)
    total = product.astype(np.int64) + c  # A sum of 32 products of bytes is exact in float32.
    return (total.clip(-(1 << 31), (1 << 31) - 1) if saturates else total).astype(np.int32)


def multiply_add_fp8(a: Array, a_type: str, b: Array, b_type: str, c: Array) -> Array:
    """`multiply_add` as a wgmma does it. Whatever is cut off, from a term or from the result, is cut towards zero."""
    result = FORMATS["f16" if c.dtype == np.float16 else "f32"]
    left, right = np.ascontiguousarray(a.T)[:, :, None], np.ascontiguousarray(b.T)[:, None, :]  # [k, m, n]
    # A product is not normalised: its exponent is the sum of its factors', and its significand may reach 4.
    top = (_exponents(left, FORMATS[a_type]) + _exponents(right, FORMATS[b_type])).max(axis=0)
    scale = np.ldexp(1.0, _FP8_TERM_BITS - np.maximum(top, _exponents(c, result)).clip(min=-126))
    terms = left * right  # Exact, as are the scaled terms and their sum.
    terms *= scale.clip(max=2.0**100).astype(np.float32)  # Only when all products are zero is the scale that large.
    total = (np.trunc(terms, out=terms).sum(axis=0) + np.trunc(c * scale)) / scale
    if c.dtype == np.float32:
        last_place = _exponents(total, result).clip(min=-126) - _FP8_RESULT_BITS
        total = np.ldexp(np.trunc(np.ldexp(total, -last_place)), last_place)
    return result.encode(total).view(c.dtype)


def _exponents(values: Array, form: Format) -> Array:
    """As the format stores them: a subnormal has that of the smallest normal number."""
    exponents = np.frexp(np.maximum(np.abs(values), form.smallest_normal))[1] - 1
    return np.where(values == 0, _EXPONENT_OF_ZERO, exponents).astype(np.int16)
