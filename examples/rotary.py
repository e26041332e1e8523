"""Rotary position embedding, in the split-half and the interleaved convention, with its gradient."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg


def rotate(x, positions, interleaved, base, tokens=16):
    batch, seq, heads, dim = x.shape
    half = dim // 2
    width = 1 << (half - 1).bit_length()  # Only powers of two spread over threads, so a mask cuts 48 pairs out of 64.

    def pairs(ref):
        """The same memory as [batch, seq, heads, half, 2], in either convention."""
        if interleaved:
            return ref.reshape(batch, seq, heads, half, 2)
        return ref.reshape(batch, seq, heads, 2, half).transpose(0, 1, 2, 4, 3)

    @mg.kernel(out_shape=x, grid=(mg.cdiv(seq, tokens), batch))
    def rotate_pairs(x, positions, out):
        first, item = mg.block_index(0) * tokens, mg.block_index(1)
        rows, is_token = mg.ds(first, tokens), first + mg.iota(tokens) < seq
        inside = (is_token[:, None] & (mg.iota(width) < half))[..., None]
        angle = positions.at[item, rows].load(mask=is_token)[:, None] * base ** (-mg.iota(width) / half)
        cos, sin = mg.cos(angle), mg.sin(angle)
        # A thread holds both elements of each of its pairs, in runs of 16 bytes. The angles follow this layout.
        layout = mg.Layout.strided((tokens, width), vector=4 if interleaved else 8).expand(2)

        @mg.loop(heads)
        def _(head):
            tile = item, rows, head, mg.ds(0, width)
            v = pairs(x).at[tile].load(layout, mask=inside).astype(jnp.float32)
            p, q = v[..., 0], v[..., 1]
            turned = mg.stack([p * cos - q * sin, q * cos + p * sin], axis=-1)
            pairs(out).at[tile].store(turned.astype(out.dtype), mask=inside)

    return rotate_pairs(x, positions)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def rotary(x, positions, interleaved=False, base=10000.0):
    """Rotates x[batch, seq, heads, dim] by the signed integers positions[batch, seq]. `dim` is a multiple of 16."""
    return rotate(x, positions, interleaved, base)


rotary.defvjp(  # The transpose of a rotation is the rotation back.
    lambda x, positions, interleaved, base: (rotate(x, positions, interleaved, base), positions),
    lambda interleaved, base, positions, g: (rotate(g, -positions, interleaved, base), None),
)


def reference(x, positions, interleaved, base=10000.0):
    x, half = np.asarray(x, np.float64), x.shape[-1] // 2
    p, q = (np.s_[..., 0::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :half], np.s_[..., half:])
    z = (x[p] + 1j * x[q]) * np.exp(1j * positions[..., None, None] * base ** (-np.arange(half) / half))
    x[p], x[q] = z.real, z.imag
    return x


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x, g = random.normal(size=(2, 2, 21, 3, 48)).astype(jnp.bfloat16)
    positions = random.integers(0, 2048, (2, 21), np.int32)
    for interleaved in (False, True):
        y, pull_back = jax.vjp(functools.partial(rotary, positions=positions, interleaved=interleaved), x)
        for found, source, turns in (y, x, positions), (*pull_back(g), g, -positions):
            exact = reference(source, turns, interleaved)
            np.testing.assert_allclose(np.asarray(found, np.float64), exact, rtol=2**-8, atol=2e-3)
    print("rotary agrees with NumPy")
