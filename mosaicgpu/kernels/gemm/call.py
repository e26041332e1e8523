"""`matmul`: checks its operands, and gives them one rank."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import Arrays, static_flag
from mosaicgpu.kernels.gemm.checks import needs_promotion, result_type, usual_result_type
from mosaicgpu.kernels.gemm.epilogues import checked, is_number
from mosaicgpu.kernels.gemm.launch import Options
from mosaicgpu.kernels.gemm.problem import sum_type
from mosaicgpu.kernels.gemm.transformations import multiply, unfused_epilogue
from mosaicgpu.kernels.sharding import resharded, spec_of, whole_and_alike

AXES = "a is [...,M,K], or [...,K,M] with `transpose_a=True`; b is [...,K,N], or [...,N,K] with `transpose_b=True`."


def matmul(
    a: jax.Array,
    b: jax.Array,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    epilogue: Callable[..., jax.Array] | None = None,
    epilogue_args: Sequence[Any] = (),
    approx: bool = False,
    out_dtype: Any = None,
    precision: Any = None,
    arch: str | None = None,
) -> jax.Array:
    """The product of a[...,M,K] and b[...,K,N], whose batches broadcast. It has reverse-mode derivatives.

    Args:
        a: Of bf16, f16, fp8 or 8-bit integers. Sums are taken in float32, or for integers in int32, and rounded once.
        b: Of the same type, or for 8 bits, of either type of the same kind.
        transpose_a: Whether a is stored [...,K,M].
        transpose_b: Whether b is stored [...,N,K], which for 8-bit types saves a copy.
        epilogue: An elementwise function, written with `jax.numpy`, of the sums and each of `epilogue_args`.
        epilogue_args: Arrays that broadcast to the result, or Python numbers, which are built into the kernel.
        approx: Whether the epilogue may use the fast forms of division and of functions such as tanh.
        out_dtype: If None, the operands' own, but bf16 for fp8 and int32 for integers. Or if the epilogue gives
            another type than that of the sums, that one.
        precision: As in `jax.numpy`: with "highest", fp8 sums move to float32 after every 128 elements of K.
        arch: "sm_90a" or "sm_100a", and if None, the GPU's.
    """
    if not isinstance(epilogue_args, tuple | list) or (epilogue_args and epilogue is None):
        raise mg.KernelError("The `epilogue_args` of `matmul` are a tuple of what its `epilogue` takes after the sums.")
    named = {f"epilogue_args[{i}]": x for i, x in enumerate(epilogue_args) if not is_number(x)}
    arrays = Arrays("matmul", {"a": a, "b": b, **named})
    dtype, given = usual_result_type(arrays, a, b), [_as_a_kernel_loads(x) for x in epilogue_args]
    options = Options.on_card(
        arch,
        dtype,
        transpose_a=static_flag(transpose_a, "transpose_a", "matmul"),
        transpose_b=static_flag(transpose_b, "transpose_b", "matmul"),
        promotes=needs_promotion(precision, a.dtype, "matmul"),
        approx=static_flag(approx, "approx", "matmul"),
    )
    extras = tuple(x for x in given if not is_number(x))
    shape = _result_shape(arrays, a, b, extras, options)
    if epilogue is not None:
        epilogue, converted = checked(epilogue, given, shape, sum_type(a.dtype))
        dtype = dtype if converted == sum_type(a.dtype) else converted
    dtype = result_type(dtype if out_dtype is None else out_dtype, "matmul")
    return _matmul(a, b, extras, options._replace(out_dtype=dtype, epilogue=epilogue))


def _as_a_kernel_loads(x: Any) -> Any:
    """An array's type is never weak there, so a weak one is fixed, at 32 bits or fewer."""
    if is_number(x):
        return x
    x = jnp.asarray(x)
    narrow = {jnp.dtype(jnp.float64): jnp.float32, jnp.dtype(jnp.int64): jnp.int32} if jax.typeof(x).weak_type else {}
    return jax.lax.convert_element_type(x, narrow.get(x.dtype, x.dtype))


def _result_shape(arrays: Arrays, a: jax.Array, b: jax.Array, extras: Sequence[Any], options: Options) -> list[int]:
    arrays.require(min(a.ndim, b.ndim) >= 2, "the operands have at least two axes", AXES)
    (m, n, k), depth = options.sizes(a, b), b.shape[-1 if options.transpose_b else -2]
    arrays.require(k == depth, f"the inner dimensions are equal, not {k} and {depth}", AXES)
    pairs = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    arrays.require(all(x == y or 1 in (x, y) for x, y in pairs), "the batches broadcast", AXES)
    shape = [*jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n]
    for x in extras:
        fits = all(size in (1, whole) for size, whole in zip(x.shape[::-1], shape[::-1], strict=False))
        arrays.require(fits and x.ndim <= len(shape), f"`epilogue_args` broadcast to the result's shape, {shape}")
    return shape


@functools.partial(jax.jit, static_argnums=3, inline=True)
def _matmul(a: jax.Array, b: jax.Array, extras: Sequence[jax.Array], options: Options) -> jax.Array:
    rank = max(a.ndim, b.ndim)
    a, b, *extras = (x[(None,) * (rank - x.ndim)] for x in (a, b, *extras))
    rows = spec_of(a.mT if options.transpose_a else a)[:-1]
    return resharded(_in_one_rank(*whole_and_alike(a, b, *extras), options=options), rows, a)


def _in_one_rank(a: jax.Array, b: jax.Array, *extras: jax.Array, options: Options) -> jax.Array:
    if a.size and b.size:
        return multiply(a, b, extras, options)
    a, b = (x.astype(sum_type(x.dtype)) for x in (a, b))
    sums = (a.mT if options.transpose_a else a) @ (b.mT if options.transpose_b else b)
    return unfused_epilogue(sums, extras, options)
