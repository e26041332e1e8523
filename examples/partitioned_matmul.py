"""A persistent matmul for any M, N and K, whose consumer is written for the whole tile and split by the compiler."""

import math

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg

BAND = 8  # Rows of tiles that sweep the columns together, so that their operands stay in L2.
RUN = 8  # The float16 elements of one 16-byte access.


def blocked(columns):
    """Each thread has runs of 16 bytes, and a warp covers as much of a row as it can."""
    across = min(32, (columns & -columns) // RUN)
    return mg.Layout.blocked((1, RUN), (32 // across, across), (4, 1))


def window(array, row, col, shape):
    """The tile of `array` from a corner, and the mask of its elements that lie inside."""
    run = math.gcd(RUN, array.shape[1])  # No edge cuts a run of this length, so one predicate serves all of it.
    runs = shape[0], shape[1] // run, 1
    inside = (row + mg.iota(runs, 0) < array.shape[0]) & (col + run * mg.iota(runs, 1) < array.shape[1])
    mask = mg.broadcast_to(inside, (*runs[:2], run)).reshape(shape)
    return array.at[mg.ds(row, shape[0]), mg.ds(col, shape[1])], mask


def matmul(a, b, tile=(128, 256, 64), groups=2, stages=3, blocks=None):
    (m, k), (_, n), (bm, bn, bk) = a.shape, b.shape, tile
    rows, cols = mg.cdiv(m, bm), mg.cdiv(n, bn)
    blocks = min(rows * cols, blocks or mg.multiprocessor_count())

    def corner(index):
        band, within = divmod(index, BAND * cols)
        col, row = divmod(within, mg.minimum(BAND, rows - band * BAND))
        return (band * BAND + row) * bm, col * bn

    @mg.kernel(out_shape=jax.ShapeDtypeStruct((m, n), a.dtype), grid=blocks, warps=4 + 4 * groups)
    def partitioned_matmul(a, b, out):
        ring = mg.Ring(mg.Buffer.swizzled((bm, bk), a.dtype), mg.Buffer.swizzled((bk, bn), b.dtype), stages=stages)

        @mg.role(warps=4, registers=72)
        def load():
            @mg.loop(mg.block_index(0), rows * cols, blocks)
            def _(index):
                row, col = corner(index)

                @mg.loop(0, k, bk)
                def _(depth):
                    with ring.produce() as (slot, _):
                        for array, buffer, first in zip((a, b), slot, ((row, depth), (depth, col)), strict=True):
                            source, inside = window(array, *first, buffer.shape)
                            buffer[...] = source.load(blocked(buffer.shape[1]), mask=inside)

        @mg.role(warps=4, groups=groups)
        def multiply():
            @mg.loop(mg.block_index(0), rows * cols, blocks)
            def _(index):
                acc = mg.wgmma.Accumulator((bm, bn))  # Made here, so that its registers are free during the store.

                @mg.loop(0, k, bk)
                def _(depth):
                    with ring.consume() as (a_tile, b_tile):
                        mg.wgmma.mma(acc, a_tile, b_tile)
                        mg.wgmma.wait(0)

                target, inside = window(out, *corner(index), (bm, bn))
                target.store(acc.read().astype(out.dtype).to_layout(blocked(bn)), mask=inside)

        mg.specialize(load, multiply)

    return partitioned_matmul(a, b)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype(jnp.float16) for shape in ((200, 100), (100, 296)))
    exact = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(np.asarray(jax.jit(matmul)(a, b), np.float64), exact, rtol=2**-11, atol=1e-3)
    print("the partitioned matmul agrees with NumPy")
