"""The library's block-scaled product beside XLA's dequantise-then-multiply, and beside cuBLAS on bf16 weights."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from benchmarks.report import OURS, print_row, require, require_clean
from mosaicgpu.kernels import scaled_dot
from mosaicgpu.tools.references import normal, product_error, rounding_error, through_cublas
from mosaicgpu.tools.timing import median_seconds

BLOCK = 32
LAYERS = 8  # Thin products are timed this many to a call, each on its own weights, so that L2 and Python do not count.
SUM_ERROR = 2.0**-14  # What the tensor cores' float32 sums may lose over a long K.

Quantised = tuple[jax.Array, jax.Array]
Contenders = dict[str, Callable[..., Any]]


def run() -> None:
    print("scaled_dot, M x N x K with b stored [N,K], in microseconds")
    for dtype in (jnp.float32, jnp.bfloat16):
        _square(4096, dtype)
    _thin(16, 28672, 8192)


@functools.partial(jax.jit, static_argnums=(1, 2))
def quantised(seed: int, shape: tuple[int, int], dtype: Any) -> Quantised:
    """Normal random numbers, with the scale that brings each block's largest into the top binade of `dtype`."""
    blocks = normal(seed, shape, jnp.float32).reshape(shape[0], -1, BLOCK)
    top = float(jnp.finfo(dtype).max)
    exponents = jnp.ceil(jnp.log2(abs(blocks).max(-1) / top)).astype(jnp.int32)
    data = jnp.clip(jnp.ldexp(blocks, -exponents[..., None]), -top, top).astype(dtype).reshape(shape)
    return data, jax.lax.bitcast_convert_type((exponents + 127).astype(jnp.uint8), jnp.float8_e8m0fnu)


def dequantised(data: jax.Array, scale: jax.Array) -> jax.Array:
    blocks = data.astype(jnp.bfloat16).reshape(*scale.shape, BLOCK)
    return (blocks * scale.astype(jnp.bfloat16)[..., None]).reshape(data.shape)


def _square(size: int, dtype: Any) -> None:
    title = f"mxfp8 {size}^3 to {jnp.dtype(dtype).name.replace('loat', '')}"
    a, b = (quantised(seed, (size, size), jnp.float8_e4m3fn) for seed in (0, 1))

    def ours(a: Quantised, b: Quantised) -> jax.Array:
        return scaled_dot(*a, *b, out_dtype=dtype, transpose_b=True)

    def xla(a: Quantised, b: Quantised) -> jax.Array:
        return jnp.dot(dequantised(*a), dequantised(*b).T, preferred_element_type=dtype)

    contenders: Contenders = {OURS: jax.jit(ours), "XLA": jax.jit(xla), "XLA with cuBLAS": through_cublas(xla, a, b)}
    wide = dequantised(*a), dequantised(*b).T
    for name, function in contenders.items():
        error = product_error(function(a, b), *wide)
        require(error <= max(SUM_ERROR, rounding_error(dtype)), f"{title}: {name} is wrong by {error:.1e}")
    print_row(title, median_seconds(contenders, (a, b), rounds=21), lambda seconds: f"{1e6 * seconds:.1f}")
    _print_way(ours, a, b)


def _thin(m: int, n: int, k: int) -> None:
    title, a = f"bf16 x mxfp4 {m}x{n}x{k}", normal(0, (m, k), jnp.bfloat16)
    layers = [quantised(1 + layer, (n, k), jnp.float4_e2m1fn) for layer in range(LAYERS)]
    wide = [jax.jit(dequantised)(*weights) for weights in layers]

    def ours(a: jax.Array, layers: list[Quantised], _: Any) -> list[jax.Array]:
        return [scaled_dot(a, None, *weights, transpose_b=True) for weights in layers]

    def on_bf16(a: jax.Array, _: Any, wide: list[jax.Array]) -> list[jax.Array]:
        return [jnp.dot(a, weights.T, preferred_element_type=jnp.float32) for weights in wide]

    contenders: Contenders = {OURS: jax.jit(ours), "cuBLAS on bf16": through_cublas(on_bf16, a, layers, wide)}
    for name, function in contenders.items():
        error = max(product_error(x, a, weights.T) for x, weights in zip(function(a, layers, wide), wide, strict=True))
        require(error <= SUM_ERROR, f"{title}: {name} is wrong by {error:.1e}")
    times = median_seconds(contenders, (a, layers, wide), rounds=21)
    print_row(title, times, lambda seconds: f"{1e6 * seconds / LAYERS:.1f}")
    _print_way(ours, a, layers[:1], None)


def _print_way(function: Callable[..., Any], *arguments: Any) -> None:
    kernels = mg.compile(function, *arguments)
    require_clean(kernels)
    names = [kernel.name for kernel in kernels]
    way = "widens its operands first" if "widen" in names else "multiplies its operands as they are stored"
    print(f"    It {way}. Kernels: {', '.join(names)}")
