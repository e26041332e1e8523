"""`attention`: checks its operands, brings them to the kernels' form, and has the rules for `grad` and `vmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.flash.backward import backward
from mosaicgpu.kernels.flash.forward import forward
from mosaicgpu.kernels.flash.plans import plan_backward, plan_forward
from mosaicgpu.kernels.flash.problem import ARCH, DEPTHS, ROWS, Options, Problem
from mosaicgpu.kernels.padding import with_aligned_rows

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
    number = max(q.shape[-1], 1) ** -0.5 if scale is None else _static(scale, "scale", "a number")
    if not abs(number) <= SCALES[1]:
        raise mg.KernelError(f"The `scale` of `attention` is at most 2^100 in size, but it is {scale!r}.")
    options = Options(number, bool(_static(is_causal, "is_causal", "a bool")), mg.multiprocessor_count(arch))
    return _attention(q, k, v, options)


def _static(value: Any, name: str, kind: str) -> float:
    if isinstance(value, jax.core.Tracer):
        raise mg.KernelError(
            f"The `{name}` of `attention` is built into its kernels, so it cannot be traced.",
            hint="close over it, or name it in `static_argnames`.",
        )
    is_number = isinstance(value, int | float | np.generic | np.ndarray | jax.Array) and not np.ndim(value)
    if not is_number or not np.can_cast(np.asarray(value).dtype, np.float64):
        raise mg.KernelError(f"The `{name}` of `attention` is {kind}, but got {value!r}.")
    return float(value)


def _check_operands(q: Any, k: Any, v: Any) -> None:
    if not all(isinstance(x, jax.Array | np.ndarray) for x in (q, k, v)):
        raise mg.KernelError(f"`attention` takes arrays, but got {', '.join(type(x).__name__ for x in (q, k, v))}.")

    def require(holds: bool, rule: str, hint: str | None = None) -> None:
        if not holds:
            found = (f"{name} is {x.dtype.name}{list(x.shape)}" for name, x in zip("qkv", (q, k, v), strict=True))
            raise mg.KernelError("In `attention`, {}, but {}, {} and {}.".format(rule, *found), hint=hint)

    axes = "q is [batch, queries, heads, depth], and k and v are [batch, keys, kv_heads, depth]."
    require(q.dtype == k.dtype == v.dtype in (jnp.bfloat16, jnp.float16), "all are bfloat16 or all are float16")
    require(q.ndim == k.ndim in (3, 4), "all have four axes, or three with no batch", axes)
    require(k.shape == v.shape, "keys and values have one shape", axes)
    require((q.shape[:-3], q.shape[-1]) == (k.shape[:-3], k.shape[-1]), "all have one batch and one depth", axes)
    require(k.shape[-2] > 0 and q.shape[-2] % k.shape[-2] == 0, "the heads of k divide those of q", axes)
    require(q.shape[-1] <= DEPTHS[-1], f"the depth is at most {DEPTHS[-1]}", axes)


@functools.partial(jax.jit, static_argnums=3, inline=True)
def _attention(q: jax.Array, k: jax.Array, v: jax.Array, options: Options) -> jax.Array:
    shape, (q, k, v) = q.shape, _varying_alike(q, k, v)
    if not q.size or not k.size:
        return jnp.zeros_like(q)
    if options.scale < 0:
        q, options = -q, options._replace(scale=-options.scale)
    if options.scale < SCALES[0]:
        q, options = q * options.scale, options._replace(scale=1.0)
    q, k, v = (with_aligned_rows(x if x.ndim == 4 else x[None]) for x in (q, k, v))

    (batch, queries, heads, depth), kv_heads = q.shape, k.shape[2]
    if options.is_causal or queries >= 2 * ROWS:
        out = _attend(q, k, v, options)
    else:  # Few queries leave a tile part empty, so those of a group's heads become the rows of one head.
        rows = q.reshape(batch, queries, kv_heads, -1, depth).swapaxes(2, 3).reshape(batch, -1, kv_heads, depth)
        out = _attend(rows, k, v, options).reshape(batch, queries, -1, kv_heads, depth).swapaxes(2, 3)
    return out.reshape(batch, queries, heads, depth)[..., : shape[-1]].reshape(shape)


def _varying_alike(*arrays: jax.Array) -> list[jax.Array]:
    """Under `shard_map`, the transpose of this cast sums the gradients of an operand that the shards have in common."""
    axes = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    missing = (tuple(frozenset().union(*axes) - own) for own in axes)
    return [jax.lax.pcast(x, new, to="varying") if new else x for x, new in zip(arrays, missing, strict=True)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _attend(q: jax.Array, k: jax.Array, v: jax.Array, options: Options) -> jax.Array:
    return _run_pass(functools.partial(forward, with_logs=False), plan_forward, options, q, k, v)[0]


def _attend_and_keep(q: jax.Array, k: jax.Array, v: jax.Array, options: Options) -> tuple[jax.Array, Any]:
    out, logs = _run_pass(functools.partial(forward, with_logs=True), plan_forward, options, q, k, v)
    return out, (q, k, v, out, logs)


def _pull_back(options: Options, kept: tuple[jax.Array, ...], d_out: jax.Array) -> tuple[jax.Array, ...]:
    return _run_pass(backward, plan_backward, options, *kept, d_out)


_attend.defvjp(_attend_and_keep, _pull_back)


def _run_pass(
    launch: Callable[..., Any], plan: Callable[[Problem], Any], options: Options, *arrays: jax.Array
) -> tuple[jax.Array, ...]:
    """Under `vmap` the items join the batch, so that the plan is made for all the work that shares the card."""

    def plain(q: jax.Array, k: jax.Array, *others: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(launch(q, k, *others, plan(Problem.of(q, k, options))))

    joining = jax.custom_batching.custom_vmap(plain)

    @joining.def_vmap
    def _(items: Any, is_mapped: list[bool], *arrays: jax.Array) -> tuple[Any, Any]:
        if jax.export.is_symbolic_dim(items) or not items:
            results = jax.vmap(plain, tuple(0 if mapped else None for mapped in is_mapped))(*arrays)
        else:
            whole = (x if m else jax.lax.broadcast(x, (items,)) for x, m in zip(arrays, is_mapped, strict=True))
            joined = joining(*(jax.lax.collapse(x, 0, 2) for x in whole))
            results = tuple(x.reshape(items, -1, *x.shape[1:]) for x in joined)
        return results, (True,) * len(results)

    return joining(*arrays)
