"""Softmax cross-entropy in one pass over the logits, and its gradient in another."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg

CHUNK = 2048
WIDE = mg.Layout.strided((CHUNK,), vector=8)
LOWEST = float(jnp.finfo(jnp.float32).min)  # Not -inf, which a chunk of nothing but -inf would turn into NaN.


def chunk(row, i, vocab):
    """Chunk i of a row as a slice of the flat array, with its columns and its mask.

    It starts up to 7 elements early, so that accesses are 16 bytes wide even if `vocab` is odd.
    """
    first = row.astype(jnp.int64) * vocab  # There can be more than 2^31 logits.
    start = first // 8 * 8 + i * CHUNK
    columns = (start - first).astype(jnp.int32) + mg.iota(CHUNK, layout=WIDE)  # Loads and stores follow their mask.
    return mg.ds(start, CHUNK), columns, (columns >= 0) & (columns < vocab)


def forward(logits, labels, ignore_index):
    rows, vocab = logits.shape
    per_row = jax.ShapeDtypeStruct((rows,), jnp.float32)

    @mg.kernel(out_shape=(per_row, per_row), grid=rows)
    def losses(logits, labels, loss, lse):
        row = mg.block_index(0)

        def step(i, carry):
            top, total = carry
            window, _, inside = chunk(row, i, vocab)
            x = logits.reshape(-1).at[window].load(mask=inside, fill_value=-jnp.inf).astype(jnp.float32)
            new_top = mg.maximum(top, x.max())
            return new_top, total * mg.exp(top - new_top) + mg.exp(x - new_top).sum()

        top, total = mg.fori_loop(0, mg.cdiv(vocab + 7, CHUNK), step, (LOWEST, 0.0))
        label, log_sum = labels[row], top + mg.log(total)
        lse[row] = log_sum
        loss[row] = mg.cond(label == ignore_index, lambda: 0.0, lambda: log_sum - logits[row, label])

    loss, lse = losses(logits, labels)
    return loss, (logits, labels, lse)


def backward(ignore_index, saved, g):
    rows, vocab = saved[0].shape

    @mg.kernel(out_shape=saved[0], grid=(rows, mg.cdiv(vocab + 7, CHUNK)))
    def gradients(logits, labels, lse, g, out):
        row = mg.block_index(0)
        window, columns, inside = chunk(row, mg.block_index(1), vocab)
        x, label = logits.reshape(-1).at[window].load(mask=inside), labels[row]
        dx = mg.where(label == ignore_index, 0, g[row] * (mg.exp(x - lse[row]) - (columns == label)))
        out.reshape(-1).at[window].store(dx.astype(out.dtype), mask=inside)

    return gradients(*saved, g), None


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def cross_entropy(logits, labels, ignore_index=-100):
    """The loss of each row of logits[rows, vocab], or 0 where its label is `ignore_index`."""
    return forward(logits, labels, ignore_index)[0]


cross_entropy.defvjp(forward, backward)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    logits, g = random.normal(0, 3, (7, 4099)).astype(jnp.bfloat16), random.normal(size=7).astype(np.float32)
    logits[2, :3000] = -np.inf
    labels = np.int32([0, 4098, 3500, -100, 2047, 2048, 7])
    loss, pull_back = jax.vjp(jax.jit(lambda logits: cross_entropy(logits, labels)), logits)

    x, kept, hit = logits.astype(np.float64), labels != -100, np.arange(4099) == labels[:, None]
    lse = np.logaddexp.reduce(x, axis=1)
    np.testing.assert_allclose(loss, kept * (lse - x.sum(axis=1, where=hit)), rtol=1e-5)
    exact = (kept * g)[:, None] * (np.exp(x - lse[:, None]) - hit)
    np.testing.assert_allclose(np.asarray(*pull_back(g), np.float64), exact, rtol=2**-7)
    print("cross_entropy agrees with NumPy")
