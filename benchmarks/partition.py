"""A TMA matmul that the compiler splits into two groups, beside the same one split by hand."""

from __future__ import annotations

import functools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from benchmarks.report import OURS, print_row, require, require_clean
from mosaicgpu.kernels.gemm.problem import Tiling
from mosaicgpu.kernels.gemm.work import Sweep, clusters_for
from mosaicgpu.tools.references import normal, product_error, rounding_error, through_cublas
from mosaicgpu.tools.timing import median_seconds

SIZES = (4096, 8192)
GROUPS = 2
EXAMPLE = Path(__file__).parents[1] / "examples" / "partitioned_matmul.py"


def split_matmul(a: jax.Array, b: jax.Array, tiling: Tiling | None = None, by_hand: bool = False) -> jax.Array:
    """A persistent matmul with one consumer for the whole tile, or if `by_hand`, a copy for each half."""
    (m, k), (_, n) = a.shape, b.shape
    tile = tiling or Tiling(128, 256, 64, stages=4, cluster=2, band=8, blocks=mg.multiprocessor_count())
    sweep, out_shape, width = Sweep(m, n, tile), jax.ShapeDtypeStruct((m, n), a.dtype), tile.panel(a.dtype)[1]
    clusters, rows_each = clusters_for(sweep.tiles, tile), tile.m // GROUPS if by_hand else tile.m
    buffers = mg.Buffer.swizzled((tile.m, tile.k), a.dtype), mg.Buffer.swizzled((tile.k, tile.n), b.dtype)

    @mg.kernel(out_shape=out_shape, grid=clusters * tile.cluster, cluster=tile.cluster, warps=4 + 4 * GROUPS)
    def split_matmul(a: mg.Ref, b: mg.Ref, out: mg.Ref) -> None:
        operands = mg.Ring(*buffers, stages=tile.stages)

        @mg.role(warps=1, registers=40)
        def load() -> None:
            @mg.loop(mg.cluster_index(0), sweep.tiles, clusters)
            def _(index: mg.Value) -> None:
                row, col = sweep.corner(index)

                @mg.loop(0, k, tile.k)
                def _(depth: mg.Value) -> None:
                    rows, cols, step = mg.ds(row, tile.m), mg.ds(col, tile.n), mg.ds(depth, tile.k)
                    with operands.produce() as ((a_tile, b_tile), full):
                        mg.tma.load(a.at[rows, step], a_tile, full)
                        mg.tma.load(b.at[step, cols], b_tile, full, multicast_axis=0)

        @mg.role(warps=4, copies=GROUPS if by_hand else None, groups=1 if by_hand else GROUPS, registers=232)
        def multiply(copy: mg.Value | int = 0) -> None:
            staged = mg.smem(mg.Buffer.swizzled((2, rows_each, width), out.dtype))
            acc = mg.wgmma.Accumulator((rows_each, tile.n))

            @mg.loop(mg.cluster_index(0), sweep.tiles, clusters)
            def _(index: mg.Value) -> None:
                @mg.loop(0, k, tile.k)
                def _(depth: mg.Value) -> None:
                    a_tile, b_tile = operands.acquire()
                    mg.wgmma.mma(
                        acc,
                        a_tile.at[mg.ds(copy * rows_each, rows_each)] if by_hand else a_tile,
                        b_tile,
                        accumulate=depth > 0,
                    )
                    mg.wgmma.wait(1)
                    mg.when(depth > 0)(operands.release)

                row, col = sweep.corner(index)
                mg.wgmma.wait(0)
                operands.release()
                result, rows = acc.read().astype(out.dtype), mg.ds(row + copy * rows_each, rows_each)
                for panel, first in enumerate(range(0, tile.n, width)):
                    mg.tma.store_wait(1 if tile.n > width else 0, reads_only=True)
                    staged[panel % 2] = result[:, first : first + width]
                    mg.tma.store(staged.at[panel % 2], out.at[rows, mg.ds(col + first, width)])

            mg.tma.store_wait(0, reads_only=True)

        mg.specialize(load, multiply)

    return split_matmul(a, b)


def run() -> None:
    print("data partition, M x N x K, in TFLOP/s")
    by_hand = functools.partial(split_matmul, by_hand=True)
    for size in SIZES:
        _case("TMA", size, jnp.bfloat16, split_matmul, "split by hand", functools.partial(_compiled, by_hand))
    _case("masked", SIZES[0], jnp.float16, runpy.run_path(str(EXAMPLE))["matmul"], "cuBLAS", _cublas)


def _compiled(function: Callable[..., jax.Array], a: jax.Array, b: jax.Array) -> Callable[..., jax.Array]:
    (kernel,) = mg.compile(function, a, b)
    require_clean([kernel])
    return jax.jit(function).lower(a, b).compile()


def _cublas(a: jax.Array, b: jax.Array) -> Callable[..., jax.Array]:
    return through_cublas(jnp.matmul, a, b)


def _case(
    loads: str, size: int, dtype: Any, ours: Callable[..., jax.Array], peer: str, compile_peer: Callable[..., Any]
) -> None:
    title = f"{size}x{size}x{size} {jnp.dtype(dtype).name.replace('loat', '')} {loads}"
    a, b = normal(0, (size, size), dtype), normal(1, (size, size), dtype)
    contenders = {OURS: _compiled(ours, a, b), peer: compile_peer(a, b)}
    for name, function in contenders.items():
        error = product_error(function(a, b), a, b)
        require(error <= rounding_error(dtype), f"{title}: {name} is wrong by {error:.1e}")
    print_row(title, median_seconds(contenders, (a, b), rounds=21), lambda seconds: f"{2e-12 * size**3 / seconds:.0f}")
