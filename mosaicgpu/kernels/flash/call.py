"""`attention`: checks its operands, and brings them to the kernels' form."""

from __future__ import annotations

import functools
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.flash.problem import ARCH, DEPTHS, ROWS, Options
from mosaicgpu.kernels.flash.transformations import attend
from mosaicgpu.kernels.padding import with_aligned_rows

SCALES = 2.0**-100, 2.0**100  # Between these, the kernels' float32 holds a scale well.
MOST_ROWS = 2**30  # Indices are int32, and tiles reach past the edge.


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
    number = max(q.shape[-1], 1) ** -0.5 if scale is None else float(_static(scale, "scale", "a number", np.number))
    if not abs(number) <= SCALES[1]:
        raise mg.KernelError(f"The `scale` of `attention` is at most 2^100 in size, but it is {scale!r}.")
    options = Options(number, bool(_static(is_causal, "is_causal", "a bool", np.bool_)), mg.multiprocessor_count(arch))
    return _attention(q, k, v, options)


def _static(value: Any, name: str, description: str, kind: type) -> Any:
    is_array = isinstance(value, np.generic | np.ndarray | jax.Array)
    dtype = value.dtype if is_array else np.dtype(type(value) if isinstance(value, int | float) else object)
    if not jnp.issubdtype(dtype, kind) or dtype.kind == "c" or np.ndim(value):
        found = f"{dtype.name}{list(value.shape)}" if is_array else reprlib.repr(value)
        raise mg.KernelError(f"The `{name}` of `attention` is {description}, but got {found}.")
    if isinstance(value, jax.core.Tracer):
        raise mg.KernelError(
            f"The `{name}` of `attention` is built into its kernels, so it cannot be traced.",
            hint="compute it in Python and not with `jax.numpy`, and if it is an argument, make it a static one.",
        )
    return value


def _check_operands(q: Any, k: Any, v: Any) -> None:
    if not all(isinstance(x, jax.Array | np.ndarray) for x in (q, k, v)):
        raise mg.KernelError(f"`attention` takes arrays, but got {', '.join(type(x).__name__ for x in (q, k, v))}.")

    def require(holds: bool, rule: str, hint: str | None = None) -> None:
        if not holds:
            found = (f"{name} is {x.dtype.name}{list(x.shape)}" for name, x in zip("qkv", (q, k, v), strict=True))
            raise mg.KernelError("In `attention`, {}, but {}, {} and {}.".format(rule, *found), hint=hint)

    axes = "q is [batch, queries, heads, depth], and k and v are [batch, keys, kv_heads, depth]."
    require(q.dtype == k.dtype == v.dtype in (jnp.bfloat16, jnp.float16), "all are bfloat16 or all are float16")
    require(all(isinstance(n, int) for x in (q, k) for n in x.shape), "only an axis that `jax.vmap` maps is symbolic")
    require(q.ndim == k.ndim in (3, 4), "all have four axes, or three with no batch", axes)
    require(k.shape == v.shape, "keys and values have one shape", axes)
    require((q.shape[:-3], q.shape[-1]) == (k.shape[:-3], k.shape[-1]), "all have one batch and one depth", axes)
    require(k.shape[-2] > 0 and q.shape[-2] % k.shape[-2] == 0, "the heads of k divide those of q", axes)
    require(q.shape[-1] <= DEPTHS[-1], f"the depth is at most {DEPTHS[-1]}", axes)
    require(max(*q.shape, *k.shape) <= MOST_ROWS, "no axis is longer than 2^30")


@functools.partial(jax.jit, static_argnums=3, inline=True)
def _attention(q: jax.Array, k: jax.Array, v: jax.Array, options: Options) -> jax.Array:
    spec, (q, k, v) = jax.typeof(q).sharding.spec, _varying_alike(*(_resharded(x, jax.P()) for x in (q, k, v)))
    return _resharded(_in_any_form(q, k, v, options), spec)


def _in_any_form(q: jax.Array, k: jax.Array, v: jax.Array, options: Options) -> jax.Array:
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


def _resharded(x: jax.Array, spec: jax.P) -> jax.Array:
    """XLA cannot split a kernel. Over a mesh with explicit axes, types have to say so, or gradients would not match."""
    sharding = jax.typeof(x).sharding
    return jax.sharding.reshard(x, sharding.update(spec=spec)) if any(spec) or any(sharding.spec) else x


def _varying_alike(*arrays: jax.Array) -> list[jax.Array]:
    """Under `shard_map`, the transpose of this cast sums the gradients of an operand that the shards have in common."""
    axes = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    missing = (tuple(frozenset().union(*axes) - own) for own in axes)
    return [jax.lax.pcast(x, new, to="varying") if new else x for x, new in zip(arrays, missing, strict=True)]
