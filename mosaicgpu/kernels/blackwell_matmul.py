"""A persistent, warp-specialised matmul for Blackwell.

One warp loads, one issues the products, and a warpgroup stores. With two accumulators, a tile is stored while the next
is multiplied. The two blocks of a pair multiply together, so each loads only half of b.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.tiling import Sweep, Tiling, logical, operand_buffer, panel_width


def blackwell_matmul(
    a: jax.Array,
    b: jax.Array,
    out_shape: jax.ShapeDtypeStruct,
    transpose_a: bool,
    transpose_b: bool,
    tile: Tiling,
    arch: str | None,
) -> jax.Array:
    """Operands may be smaller than the product needs, and the last tiles may be ragged: TMA reads zeros there."""
    (m, n), k, own_cols = out_shape.shape, a.shape[0 if transpose_a else 1], tile.n // tile.cluster
    sweep, width = Sweep(m, n, tile), panel_width(out_shape.dtype)
    a_buffer = operand_buffer(tile.m, tile.k, a.dtype, transpose_a)
    b_buffer = operand_buffer(tile.k, own_cols, b.dtype, transpose_b)

    @mg.kernel(out_shape=out_shape, grid=sweep.clusters * tile.cluster, cluster=tile.cluster, warps=6, arch=arch)
    def matmul(a: mg.Ref, b: mg.Ref, out: mg.Ref) -> None:
        a, b = logical(a, transpose_a), logical(b, transpose_b)
        operands = mg.Ring(a_buffer, b_buffer, stages=tile.stages)
        accumulators = mg.Ring(mg.TensorBuffer((tile.m, tile.n), jnp.float32), stages=2)

        @mg.role(warps=1)
        def load() -> None:
            @mg.loop(mg.cluster_index(0), sweep.tiles, sweep.clusters)
            def _(index: mg.Value) -> None:
                row, col = sweep.corner(index)
                rows, cols = mg.ds(row, tile.m), mg.ds(col + mg.index_in_cluster(0) * own_cols, own_cols)

                @mg.loop(0, k, tile.k)
                def _(depth: mg.Value) -> None:
                    with operands.produce() as ((a_tile, b_tile), full):
                        mg.tma.load(a.at[rows, mg.ds(depth, tile.k)], logical(a_tile, transpose_a), full)
                        mg.tma.load(b.at[mg.ds(depth, tile.k), cols], logical(b_tile, transpose_b), full)

        @mg.role(warps=1)
        def multiply() -> None:
            @mg.loop(mg.cluster_index(0), sweep.tiles, sweep.clusters)
            def _(index: mg.Value) -> None:
                with accumulators.produce() as ((acc,), _):

                    @mg.loop(0, k, tile.k)
                    def step(depth: mg.Value) -> None:
                        with operands.consume() as (a_tile, b_tile):
                            left, right = logical(a_tile, transpose_a), logical(b_tile, transpose_b)
                            mg.tcgen05.mma(acc, left, right, accumulate=depth > 0, collective=tile.cluster == 2)

        @mg.role(warps=4)
        def store() -> None:
            staged = mg.smem(mg.Buffer.swizzled((2, tile.m, width), out.dtype))

            @mg.loop(mg.cluster_index(0), sweep.tiles, sweep.clusters)
            def _(index: mg.Value) -> None:
                row, col = sweep.corner(index)
                (acc,) = accumulators.acquire()
                for panel, first in enumerate(range(0, tile.n, width)):
                    result = acc[:, first : first + width].astype(out.dtype)
                    if first + width == tile.n:
                        accumulators.release()
                    # The two staging buffers alternate, so the last store may run on, unless a tile is one panel.
                    mg.tma.store_wait(1 if tile.n > width else 0, reads_only=True)
                    staged[panel % 2] = result
                    mg.tma.store(staged.at[panel % 2], out.at[mg.ds(row, tile.m), mg.ds(col + first, width)])

            mg.tma.store_wait(0, reads_only=True)

        mg.specialize(store, load, multiply)

    return matmul(a, b)
