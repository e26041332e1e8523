"""Inputs, a peer and error measures, for the demo and the benchmarks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp


def through_cublas(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """Compiles `function` so that XLA calls cuBLAS for its products, where it might otherwise generate a kernel."""
    compiled = jax.jit(function).lower(*arguments).compile(compiler_options={"xla_gpu_enable_triton_gemm": False})
    if "__cublas" not in (compiled.as_text() or ""):
        raise RuntimeError("XLA did not call cuBLAS for this product.")
    return compiled


def normal(seed: int, shape: Sequence[int], dtype: Any) -> jax.Array:
    """Zeros and small integers draw less power, and so run faster than real data."""
    return jax.random.normal(jax.random.key(seed), shape, jnp.float32).astype(dtype)


def product_error(result: jax.Array, a: jax.Array, b: jax.Array) -> float:
    """The `relative_error` against a float32 product."""
    return float(_product_error(result, a, b))


# Tuning the reference would take far longer than running it.
@functools.partial(jax.jit, compiler_options={"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False})
def _product_error(result: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    exact = jnp.dot(a.astype(jnp.float32), b.astype(jnp.float32), precision=jax.lax.Precision.HIGHEST)
    return relative_error(result, exact)


@jax.jit
def relative_error(result: jax.Array, exact: jax.Array) -> jax.Array:
    """The worst element's, relative to its size or else to a typical element's."""
    exact = exact.astype(jnp.float32)
    scale = jnp.maximum(abs(exact), jnp.sqrt(jnp.mean(exact**2)))
    return jnp.max(jnp.nan_to_num(abs(result.astype(jnp.float32) - exact) / scale, nan=jnp.inf))


def rounding_error(dtype: Any) -> float:
    """A bound on `product_error` for a right result: one unit in the last place of `dtype`."""
    return float(jnp.finfo(dtype).eps)
