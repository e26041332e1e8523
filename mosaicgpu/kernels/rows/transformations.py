"""The rules for `grad` and `vmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.rows.engine import run_rows
from mosaicgpu.kernels.rows.ops import RmsNorm, RmsNormGradient, RowOp, Softmax, SoftmaxGradient
from mosaicgpu.kernels.rows.plans import Problem, choose_plan
from mosaicgpu.kernels.transformations import item_by_item, with_vmap_rule, without_derivative

Results = tuple[jax.Array, ...]


class Card(NamedTuple):
    arch: str
    multiprocessors: int


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def softmax_rows(x: jax.Array, card: Card) -> jax.Array:
    return _apply(Softmax(), card, x)[0]


def _softmax_and_keep(x: jax.Array, card: Card) -> tuple[jax.Array, jax.Array]:
    (y,) = _apply(Softmax(), card, x)
    return y, y


def _pull_back_softmax(card: Card, y: jax.Array, dy: jax.Array) -> Results:
    return _apply(SoftmaxGradient(), card, y, dy)


softmax_rows.defvjp(_softmax_and_keep, _pull_back_softmax)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def norm_rows(x: jax.Array, weight: jax.Array, wide: jax.Array, eps: float, card: Card) -> jax.Array:
    """`wide` is the weight in float32. It only takes the gradient, so that sums over items and shards are wide too."""
    return _norm_and_keep(x, weight, wide, eps, card)[0]


def _norm_and_keep(x: jax.Array, weight: jax.Array, _: jax.Array, eps: float, card: Card) -> tuple[jax.Array, Results]:
    return _apply(RmsNorm(x.shape[-1], eps), card, x, weight)[0], (x, weight)


def _pull_back_norm(eps: float, card: Card, kept: Results, dy: jax.Array) -> tuple[jax.Array, None, jax.Array]:
    x, weight = kept
    dx, d_weight = _apply(RmsNormGradient(x.shape[-1], eps), card, x, dy, weight)
    return dx, None, d_weight


norm_rows.defvjp(_norm_and_keep, _pull_back_norm)


def _apply(op: RowOp, card: Card, *arrays: jax.Array) -> Results:
    """Under `vmap` the items become more rows, unless each has its own weight or its own column sums."""

    def as_rows(itself: Callable[..., Results], items: int, is_mapped: list[bool], *arrays: jax.Array) -> Results:
        if op.sums_columns or any(is_mapped[op.operands :]):
            share = card._replace(multiprocessors=mg.cdiv(card.multiprocessors, items))
            return item_by_item(functools.partial(_launch, op, share), is_mapped, *arrays)
        pairs = zip(arrays[: op.operands], is_mapped, strict=False)
        return itself(*(x if m else jax.lax.broadcast(x, (items,)) for x, m in pairs), *arrays[op.operands :])

    refusal = "`softmax` and `rms_norm` have no second derivative.", "use `jax.nn.softmax` or `jax.numpy` for one."
    return without_derivative(with_vmap_rule(functools.partial(_launch, op, card), as_rows), *refusal)(*arrays)


def _launch(op: RowOp, card: Card, *arrays: jax.Array) -> Results:
    x, length = arrays[0], arrays[0].shape[-1]
    problem = Problem(x.size // length, length, x.dtype.itemsize, op.operands, op.sums_columns, card.multiprocessors)
    operands = (jnp.reshape(each, (-1, length)) for each in arrays[: op.operands])
    out, *sums = run_rows(op, choose_plan(problem), *operands, *arrays[op.operands :], arch=card.arch)
    return out.reshape(x.shape), *sums
