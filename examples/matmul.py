"""A warp-specialised matmul: one role copies tiles into a ring, and another multiplies them."""

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg


def matmul(a, b, bm=128, bn=256, bk=64):
    (m, k), (_, n) = a.shape, b.shape

    @mg.kernel(out_shape=jax.ShapeDtypeStruct((m, n), a.dtype), grid=(mg.cdiv(m, bm), mg.cdiv(n, bn)), warps=12)
    def gemm(a, b, out):
        rows, cols = mg.ds(mg.block_index(0) * bm, bm), mg.ds(mg.block_index(1) * bn, bn)
        ring = mg.Ring(mg.Buffer.swizzled((bm, bk), a.dtype), mg.Buffer.swizzled((bk, bn), b.dtype), stages=3)
        staged = mg.smem(mg.Buffer.swizzled((bm, bn), out.dtype))

        @mg.role(warps=4, registers=40)
        def load():
            @mg.loop(0, k, bk)
            def _(kk):
                with ring.produce() as ((a_tile, b_tile), full):
                    mg.tma.load(a.at[rows, mg.ds(kk, bk)], a_tile, full)
                    mg.tma.load(b.at[mg.ds(kk, bk), cols], b_tile, full)

        @mg.role(warps=8, registers=232)
        def compute():
            acc = mg.wgmma.Accumulator((bm, bn), jnp.float32)

            @mg.loop(0, k, bk)
            def _(kk):
                with ring.consume() as (a_tile, b_tile):
                    mg.wgmma.mma(acc, a_tile, b_tile)
                    mg.wgmma.wait(0)

            staged[...] = acc.read().astype(out.dtype)
            mg.tma.store(staged, out.at[rows, cols])
            mg.tma.store_wait(0)

        mg.specialize(load, compute)

    return gemm(a, b)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype(jnp.bfloat16) for shape in ((200, 328), (328, 296)))
    exact = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(np.asarray(jax.jit(matmul)(a, b), np.float64), exact, rtol=2**-8, atol=1e-3)
    print("matmul agrees with NumPy")
