"""A persistent, warp-specialised matmul for Hopper."""

from __future__ import annotations

import jax

import mosaicgpu as mg
from mosaicgpu.kernels.tiling import Sweep, Tiling, logical, operand_buffer, panel_width

CONSUMERS = 2


def hopper_matmul(
    a: jax.Array,
    b: jax.Array,
    out_shape: jax.ShapeDtypeStruct,
    transpose_a: bool,
    transpose_b: bool,
    tile: Tiling,
    arch: str | None,
) -> jax.Array:
    """Operands may be smaller than the product needs, and the last tiles may be ragged: TMA reads zeros there."""
    (m, n), k = out_shape.shape, a.shape[0 if transpose_a else 1]
    sweep, rows_each, width = Sweep(m, n, tile), tile.m // CONSUMERS, panel_width(out_shape.dtype)
    a_buffer = operand_buffer(tile.m, tile.k, a.dtype, transpose_a)
    b_buffer = operand_buffer(tile.k, tile.n, b.dtype, transpose_b)
    grid, warps = sweep.clusters * tile.cluster, 4 + 4 * CONSUMERS

    @mg.kernel(out_shape=out_shape, grid=grid, cluster=tile.cluster, warps=warps, arch=arch)
    def matmul(a: mg.Ref, b: mg.Ref, out: mg.Ref) -> None:
        a, b = logical(a, transpose_a), logical(b, transpose_b)
        operands = mg.Ring(a_buffer, b_buffer, stages=tile.stages)

        @mg.role(warps=1, registers=40)
        def load() -> None:
            @mg.loop(mg.cluster_index(0), sweep.tiles, sweep.clusters)
            def _(index: mg.Value) -> None:
                row, col = sweep.corner(index)

                @mg.loop(0, k, tile.k)
                def _(depth: mg.Value) -> None:
                    rows, cols, step = mg.ds(row, tile.m), mg.ds(col, tile.n), mg.ds(depth, tile.k)
                    with operands.produce() as ((a_tile, b_tile), full):
                        mg.tma.load(a.at[rows, step], logical(a_tile, transpose_a), full)
                        mg.tma.load(b.at[step, cols], logical(b_tile, transpose_b), full, multicast=0)

        @mg.role(warps=4, copies=CONSUMERS, registers=232)
        def multiply(consumer: mg.Value) -> None:
            staged = mg.smem(mg.Buffer.swizzled((2, rows_each, width), out.dtype))
            acc = mg.wgmma.Accumulator((rows_each, tile.n))

            @mg.loop(mg.cluster_index(0), sweep.tiles, sweep.clusters)
            def _(index: mg.Value) -> None:
                @mg.loop(0, k, tile.k)
                def _(depth: mg.Value) -> None:
                    a_tile, b_tile = operands.acquire()
                    own_rows = logical(a_tile, transpose_a).at[mg.ds(consumer * rows_each, rows_each)]
                    mg.wgmma.mma(acc, own_rows, logical(b_tile, transpose_b), accumulate=depth > 0)
                    mg.wgmma.wait(1)  # This product stays in flight while the slot of the one before is freed.
                    mg.when(depth > 0)(operands.release)

                row, col = sweep.corner(index)
                mg.wgmma.wait(0)
                operands.release()
                result, rows = acc.read().astype(out.dtype), mg.ds(row + consumer * rows_each, rows_each)
                for panel, first in enumerate(range(0, tile.n, width)):
                    # The two staging buffers alternate, so the last store may run on, unless a tile is one panel.
                    mg.tma.store_wait(1 if tile.n > width else 0, reads_only=True)
                    staged[panel % 2] = result[:, first : first + width]
                    mg.tma.store(staged.at[panel % 2], out.at[rows, mg.ds(col + first, width)])

            mg.tma.store_wait(0, reads_only=True)

        mg.specialize(load, multiply)

    return matmul(a, b)
