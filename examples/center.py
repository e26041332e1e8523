"""Subtracts each row's mean: slices, a sum and a broadcast."""

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg


@mg.kernel(out_shape=jax.ShapeDtypeStruct((1024, 256), jnp.float32), grid=16)
def center(x, out):
    rows = mg.ds(mg.block_index(0) * 64, 64)
    v = x[rows, :]  # A coalesced layout; x.at[rows].load(layout=...) picks another.
    out[rows, :] = v - v.sum(axis=1, keepdims=True) / 256


if __name__ == "__main__":
    x = np.random.default_rng(0).normal(size=(1024, 256)).astype(np.float32)
    np.testing.assert_allclose(jax.jit(center)(x), x - x.mean(axis=1, keepdims=True), atol=1e-5)
    print("center agrees with NumPy")
