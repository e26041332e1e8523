"""P = Q K^T on Blackwell for only 64 rows, with all 128 lanes of the tensor cores at work.

The long inner axis is folded: even blocks of 64 go to the first 64 lanes, and odd blocks to the others. One
weight-stationary product then computes both halves of the sum side by side.
"""

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg

ROWS, DEPTH, BLOCK = 64, 512, 64


def folded(tile):
    """[64, 512] as [128, 256]: the rows of the even blocks above those of the odd ones. No byte moves."""
    return tile.reshape(ROWS, -1, 2, BLOCK).transpose(2, 0, 1, 3).reshape(2 * ROWS, DEPTH // 2)


@mg.kernel(out_shape=jax.ShapeDtypeStruct((ROWS, 2 * ROWS), jnp.float32), arch="sm_100a")
def folded_scores(q, k, out):
    q_tile, k_tile = (mg.smem(mg.Buffer.swizzled(x.shape, x.dtype), name=name) for x, name in ((q, "q"), (k, "k")))
    queries = mg.tmem(mg.TensorBuffer((2 * ROWS, DEPTH // 2), q.dtype))
    halves = mg.tmem(mg.TensorBuffer((ROWS, 2 * ROWS), jnp.float32, split=2))
    landed, multiplied = mg.Barrier(arrivals=2), mg.Barrier()

    mg.tma.load(q, q_tile, landed)
    mg.tma.load(k, k_tile, landed)
    landed.wait()
    mg.tcgen05.copy(folded(q_tile), queries)
    # Each half of the result's columns lies in its own lanes, and is multiplied by the matrix in those same lanes.
    mg.tcgen05.mma(halves, queries.reshape(2, ROWS, -1), folded(k_tile).T, accumulate=False, weight_stationary=True)
    mg.tcgen05.commit(multiplied)
    multiplied.wait()
    out[...] = halves[...]


def scores(q, k):
    halves = folded_scores(q, k)
    return halves[:, :ROWS] + halves[:, ROWS:]


if __name__ == "__main__":
    q, k = np.random.default_rng(0).integers(-4, 5, (2, ROWS, DEPTH)).astype(jnp.bfloat16)
    on_card = mg.resolve_arch() == "sm_100a"
    with jax.default_device(jax.devices(None if on_card else "cpu")[0]):
        np.testing.assert_array_equal(jax.jit(scores)(q, k), q.astype(np.float32) @ k.astype(np.float32).T)
    print(f"The folded product agrees with NumPy, {'on the GPU' if on_card else 'in the simulator'}")
