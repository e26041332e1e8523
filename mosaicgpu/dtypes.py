"""Element types. They are NumPy's dtypes; this module says which ones kernels have, and their short names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from mosaicgpu.errors import KernelError
from mosaicgpu.integers import ceil_div

DType: TypeAlias = np.dtype[Any]
Number: TypeAlias = bool | int | float

BOOL: DType = np.dtype(np.bool_)
I4: DType = np.dtype(ml_dtypes.int4)
I8: DType = np.dtype(np.int8)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U4: DType = np.dtype(ml_dtypes.uint4)
U8: DType = np.dtype(np.uint8)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
E2M1: DType = np.dtype(ml_dtypes.float4_e2m1fn)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)

_SIGNED = {I4: "i4", **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)}}
_UNSIGNED = {U4: "u4", **{np.dtype(f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)}}
_FLOATS = {E2M1: "e2m1", E4M3: "e4m3", E5M2: "e5m2", E8M0: "e8m0", F16: "f16", BF16: "bf16", F32: "f32"}
_NAMES: dict[DType, str] = {BOOL: "bool", **_SIGNED, **_UNSIGNED, **_FLOATS}
ELEMENT_TYPES = tuple(_NAMES)

# The hardware has no arithmetic in these types. Each computes in one that holds all its values.
_COMPUTED_IN = {I4: I8, U4: U8, E2M1: F32, E4M3: F32, E5M2: F32, E8M0: F32}


def element_type(like: Any, whose: str = "") -> DType:
    """The element type that `like` names. Python's `int` and `float` mean 32 bits, as they do in JAX."""
    if like is int or like is float:
        return I32 if like is int else F32
    try:
        dtype = None if like is None else np.dtype(like)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype not in _NAMES:
        raise KernelError(
            f"Kernels have no element type {like if dtype is None else dtype.name!r}{whose}.",
            hint="use one of " + ", ".join(known.name for known in _NAMES) + ".",
        )
    return dtype


def short_name(dtype: DType) -> str:
    return _NAMES.get(dtype, dtype.name)


def named_type(short: str) -> DType | None:
    return next((dtype for dtype, name in _NAMES.items() if name == short), None)


def describe(dtype: DType, shape: Sequence[int]) -> str:
    """An array's type as messages spell it: `bf16[64,128]`."""
    return f"{short_name(dtype)}[{','.join(map(str, shape))}]"


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def is_integer(dtype: DType) -> bool:
    return dtype in _SIGNED or dtype in _UNSIGNED


def is_signed(dtype: DType) -> bool:
    return dtype in _SIGNED


def is_storage_only(dtype: DType) -> bool:
    return dtype in _COMPUTED_IN


def compute_type(dtype: DType) -> DType:
    return _COMPUTED_IN.get(dtype, dtype)


def bit_width(dtype: DType) -> int:
    """Of an element in memory. NumPy holds 4-bit values one to a byte, but JAX and the GPU pack them."""
    return 4 if dtype in (I4, U4, E2M1) else 8 * dtype.itemsize


def byte_count(dtype: DType, elements: int) -> int:
    return ceil_div(elements * bit_width(dtype), 8)


def integer_range(dtype: DType) -> range:
    bits = bit_width(dtype)
    return range(-(1 << bits - 1), 1 << bits - 1) if is_signed(dtype) else range(1 << bits)


def largest_finite(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def exactly(number: Number, dtype: DType) -> Number:
    """`number` as `dtype` holds it. Floats round; an integer that does not fit is an error."""
    try:
        with np.errstate(over="ignore"):
            if is_integer(dtype) and int(number) not in integer_range(dtype):
                raise OverflowError
            held = np.asarray(float(number) if is_float(dtype) else number, dtype)
    except (OverflowError, ValueError):
        hint = "convert the other operand to a wider type with `.astype`."
        raise KernelError(f"{number} does not fit in {dtype.name}.", hint=hint) from None
    return float(held) if is_float(dtype) else held.item()
