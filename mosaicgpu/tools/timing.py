"""Times jitted functions beside one another."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

Name = TypeVar("Name")

REST_SECONDS = 0.05  # So that one contender's heat does not slow the next.


def median_seconds(
    contenders: Mapping[Name, Callable[..., Any]],
    arguments: Sequence[Any],
    *,
    rounds: int = 15,
    calls: int = 20,
    rest: float = REST_SECONDS,
    after_round: Callable[[], object] = lambda: None,
) -> dict[Name, float]:
    """Each contender's time for one call. They take turns, in an order that rotates from round to round."""
    names = list(contenders)
    times: dict[Name, list[float]] = {name: [] for name in names}
    for first in range(rounds):
        for name in names[first % len(names) :] + names[: first % len(names)]:
            function = contenders[name]
            time.sleep(rest)
            jax.block_until_ready(function(*arguments))
            start = time.perf_counter()
            for _ in range(calls):
                result = function(*arguments)
            jax.block_until_ready(result)
            times[name].append((time.perf_counter() - start) / calls)
        after_round()
    return {name: statistics.median(each) for name, each in times.items()}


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
