"""The gated-MLP product `silu(x @ w_gate) * (x @ w_up)`, as one persistent, warp-specialised Hopper kernel."""

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg

PAIR = 2  # Blocks of a cluster. They take tiles one above the other, and share the weights by multicast.
BAND = 8  # Rows of pairs that sweep the columns together, so that their operands stay in L2.


def gated_mlp(x, w_gate, w_up, *, bm=128, bn=128, bk=64, stages=4, clusters=None):
    """For x[M,K] and weights [K,N] in bf16. TMA needs K and N to be multiples of 8."""
    (m, k), (_, n) = x.shape, w_gate.shape
    if not w_gate.shape == w_up.shape == (k, n):  # TMA would pad the smaller with zeros.
        raise ValueError(f"Cannot multiply {x.shape} by {w_gate.shape} and {w_up.shape}.")
    down, across = mg.cdiv(m, PAIR * bm), mg.cdiv(n, bn)
    clusters = min(down * across, clusters or mg.multiprocessor_count() // PAIR)

    def tile(index):
        band, within = divmod(index, BAND * across)
        col, row = divmod(within, mg.minimum(BAND, down - band * BAND))
        return mg.ds(((band * BAND + row) * PAIR + mg.index_in_cluster(0)) * bm, bm), mg.ds(col * bn, bn)

    @mg.kernel(out_shape=jax.ShapeDtypeStruct((m, n), x.dtype), grid=PAIR * clusters, cluster=PAIR, warps=12)
    def gated(x, w_gate, w_up, out):
        weights = mg.Buffer.swizzled((bk, bn), x.dtype)
        ring = mg.Ring(mg.Buffer.swizzled((bm, bk), x.dtype), weights, weights, stages=stages)
        staged = mg.smem(mg.Buffer.swizzled((bm, bn), out.dtype))

        @mg.role(warps=4, registers=40)
        def load():
            @mg.loop(mg.cluster_index(0), down * across, clusters)
            def _(index):
                rows, cols = tile(index)

                @mg.loop(0, k, bk)
                def _(depth):
                    with ring.produce() as ((x_tile, gate_tile, up_tile), full):
                        mg.tma.load(x.at[rows, mg.ds(depth, bk)], x_tile, full)
                        mg.tma.load(w_gate.at[mg.ds(depth, bk), cols], gate_tile, full, multicast_axis=0)
                        mg.tma.load(w_up.at[mg.ds(depth, bk), cols], up_tile, full, multicast_axis=0)

        @mg.role(warps=8, registers=232)
        def compute():
            @mg.loop(mg.cluster_index(0), down * across, clusters)
            def _(index):
                gate, up = mg.wgmma.Accumulator((bm, bn)), mg.wgmma.Accumulator((bm, bn))

                @mg.loop(0, k, bk)
                def _(depth):
                    x_tile, gate_tile, up_tile = ring.acquire()
                    mg.wgmma.mma(gate, x_tile, gate_tile)
                    mg.wgmma.mma(up, x_tile, up_tile)
                    mg.wgmma.wait(2)  # These two stay in flight, and so need their slot. All before are over.
                    ring.release(keep=1)

                mg.wgmma.wait(0)
                ring.release()
                result = (mg.elementwise(jax.nn.silu, gate.read(), approx=True) * up.read()).astype(out.dtype)
                mg.tma.store_wait(0, reads_only=True)  # The last tile has left `staged`.
                staged[...] = result
                mg.tma.store(staged, out.at[tile(index)])

            mg.tma.store_wait(0)

        mg.specialize(load, compute)

    return gated(x, w_gate, w_up)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x, w_gate, w_up = (random.normal(size=s).astype(jnp.bfloat16) for s in ((300, 200), (200, 136), (200, 136)))
    gate, up = (x.astype(np.float64) @ w.astype(np.float64) for w in (w_gate, w_up))
    result = gated_mlp(x, w_gate, w_up, clusters=2)  # So few that each block takes two tiles.
    np.testing.assert_allclose(np.asarray(result, np.float64), gate / (1 + np.exp(-gate)) * up, rtol=2**-8, atol=1e-3)
    print("the gated MLP agrees with NumPy")
