"""A persistent, warp-specialised matmul for Hopper."""

from __future__ import annotations

from dataclasses import dataclass

import jax

import mosaicgpu as mg

CONSUMERS = 2
PANEL = 64  # The 16-bit elements of one swizzled row, which is also how much of the result is staged at a time.


@dataclass(frozen=True)
class Tiling:
    m: int
    n: int
    k: int
    stages: int
    cluster: int  # Blocks, one above the other, that share each tile of b.
    band: int  # Rows of clusters that sweep the columns together, so that their operands stay in L2.
    blocks: int  # The most that run at once.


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
    tile_rows, tile_cols = mg.cdiv(m, tile.m * tile.cluster), mg.cdiv(n, tile.n)
    tiles, rows_each = tile_rows * tile_cols, tile.m // CONSUMERS
    # As few clusters as finish in the least number of rounds: more would only compete for memory and power.
    clusters = mg.cdiv(tiles, mg.cdiv(tiles, tile.blocks // tile.cluster))

    def operand_buffer(rows: int, cols: int, transposed: bool) -> mg.Buffer:
        return mg.Buffer.swizzled((cols, rows) if transposed else (rows, cols), a.dtype)

    def logical(ref: mg.Ref, transposed: bool) -> mg.Ref:
        return ref.T if transposed else ref

    def corner(index: mg.Value) -> tuple[mg.Value, mg.Value]:
        band, within = divmod(index, tile.band * tile_cols)
        col, row = divmod(within, mg.minimum(tile.band, tile_rows - band * tile.band))
        return ((band * tile.band + row) * tile.cluster + mg.index_in_cluster(0)) * tile.m, col * tile.n

    @mg.kernel(
        out_shape=out_shape, grid=clusters * tile.cluster, cluster=tile.cluster, warps=4 + 4 * CONSUMERS, arch=arch
    )
    def matmul(a: mg.Ref, b: mg.Ref, out: mg.Ref) -> None:
        a, b = logical(a, transpose_a), logical(b, transpose_b)
        buffers = operand_buffer(tile.m, tile.k, transpose_a), operand_buffer(tile.k, tile.n, transpose_b)
        operands = mg.Ring(*buffers, stages=tile.stages)

        @mg.role(warps=1, registers=40)
        def load() -> None:
            @mg.loop(mg.cluster_index(0), tiles, clusters)
            def _(index: mg.Value) -> None:
                row, col = corner(index)

                @mg.loop(0, k, tile.k)
                def _(depth: mg.Value) -> None:
                    rows, cols, step = mg.ds(row, tile.m), mg.ds(col, tile.n), mg.ds(depth, tile.k)
                    with operands.produce() as ((a_tile, b_tile), full):
                        mg.tma.load(a.at[rows, step], logical(a_tile, transpose_a), full)
                        mg.tma.load(b.at[step, cols], logical(b_tile, transpose_b), full, multicast=0)

        @mg.role(warps=4, copies=CONSUMERS, registers=232)
        def multiply(consumer: mg.Value) -> None:
            staged = mg.smem(mg.Buffer.swizzled((2, rows_each, PANEL), out.dtype))
            acc = mg.wgmma.Accumulator((rows_each, tile.n))

            @mg.loop(mg.cluster_index(0), tiles, clusters)
            def _(index: mg.Value) -> None:
                @mg.loop(0, k, tile.k)
                def _(depth: mg.Value) -> None:
                    a_tile, b_tile = operands.acquire()
                    own_rows = logical(a_tile, transpose_a).at[mg.ds(consumer * rows_each, rows_each)]
                    mg.wgmma.mma(acc, own_rows, logical(b_tile, transpose_b), accumulate=depth > 0)
                    mg.wgmma.wait(1)  # This product stays in flight while the slot of the one before is freed.
                    mg.when(depth > 0)(operands.release)

                row, col = corner(index)
                mg.wgmma.wait(0)
                operands.release()
                result, rows = acc.read().astype(out.dtype), mg.ds(row + consumer * rows_each, rows_each)
                for panel, first in enumerate(range(0, tile.n, PANEL)):
                    # The two staging buffers alternate, so the last store may run on, unless a tile is one panel.
                    mg.tma.store_wait(1 if tile.n > PANEL else 0, reads_only=True)
                    staged[panel % 2] = result[:, first : first + PANEL]
                    mg.tma.store(staged.at[panel % 2], out.at[rows, mg.ds(col + first, PANEL)])

            mg.tma.store_wait(0, reads_only=True)

        mg.specialize(load, multiply)

    return matmul(a, b)
