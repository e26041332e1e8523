"""Element types. They are NumPy's dtypes; this module says which ones kernels have, and their short names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from mosaicgpu.errors import KernelError

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U32: DType = np.dtype(np.uint32)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)

_FLOATS = {F16: "f16", BF16: "bf16", F32: "f32"}
_NAMES: dict[DType, str] = {
    BOOL: "bool",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
    **_FLOATS,
}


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


def describe(dtype: DType, shape: Sequence[int]) -> str:
    """An array's type as messages spell it: `bf16[64,128]`."""
    return f"{short_name(dtype)}[{','.join(map(str, shape))}]"


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_signed(dtype: DType) -> bool:
    return dtype.kind == "i"
