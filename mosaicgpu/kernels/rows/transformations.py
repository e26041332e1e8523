"""The rules for `grad` and `vmap`."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.rows.engine import run_rows
from mosaicgpu.kernels.rows.ops import RmsNorm, RmsNormGradient, RowOp, Softmax, SoftmaxGradient
from mosaicgpu.kernels.rows.plans import Problem, choose_plan

Arrays = tuple[jax.Array, ...]


class Card(NamedTuple):
    arch: str | None
    multiprocessors: int


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def softmax_rows(x: jax.Array, card: Card) -> jax.Array:
    return _apply(Softmax(), card, x)[0]


def _softmax_and_keep(x: jax.Array, card: Card) -> tuple[jax.Array, jax.Array]:
    (y,) = _apply(Softmax(), card, x)
    return y, y


def _pull_back_softmax(card: Card, y: jax.Array, dy: jax.Array) -> Arrays:
    return _apply(SoftmaxGradient(), card, y, dy)


softmax_rows.defvjp(_softmax_and_keep, _pull_back_softmax)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def norm_rows(x: jax.Array, weight: jax.Array, wide: jax.Array, eps: float, card: Card) -> jax.Array:
    """`wide` is the weight in float32. It only takes the gradient, so that sums over items and shards are wide too."""
    return _norm_and_keep(x, weight, wide, eps, card)[0]


def _norm_and_keep(x: jax.Array, weight: jax.Array, _: jax.Array, eps: float, card: Card) -> tuple[jax.Array, Arrays]:
    return _apply(RmsNorm(x.shape[-1], eps), card, x, weight)[0], (x, weight)


def _pull_back_norm(eps: float, card: Card, kept: Arrays, dy: jax.Array) -> tuple[jax.Array, None, jax.Array]:
    x, weight = kept
    dx, d_weight = _apply(RmsNormGradient(x.shape[-1], eps), card, x, dy, weight)
    return dx, None, d_weight


norm_rows.defvjp(_norm_and_keep, _pull_back_norm)


def _apply(op: RowOp, card: Card, *arrays: jax.Array) -> Arrays:
    """Under `vmap` the items become more rows, unless each has its own weight or its own column sums."""
    joining = jax.custom_batching.custom_vmap(functools.partial(_launch, op, card))

    @joining.def_vmap
    def _(items: Any, is_mapped: list[bool], *arrays: jax.Array) -> tuple[Arrays, tuple[bool, ...]]:
        is_counted = not jax.export.is_symbolic_dim(items) and items > 0
        if is_counted and not op.sums_columns and not any(is_mapped[op.operands :]):
            pairs = zip(arrays[: op.operands], is_mapped, strict=False)
            results = joining(*(x if m else jax.lax.broadcast(x, (items,)) for x, m in pairs), *arrays[op.operands :])
        else:
            share = card._replace(multiprocessors=mg.cdiv(card.multiprocessors, items)) if is_counted else card
            axes = tuple(0 if mapped else None for mapped in is_mapped)
            results = jax.vmap(functools.partial(_launch, op, share), axes)(*arrays)
        return results, (True,) * len(results)

    last_derivative = jax.custom_jvp(joining)
    last_derivative.defjvp(_refuse_derivative)
    return last_derivative(*arrays)


def _launch(op: RowOp, card: Card, *arrays: jax.Array) -> Arrays:
    x, length = arrays[0], arrays[0].shape[-1]
    problem = Problem(x.size // length, length, x.dtype.itemsize, op.operands, op.sums_columns, card.multiprocessors)
    operands = (jnp.reshape(each, (-1, length)) for each in arrays[: op.operands])
    out, *sums = run_rows(op, choose_plan(problem), *operands, *arrays[op.operands :], arch=card.arch)
    return out.reshape(x.shape), *sums


def _refuse_derivative(*_: Any) -> NoReturn:
    raise mg.KernelError(
        "`softmax` and `rms_norm` have no second derivative.", hint="use `jax.nn.softmax` or `jax.numpy` for one."
    )
