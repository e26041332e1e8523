"""`softmax` and `rms_norm`: they check their operands."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import Arrays, static_number
from mosaicgpu.kernels.rows.transformations import Card, norm_rows, softmax_rows
from mosaicgpu.kernels.sharding import resharded, spec_of, whole_and_alike

DTYPES = jnp.bfloat16, jnp.float16, jnp.float32


def softmax(x: jax.Array, *, arch: str | None = None) -> jax.Array:
    """`jax.nn.softmax` over the last axis, computed in float32 and rounded once. It has a gradient.

    x is bf16, f16 or f32, and the result has its shape and type.
    """
    _checked("softmax", x=x)
    return _softmax(x, _card(arch))


def rms_norm(x: jax.Array, weight: jax.Array, eps: float = 1e-6, *, arch: str | None = None) -> jax.Array:
    """x / sqrt(mean(x^2) + eps) * weight over the last axis, computed in float32 and rounded once. It has a gradient.

    x and the vector `weight` are each bf16, f16 or f32, and the result has the shape and type of x. `eps` is a Python
    number.
    """
    arrays = _checked("rms_norm", x=x, weight=weight)
    arrays.require(weight.shape == x.shape[-1:], "the weight is a vector as long as the last axis of x")
    number = static_number(eps, "eps", "rms_norm")
    if not 0 <= number <= float(jnp.finfo(jnp.float32).max):
        raise mg.KernelError(f"The `eps` of `rms_norm` is a finite float32 and not negative, but it is {eps!r}.")
    return _rms_norm(x, weight, number, _card(arch))


def _checked(function: str, **named: Any) -> Arrays:
    arrays = Arrays(function, named)
    arrays.require(all(x.dtype in DTYPES for x in named.values()), "arrays are bfloat16, float16 or float32")
    arrays.require(named["x"].ndim > 0, "x has at least one axis")
    return arrays


def _card(arch: str | None) -> Card:
    return Card(mg.resolve_arch(arch), mg.multiprocessor_count(arch))


@functools.partial(jax.jit, static_argnums=1, inline=True)
def _softmax(x: jax.Array, card: Card) -> jax.Array:
    return resharded(softmax_rows(*whole_and_alike(x), card), spec_of(x), x) if x.size else x


@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)
def _rms_norm(x: jax.Array, weight: jax.Array, eps: float, card: Card) -> jax.Array:
    arrays = whole_and_alike(x, weight, weight.astype(jnp.float32))
    return resharded(norm_rows(*arrays, eps, card) if x.size else arrays[0], spec_of(x), x)
