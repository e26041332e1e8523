"""`attention`: checks its operands, and brings them to the kernels' form."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import Arrays, static_flag, static_number
from mosaicgpu.kernels.flash.problem import ARCH, DEPTHS, ROWS, Options
from mosaicgpu.kernels.flash.transformations import attend
from mosaicgpu.kernels.padding import with_aligned_rows
from mosaicgpu.kernels.sharding import resharded, spec_of, whole_and_alike

SCALES = 2.0**-100, 2.0**100  # Between these, the kernels' float32 holds a scale well.


def attention(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    arch: str | None = None,
) -> jax.Array:
    """softmax(scale q k^T) v, as `jax.nn.dot_product_attention` gives it, in memory that is linear in the lengths.

    q is [batch, queries, heads, depth], and k and v are [batch, keys, kv_heads, depth], or all lack the batch. All are
    bf16 or all f16. `kv_heads` divides `heads`, and the depth is at most 256. With `is_causal`, query i sees keys 0 to
    i. `scale` is a Python number, and if None, 1 / sqrt(depth). It has a gradient, and is for Hopper alone.
    """
    _check_operands(q, k, v)
    if mg.resolve_arch(arch) != ARCH:
        raise mg.TargetError(
            f"`attention` is for Hopper ({ARCH}), and has no kernel for {mg.resolve_arch(arch)}.",
            hint="use `jax.nn.dot_product_attention` there.",
        )
    number = max(q.shape[-1], 1) ** -0.5 if scale is None else static_number(scale, "scale", "attention")
    if not abs(number) <= SCALES[1]:
        raise mg.KernelError(f"The `scale` of `attention` is at most 2^100 in size, but it is {scale!r}.")
    options = Options(number, static_flag(is_causal, "is_causal", "attention"), mg.multiprocessor_count(arch))
    return _attention(q, k, v, options)


def _check_operands(q: Any, k: Any, v: Any) -> None:
    require = Arrays("attention", {"q": q, "k": k, "v": v}).require
    axes = "q is [batch, queries, heads, depth], and k and v are [batch, keys, kv_heads, depth]."
    require(q.dtype == k.dtype == v.dtype in (jnp.bfloat16, jnp.float16), "all are bfloat16 or all are float16")
    require(q.ndim == k.ndim in (3, 4), "all have four axes, or three with no batch", axes)
    require(k.shape == v.shape, "keys and values have one shape", axes)
    require((q.shape[:-3], q.shape[-1]) == (k.shape[:-3], k.shape[-1]), "all have one batch and one depth", axes)
    require(k.shape[-2] > 0 and q.shape[-2] % k.shape[-2] == 0, "the heads of k divide those of q", axes)
    require(q.shape[-1] <= DEPTHS[-1], f"the depth is at most {DEPTHS[-1]}", axes)


@functools.partial(jax.jit, static_argnums=3, inline=True)
def _attention(q: jax.Array, k: jax.Array, v: jax.Array, options: Options) -> jax.Array:
    return resharded(_in_any_form(*whole_and_alike(q, k, v), options=options), spec_of(q), q)


def _in_any_form(q: jax.Array, k: jax.Array, v: jax.Array, *, options: Options) -> jax.Array:
    shape = q.shape
    if not q.size or not k.size:
        return jnp.zeros_like(q)
    if options.scale < 0:
        q, options = -q, options._replace(scale=-options.scale)
    if options.scale < SCALES[0]:
        q, options = q * options.scale, options._replace(scale=1.0)
    if options.is_causal:  # No query sees a later key.
        k, v = (x[..., : shape[-3], :, :] for x in (k, v))
    q, k, v = (with_aligned_rows(x if x.ndim == 4 else x[None]) for x in (q, k, v))

    (batch, queries, heads, depth), kv_heads = q.shape, k.shape[2]
    if options.is_causal or queries >= 2 * ROWS:
        out = attend(q, k, v, options)
    else:  # Few queries leave a tile part empty, so those of a group's heads become the rows of one head.
        rows = q.reshape(batch, queries, kv_heads, -1, depth).swapaxes(2, 3).reshape(batch, -1, kv_heads, depth)
        out = attend(rows, k, v, options).reshape(batch, queries, -1, kv_heads, depth).swapaxes(2, 3)
    return out.reshape(batch, queries, heads, depth)[..., : shape[-1]].reshape(shape)
