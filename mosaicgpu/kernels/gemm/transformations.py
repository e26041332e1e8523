"""The rules for `grad` and `vmap` of a dense product, on arrays of one rank."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from mosaicgpu.kernels.gemm.cotangents import Cotangent, is_differentiable
from mosaicgpu.kernels.gemm.launch import Options, product
from mosaicgpu.kernels.gemm.problem import sum_type
from mosaicgpu.kernels.transformations import with_vmap_rule

Factor = tuple[jax.Array, bool]  # With whether its last axis, and not the one before, is summed over.


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def multiply(a: jax.Array, b: jax.Array, extras: Sequence[jax.Array], options: Options) -> jax.Array:
    """Under `vmap` the items become a batch, so that the tiling is chosen for all the work that shares the card."""

    def plain(a: jax.Array, b: jax.Array, *extras: jax.Array) -> jax.Array:
        return product(a, b, extras, options)

    def as_a_batch(itself: Callable[..., Any], _: int, is_mapped: list[bool], *arrays: jax.Array) -> jax.Array:
        return itself(*(x if mapped else x[None] for x, mapped in zip(arrays, is_mapped, strict=True)))

    return with_vmap_rule(plain, as_a_batch)(a, b, *extras)


def unfused_epilogue(sums: jax.Array, extras: Sequence[jax.Array], options: Options) -> jax.Array:
    if options.epilogue is not None:
        shape = jnp.broadcast_shapes(sums.shape, *(x.shape for x in extras))
        sums = options.epilogue(*(jnp.broadcast_to(x, shape) for x in (sums, *extras)))
    return sums.astype(options.out_dtype)


def _multiply_and_keep(a: jax.Array, b: jax.Array, extras: Sequence[jax.Array], options: Options) -> tuple[Any, Any]:
    if options.epilogue is None:
        return multiply(a, b, extras, options), (a, b, extras, None)
    # The epilogue's derivative needs the sums, so they go through memory.
    sums = multiply(a, b, (), options._replace(epilogue=None, out_dtype=sum_type(a.dtype)))
    return unfused_epilogue(sums, extras, options), (a, b, extras, sums)


def _pull_back(options: Options, kept: Any, d_out: jax.Array) -> tuple[Any, ...]:
    a, b, extras, sums = kept
    d_extras = extras
    if sums is not None:
        d_out, d_extras = jax.vjp(functools.partial(unfused_epilogue, options=options), sums, extras)[1](d_out)
    if not is_differentiable(a, d_out):
        return None, None, d_extras
    cotangent = Cotangent.of(d_out, a.dtype)
    for_a = (cotangent.array, True), (b, not options.transpose_b)
    for_b = (a, options.transpose_a), (cotangent.array, False)
    d_a = _gradient(a, for_a[::-1] if options.transpose_a else for_a, cotangent, options)
    return d_a, _gradient(b, for_b[::-1] if options.transpose_b else for_b, cotangent, options), d_extras


multiply.defvjp(_multiply_and_keep, _pull_back)


def _gradient(operand: jax.Array, factors: Sequence[Factor], cotangent: Cotangent, options: Options) -> jax.Array:
    """The axes along which `operand` was broadcast join the one that is summed over."""
    shared = [axis for axis, size in enumerate(operand.shape[:-2]) if size == 1]

    def joined(x: jax.Array, sums_last: bool) -> jax.Array:
        depth = x.ndim - (1 if sums_last else 2)
        moved = jnp.moveaxis(x.astype(cotangent.array.dtype), shared, range(depth - len(shared), depth))
        return jnp.expand_dims(jax.lax.collapse(moved, depth - len(shared), depth + 1), shared)

    left, right = factors
    plain = cotangent.options_for(operand, options)._replace(transpose_a=not left[1], transpose_b=right[1])
    return cotangent.unscaled(multiply(joined(*left), joined(*right), (), plain), operand)
