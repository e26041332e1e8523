"""Two Pallas-style ops: `mg.block_call` cuts the arrays into blocks, and pipelines the copies."""

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg


def bias_gelu(x, bias, bm=32, bn=256, **options):
    def activate(x, bias, out):
        y = x[...].astype(jnp.float32) + bias[...].astype(jnp.float32)
        out[...] = mg.elementwise(jax.nn.gelu, y).astype(out.dtype)

    tile = mg.BlockSpec((bm, bn), lambda i, j: (i, j))
    return mg.block_call(
        activate,
        out_shape=x,
        grid=(mg.cdiv(x.shape[0], bm), mg.cdiv(x.shape[1], bn)),
        in_specs=[tile, mg.BlockSpec((bn,), lambda i, j: (j,))],
        out_specs=tile,
        **options,
    )(x, bias)


def matmul(a, b, bm=128, bn=256, bk=64, **options):
    def multiply(a, b, out, acc):
        mg.wgmma.mma(acc, a, b)
        mg.wgmma.wait(0)

        @mg.when(mg.block_index(2) == mg.grid_size(2) - 1)
        def _():
            out[...] = acc.read().astype(out.dtype)

    (m, k), (_, n) = a.shape, b.shape
    return mg.block_call(
        multiply,
        out_shape=jax.ShapeDtypeStruct((m, n), a.dtype),
        grid=(mg.cdiv(m, bm), mg.cdiv(n, bn), mg.cdiv(k, bk)),
        in_specs=[mg.BlockSpec((bm, bk), lambda i, j, k: (i, k)), mg.BlockSpec((bk, bn), lambda i, j, k: (k, j))],
        out_specs=mg.BlockSpec((bm, bn), lambda i, j, k: (i, j)),
        scratch=[lambda: mg.wgmma.Accumulator((bm, bn))],
        warps=bm // 16,
        **options,
    )(a, b)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    a, b, bias = (random.normal(size=shape).astype(jnp.bfloat16) for shape in ((200, 136), (136, 296), (136,)))
    exact = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(np.asarray(matmul(a, b), np.float64), exact, rtol=2**-8, atol=1e-3)
    y = a.astype(np.float64) + bias.astype(np.float64)
    exact = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
    np.testing.assert_allclose(np.asarray(bias_gelu(a, bias), np.float64), exact, rtol=2**-8, atol=1e-6)
    print("each op agrees with NumPy")
