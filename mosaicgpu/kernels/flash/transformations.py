"""The rules for `grad` and `vmap`, on operands that have the kernels' form."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mosaicgpu.kernels.flash.backward import backward
from mosaicgpu.kernels.flash.forward import forward
from mosaicgpu.kernels.flash.plans import plan_backward, plan_forward
from mosaicgpu.kernels.flash.problem import Options, Problem
from mosaicgpu.kernels.transformations import with_vmap_rule, without_derivative

Arrays = tuple[jax.Array, ...]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def attend(q: jax.Array, k: jax.Array, v: jax.Array, options: Options) -> jax.Array:
    return _run_pass(functools.partial(forward, with_logs=False), plan_forward, options, q, k, v)[0]


def _attend_and_keep(q: jax.Array, k: jax.Array, v: jax.Array, options: Options) -> tuple[jax.Array, Arrays]:
    out, logs = _run_pass(functools.partial(forward, with_logs=True), plan_forward, options, q, k, v)
    return out, (q, k, v, out, logs)


def _pull_back(options: Options, kept: Arrays, d_out: jax.Array) -> Arrays:
    return _run_pass(backward, plan_backward, options, *kept, d_out)


attend.defvjp(_attend_and_keep, _pull_back)


def _run_pass(
    launch: Callable[..., Any], plan: Callable[[Problem], Any], options: Options, *arrays: jax.Array
) -> Arrays:
    """Under `vmap` the items become one call, so that the plan is made for all the work that shares the card."""

    def plain(q: jax.Array, k: jax.Array, *others: jax.Array) -> Arrays:
        return tuple(launch(q, k, *others, plan(Problem.of(q, k, options))))

    def as_one_call(itself: Callable[..., Arrays], items: int, is_mapped: list[bool], *arrays: jax.Array) -> Arrays:
        if list(is_mapped) == [True, False, False]:
            return _items_as_heads(itself, *arrays)
        # Each operand that is copied here is as large as a result, or as another that is mapped.
        whole = (x if m else jax.lax.broadcast(x, (items,)) for x, m in zip(arrays, is_mapped, strict=True))
        return tuple(x.reshape(items, -1, *x.shape[1:]) for x in itself(*(jax.lax.collapse(x, 0, 2) for x in whole)))

    refusal = "`attention` has no second derivative.", "use `jax.nn.dot_product_attention` for one."
    return without_derivative(with_vmap_rule(plain, as_one_call), *refusal)(*arrays)


def _items_as_heads(run: Callable[..., Arrays], q: jax.Array, k: jax.Array, v: jax.Array) -> Arrays:
    """Queries that share their keys join each group of heads."""
    (items, batch, queries, _, depth), kv_heads = q.shape, k.shape[2]
    grouped = jnp.moveaxis(q.reshape(items, batch, queries, kv_heads, -1, depth), 0, 3)

    def apart(x: jax.Array, head_axis: int) -> jax.Array:
        before, after = x.shape[:head_axis], x.shape[head_axis + 1 :]
        x = jnp.moveaxis(x.reshape(*before, kv_heads, items, -1, *after), head_axis + 1, 0)
        return x.reshape(items, *before, -1, *after)

    out, *logs = run(grouped.reshape(batch, queries, -1, depth), k, v)
    return apart(out, 2), *(apart(x, 1) for x in logs)
