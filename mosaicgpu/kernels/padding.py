"""Pads arrays that TMA could not address."""

from __future__ import annotations

import jax
import jax.numpy as jnp

GRANULE = 16  # TMA needs strides and starts that are multiples of this many bytes.


def element_bits(x: jax.Array) -> int:
    return 4 if x.dtype == jnp.float4_e2m1fn else 8 * x.dtype.itemsize


def with_aligned_rows(x: jax.Array) -> jax.Array:
    """With zero bits after each row, up to a multiple of `GRANULE` bytes."""
    bits = element_bits(x)
    if not (missing := -x.shape[-1] % (8 * GRANULE // bits)):
        return x
    widths = [(0, 0)] * (x.ndim - 1) + [(0, missing)]
    if bits > 8:
        return jnp.pad(x, widths)  # Unlike a bitcast, this passes gradients.
    codes = jax.lax.bitcast_convert_type(x, jnp.dtype(f"uint{bits}"))  # e8m0 has no zero to pad with.
    return jax.lax.bitcast_convert_type(jnp.pad(codes, widths), x.dtype)
