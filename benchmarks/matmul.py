"""The library's matmul beside cuBLAS and Pallas."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from benchmarks.peers import pallas_matmul
from benchmarks.report import OURS, print_row, require
from mosaicgpu.kernels import matmul
from mosaicgpu.tools.timing import median_seconds, normal, product_error, rounding_error, through_cublas

SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192), (4096, 8192, 4096)]
SUSTAINED_SECONDS = 0.4  # Long enough for the card to reach its power limit.


def run() -> None:
    print("matmul, M x N x K, in TFLOP/s")
    for shape in SHAPES:
        _case(*shape, jnp.bfloat16, sustained=True)
    for shape in SHAPES:
        _case(*shape, jnp.bfloat16, transpose_b=True)
    _case(*SHAPES[0], jnp.float16)


def _case(m: int, n: int, k: int, dtype: Any, *, transpose_b: bool = False, sustained: bool = False) -> None:
    title = f"{m}x{n}x{k} {jnp.dtype(dtype).name.replace('loat', '')}{' b[N,K]' * transpose_b}"
    a, b = normal(0, (m, k), dtype), normal(1, (k, n), dtype)
    stored = b.T if transpose_b else b
    ours = functools.partial(matmul, transpose_b=transpose_b)
    (kernel,) = mg.compile(ours, a, stored)
    require(not kernel.spill_bytes and not kernel.warnings, f"{title}: {kernel.spill_bytes} B spill, {kernel.warnings}")
    contenders: dict[str, Callable[..., jax.Array]] = {
        OURS: jax.jit(ours).lower(a, stored).compile(),
        "cuBLAS": through_cublas(lambda a, b: a @ (b.T if transpose_b else b), a, stored),
    }
    if not transpose_b:
        contenders["Pallas"] = jax.jit(pallas_matmul()).lower(a, b).compile()
    for name, function in contenders.items():
        error = product_error(function(a, stored), a, b)
        require(error <= rounding_error(dtype), f"{title}: {name} is wrong by {error:.1e}")

    def rate(seconds: float) -> str:
        return f"{2e-12 * m * n * k / seconds:.0f}"

    burst = median_seconds(contenders, (a, stored), rounds=21)
    print_row(title, burst, rate)
    if sustained:
        calls = round(SUSTAINED_SECONDS / burst[OURS])
        print_row("  sustained", median_seconds(contenders, (a, stored), rounds=6, calls=calls), rate)
