"""The two ops of the `block_call` example, beside the card's copy and cuBLAS."""

from __future__ import annotations

import functools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.bandwidth import require_close, time_beside_copy
from benchmarks.report import OURS, print_row, require
from mosaicgpu.tools.references import normal, product_error, rounding_error, through_cublas
from mosaicgpu.tools.timing import median_seconds

EXAMPLE = Path(__file__).parents[1] / "examples" / "block_ops.py"
ARRAYS = [("f32", (16384, 16384)), ("bf16", (16384, 32768)), ("bf16", (20001, 20008)), ("bf16", (20001, 20001))]
PRODUCTS = [(4096, 4096, 4096), (8192, 8192, 8192), (8192, 8192, 1024), (4000, 5000, 3000)]


def run() -> None:
    example = runpy.run_path(str(EXAMPLE))
    print("block_call: bias and GELU, in GB/s read and written")
    for name, shape in ARRAYS:
        dtype, ulps = (jnp.float32, 4) if name == "f32" else (jnp.bfloat16, 1)
        x, bias = normal(0, shape, dtype), normal(1, shape[1:], dtype)
        title, ours = f"{name} {shape[0]}x{shape[1]}", jax.jit(example["bias_gelu"])
        with jax.enable_x64(True):  # In float32, XLA's own tanh is off by more than the tolerance.
            exact = _bias_gelu(x, bias, jnp.float64, jnp.float32)
        require_close(title, ours(x, bias), exact, ulps)
        time_beside_copy(title, ours, functools.partial(_bias_gelu, within=jnp.float32, result=dtype), x, bias)
    print("block_call: bf16 matmul, M x N x K, in TFLOP/s")
    for m, n, k in PRODUCTS:
        _product(example["matmul"], m, n, k)


@functools.partial(jax.jit, static_argnames=("within", "result"))
def _bias_gelu(x: jax.Array, bias: jax.Array, within: Any, result: Any) -> jax.Array:
    return jax.nn.gelu(x.astype(within) + bias).astype(result)


def _product(matmul: Callable[..., jax.Array], m: int, n: int, k: int) -> None:
    title, a, b = f"{m}x{n}x{k}", normal(0, (m, k), jnp.bfloat16), normal(1, (k, n), jnp.bfloat16)
    contenders: dict[str, Callable[..., jax.Array]] = {
        OURS: jax.jit(matmul),
        "cuBLAS": through_cublas(jnp.matmul, a, b),
    }
    error = product_error(contenders[OURS](a, b), a, b)
    require(error <= rounding_error(a.dtype), f"{title}: {OURS} is wrong by {error:.1e}")
    print_row(title, median_seconds(contenders, (a, b), rounds=21), lambda s: f"{2e-12 * m * n * k / s:.0f}")
