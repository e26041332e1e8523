"""`ragged_dot` and its gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import Arrays, static_flag
from mosaicgpu.kernels.gemm.checks import needs_promotion, result_type, usual_result_type
from mosaicgpu.kernels.gemm.cotangents import Cotangent, is_differentiable
from mosaicgpu.kernels.gemm.groups import DepthGroups, RowGroups, group_bounds
from mosaicgpu.kernels.gemm.launch import Options, depth_last_if_narrow, launch
from mosaicgpu.kernels.gemm.problem import Problem, Tiling
from mosaicgpu.kernels.gemm.results import Epilogue
from mosaicgpu.kernels.gemm.work import Work
from mosaicgpu.kernels.sharding import resharded, spec_of, whole_and_alike
from mosaicgpu.kernels.transformations import with_vmap_rule

AXES = "x is [M,K] and group_sizes is [G]; w is [G,K,N], or [G,N,K] with `transpose_w=True`."


def ragged_dot(
    x: jax.Array,
    w: jax.Array,
    group_sizes: jax.Array,
    *,
    transpose_w: bool = False,
    out_dtype: Any = None,
    precision: Any = None,
    arch: str | None = None,
) -> jax.Array:
    """As `jax.lax.ragged_dot`: the first `group_sizes[0]` rows of x[M,K] times w[0], the next times w[1], and so on.

    w is [G,K,N], or [G,N,K] with `transpose_w`. The sizes are run-time integers. A negative one counts as 0, groups
    end where x does, and rows after the last group give zeros. Types, `out_dtype`, `precision`, `arch` and derivatives
    are those of `matmul`.
    """
    arrays = Arrays("ragged_dot", {"x": x, "w": w, "group_sizes": group_sizes})
    dtype = usual_result_type(arrays, x, w)
    options = Options.on_card(
        arch,
        result_type(dtype if out_dtype is None else out_dtype, "ragged_dot"),
        transpose_b=static_flag(transpose_w, "transpose_w", "ragged_dot"),
        promotes=needs_promotion(precision, x.dtype, "ragged_dot"),
    )
    arrays.require((x.ndim, w.ndim, group_sizes.ndim) == (2, 3, 1), "the arrays have two, three and one axes", AXES)
    arrays.require(x.shape[1] == w.shape[2 if transpose_w else 1], "the inner dimensions are equal", AXES)
    arrays.require(len(w) == len(group_sizes), "each group has one matrix", AXES)
    arrays.require(jnp.issubdtype(group_sizes.dtype, jnp.integer), "the sizes are integers")
    return _ragged_dot(x, w, group_sizes, options)


@functools.partial(jax.jit, static_argnums=3, inline=True)
def _ragged_dot(x: jax.Array, w: jax.Array, group_sizes: jax.Array, options: Options) -> jax.Array:
    whole, w, group_sizes = whole_and_alike(x, w, group_sizes)
    if x.size and w.size:
        out = by_row_groups(whole, w, group_bounds(group_sizes, len(x)), options)
    else:
        out = jnp.zeros_like(whole, options.out_dtype, options.sizes(x, w)[:2])
    return resharded(out, spec_of(x)[:1], x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def by_row_groups(x: jax.Array, w: jax.Array, bounds: jax.Array, options: Options) -> jax.Array:
    x, w, options = depth_last_if_narrow(x, w, options)
    problem = options.problem(x, w, *options.sizes(x, w))
    return _launch(RowGroups, problem, options.tile(problem, row_groups=len(w)), options.arch)(x, w, bounds)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def by_depth_groups(x: jax.Array, y: jax.Array, bounds: jax.Array, options: Options) -> jax.Array:
    """x^T y over the rows of each group."""
    options, groups = options._replace(transpose_a=True, transpose_b=False), len(bounds) - 1
    problem = options.problem(x, y, x.shape[1], y.shape[1], mg.cdiv(len(x), groups), groups)
    return _launch(DepthGroups, problem, options.tile(problem, may_split=False), options.arch)(x, y, bounds)


def _launch(work: Callable[..., Work], problem: Problem, tile: Tiling, arch: str) -> Callable[..., jax.Array]:
    return with_vmap_rule(lambda a, b, bounds: launch(work(problem, tile, bounds), a, b, Epilogue(), arch))


def _pull_back_rows(options: Options, kept: Any, d_out: jax.Array) -> tuple[Any, ...]:
    x, w, bounds = kept
    if not is_differentiable(x, d_out):
        return None, None, None
    cotangent = Cotangent.of(d_out, x.dtype)
    d_out, for_x = cotangent.array, cotangent.options_for(x, options)._replace(transpose_b=not options.transpose_b)
    d_x = by_row_groups(d_out, w.astype(d_out.dtype), bounds, for_x)
    left, right = (d_out, x.astype(d_out.dtype)) if options.transpose_b else (x.astype(d_out.dtype), d_out)
    d_w = by_depth_groups(left, right, bounds, cotangent.options_for(w, options))
    return cotangent.unscaled(d_x, x), cotangent.unscaled(d_w, w), None


def _pull_back_depths(options: Options, kept: Any, d_out: jax.Array) -> tuple[Any, ...]:
    x, y, bounds = kept
    cotangent = Cotangent.of(d_out, x.dtype)
    plain = cotangent.options_for(x, options)
    d_x = by_row_groups(y, cotangent.array, bounds, plain._replace(transpose_b=True))
    return cotangent.unscaled(d_x, x), cotangent.unscaled(by_row_groups(x, cotangent.array, bounds, plain), y), None


by_row_groups.defvjp(lambda *arguments: (by_row_groups(*arguments), arguments[:3]), _pull_back_rows)
by_depth_groups.defvjp(lambda *arguments: (by_depth_groups(*arguments), arguments[:3]), _pull_back_depths)
