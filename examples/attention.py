"""Causal attention: one role copies tiles, and two copies of another take turns on the tensor cores."""

import math

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg

ROWS = 64  # The queries of one consumer.
TILE = 2 * ROWS  # The queries of one block, and the keys of one step.


def attention(q, k, v):
    """As `jax.nn.dot_product_attention(q, k, v, is_causal=True)`, on arrays of [batch, length, heads, depth]."""
    batch, length, heads, depth = q.shape
    tiles, scale = mg.cdiv(length, TILE), math.log2(math.e) / math.sqrt(depth)  # The hardware's exponential is exp2.
    tile = mg.Buffer.swizzled((TILE, depth), q.dtype)

    @mg.kernel(out_shape=jax.ShapeDtypeStruct(q.shape, q.dtype), grid=(tiles, heads, batch), warps=12)
    def causal_attention(q, k, v, out):
        last = tiles - 1 - mg.block_index(0)  # The blocks with the most keys start first.
        queries, queries_landed = mg.smem(tile), mg.Barrier()
        keys, values = mg.Ring(tile, stages=2), mg.Ring(tile, stages=2)

        def rows_of(array, first, count):
            return array.at[mg.block_index(2), mg.ds(first, count), mg.block_index(1)]

        @mg.role(warps=1, registers=24)
        def load():
            mg.tma.load(rows_of(q, last * TILE, TILE), queries, queries_landed)

            @mg.loop(last, -1, -1)  # Backwards, so that the one tile that needs a mask comes first.
            def _(step):
                for ring, array in ((keys, k), (values, v)):
                    with ring.produce() as ((slot,), full):
                        mg.tma.load(rows_of(array, step * TILE, TILE), slot, full)

        @mg.role(warps=4, copies=2, registers=240)
        def attend(copy):
            own_queries, turn = queries.at[mg.ds(copy * ROWS, ROWS)], mg.Turns()
            scores, result = mg.wgmma.Accumulator((ROWS, TILE)), mg.wgmma.Accumulator((ROWS, depth))

            def start_scores():
                (key_tile,) = keys.acquire()
                mg.wgmma.mma(scores, own_queries, key_tile.T, accumulate=False)

            def finish_scores():
                mg.wgmma.wait(0)
                keys.release()
                return scores.read() * scale

            def softmax(s, old_max, total):
                """The weights of this tile. What was summed so far shrinks to match the new maximum."""
                new_max = mg.maximum(old_max, s.max(axis=1, keepdims=True))
                p, shrink = (mg.exp2(x - new_max, approx=True) for x in (s, old_max))
                result.scale(shrink)
                return p.astype(q.dtype), new_max, total * shrink + p.sum(axis=1, keepdims=True)

            def add_values(p):
                with values.consume() as (value_tile,):
                    with turn:  # The copies alternate, so that one's softmax hides under the other's product.
                        mg.wgmma.mma(result, p, value_tile)
                    mg.wgmma.wait(0)

            def step(_, carry):
                start_scores()  # The next Q K^T runs during this softmax.
                p, row_max, total = softmax(*carry)
                add_values(p)
                return finish_scores(), row_max, total

            queries_landed.wait()
            start_scores()
            query, key = mg.iota((ROWS, TILE), 0) + copy * ROWS, mg.iota((ROWS, TILE), 1)
            s = mg.where(key <= query, finish_scores(), -math.inf)
            column = mg.zeros((ROWS, 1), layout=s.layout)
            p, _, total = softmax(*mg.fori_loop(0, last, step, (s, column - math.inf, column)))
            add_values(p)

            own_queries[...] = (result.read() * (1 / total)).astype(out.dtype)  # Their buffer is free by now.
            mg.tma.store(own_queries, rows_of(out, last * TILE + copy * ROWS, ROWS))
            mg.tma.store_wait(0, reads_only=True)

        mg.specialize(load, attend)

    return causal_attention(q, k, v)


def reference(q, k, v):
    q, k, v = (np.asarray(x, np.float64) for x in (q, k, v))
    s = np.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])
    s = np.where(np.tri(q.shape[1], dtype=bool), s, -np.inf)
    p = np.exp(s - s.max(axis=-1, keepdims=True))
    return np.einsum("bhqk,bkhd->bqhd", p / p.sum(axis=-1, keepdims=True), v)


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 330, 2, 128)).astype(jnp.bfloat16)
    found = np.asarray(jax.jit(attention)(q, k, v), np.float64)
    np.testing.assert_allclose(found, reference(q, k, v), rtol=2**-7, atol=2**-8)
    print("attention agrees with NumPy")
