"""The types that products take and give."""

from __future__ import annotations

import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import Arrays, dtype_among

FP8, INT8 = (jnp.float8_e4m3fn, jnp.float8_e5m2), (jnp.int8, jnp.uint8)
# The types that multiply one another, and what they give unless the caller says otherwise.
FAMILIES = {(jnp.bfloat16,): jnp.bfloat16, (jnp.float16,): jnp.float16, FP8: jnp.bfloat16, INT8: jnp.int32}
RESULT_TYPES = tuple(map(np.dtype, (jnp.float32, jnp.bfloat16, jnp.float16, *FP8, jnp.int32, *INT8)))


def usual_result_type(arrays: Arrays, a: jax.Array, b: jax.Array) -> Any:
    found = [result for family, result in FAMILIES.items() if a.dtype in family and b.dtype in family]
    arrays.require(bool(found), "the operands are both bfloat16, both float16, both fp8 or both 8-bit integers")
    return found[0]


def result_type(dtype: Any, function: str) -> np.dtype:
    if (known := dtype_among(dtype, RESULT_TYPES)) is not None:
        return known
    found = dtype.name if isinstance(dtype, np.dtype) else reprlib.repr(dtype)
    raise mg.KernelError(f"The result of `{function}` is one of {', '.join(map(str, RESULT_TYPES))}, but not {found}.")


def needs_promotion(precision: Any, dtype: Any, function: str) -> bool:
    """Only fp8 sums lose bits in the tensor cores."""
    try:
        level = jax.lax.Precision(jax.default_matmul_precision.value if precision is None else precision)
    except (ValueError, TypeError):
        if precision is None:  # JAX's default names an algorithm, which is for other types.
            return False
        found = reprlib.repr(precision)
        raise mg.KernelError(
            f"The `precision` of `{function}` is a `jax.lax.Precision` or its name, not {found}."
        ) from None
    return level != jax.lax.Precision.DEFAULT and dtype in FP8
