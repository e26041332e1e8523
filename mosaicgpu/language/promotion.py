"""Type promotion as in `jax.numpy` with 64-bit mode off, except that explicit 64-bit integers stay."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from mosaicgpu.dtypes import (
    BOOL,
    F32,
    I32,
    U32,
    DType,
    Number,
    is_float,
    is_integer,
    is_signed,
    is_storage_only,
)
from mosaicgpu.errors import KernelError


def promote(dtypes: Sequence[DType], numbers: Sequence[Number] = ()) -> DType:
    """The type in which values of `dtypes` meet Python `numbers`, which only matter when they are of a higher kind."""
    dtype = functools.reduce(_promote_pair, dtypes, BOOL)
    if not is_float(dtype) and any(isinstance(number, float) for number in numbers):
        return F32
    if dtype == BOOL and not all(isinstance(number, bool) for number in numbers):
        return I32
    return dtype


def _promote_pair(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if BOOL in (a, b):
        return b if a == BOOL else a
    if (is_storage_only(a) or is_storage_only(b)) and not _is_float_beside_integer(a, b):
        raise KernelError(f"{a.name} and {b.name} do not promote to one type.", hint="convert one with `.astype`.")
    if is_float(a) or is_float(b):
        return F32 if is_float(a) and is_float(b) else a if is_float(a) else b
    both = np.promote_types(a, b)
    if both.kind == "f":
        raise KernelError(f"No integer type holds both {a.name} and {b.name}.", hint="convert one with `.astype`.")
    return I32 if both.itemsize == 8 and max(a.itemsize, b.itemsize) < 8 else both


def _is_float_beside_integer(a: DType, b: DType) -> bool:
    return any(is_float(x) and is_integer(y) and not is_storage_only(y) for x, y in ((a, b), (b, a)))


def sum_types(dtype: DType) -> tuple[DType, DType]:
    """The type in which a sum or product is taken, and that of its result."""
    if is_float(dtype):
        return F32, dtype
    wide = dtype if dtype.itemsize >= 4 else U32 if is_integer(dtype) and not is_signed(dtype) else I32
    return wide, wide
