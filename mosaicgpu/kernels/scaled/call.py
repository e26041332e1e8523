"""`scaled_dot`: checks its operands, and chooses between multiplying them as they are and widening them first."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import Arrays, dtype_among, shown, static_flag
from mosaicgpu.kernels.gemm.launch import Options, product
from mosaicgpu.kernels.scaled.formats import BF16, F16, F32, Scaled, check_scale_shape, checked, has_scaled_mma
from mosaicgpu.kernels.scaled.matmul import scaled_matmul
from mosaicgpu.kernels.scaled.tiling import choose_tiling
from mosaicgpu.kernels.scaled.widening import widen
from mosaicgpu.kernels.sharding import resharded, spec_of, whole_and_alike

RESULT_TYPES = (F32, BF16, F16)
WIDENING_PAYS = 128, 2**30  # From this M and N, and this M N K.


def scaled_dot(
    a: jax.Array,
    a_scale: jax.Array | None,
    b: jax.Array,
    b_scale: jax.Array | None,
    acc: jax.Array | None = None,
    out_dtype: Any = jnp.float32,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    arch: str | None = None,
) -> jax.Array:
    """Gives `a @ b + acc`, where each block of an operand along K counts times its scale. Any sizes work.

    Args:
        a: [M,K] of bf16, f16, e4m3, e5m2 or e2m1.
        a_scale: [M,K/32], rounded up. In e8m0 or uint8, s means 2^(s-127), and 255 is NaN; in int8 it means 2^s. Beside
            e2m1 it may be [M,K/16] of e4m3. None means 1.
        b: [K,N], of any of those types.
        b_scale: The same for b, as [N,K/32] or [N,K/16].
        acc: [M,N] of float32, bfloat16 or float16.
        out_dtype: One of those three. Sums are taken in float32, and rounded once.
        transpose_a: Whether a is stored [K,M]. Its scales are not.
        transpose_b: Whether b is stored [N,K], which is the faster way.
        arch: "sm_90a" or "sm_100a", and if None, the GPU's.
    """
    optional = {"a_scale": a_scale, "b_scale": b_scale, "acc": acc}
    Arrays("scaled_dot", {"a": a, "b": b, **{name: x for name, x in optional.items() if x is not None}})
    transpose_a = static_flag(transpose_a, "transpose_a", "scaled_dot")
    transpose_b = static_flag(transpose_b, "transpose_b", "scaled_dot")
    dtype = dtype_among(out_dtype, RESULT_TYPES)
    if dtype is None:
        raise mg.KernelError(f"`out_dtype` must be float32, bfloat16 or float16, but it is {out_dtype!r}.")
    return _scaled_dot(a, a_scale, b, b_scale, acc, dtype, transpose_a, transpose_b, arch)


@functools.partial(jax.jit, static_argnums=(5, 6, 7, 8), inline=True)
def _scaled_dot(
    a: jax.Array,
    a_scale: jax.Array | None,
    b: jax.Array,
    b_scale: jax.Array | None,
    acc: jax.Array | None,
    dtype: Any,
    transpose_a: bool,
    transpose_b: bool,
    arch: str | None,
) -> jax.Array:
    arrays, tree = jax.tree.flatten((a, a_scale, b, b_scale, acc))
    given, (a, a_scale, b, b_scale, acc) = a, jax.tree.unflatten(tree, whole_and_alike(*arrays))
    left, right = checked("a", a, a_scale, not transpose_a), checked("b", b, b_scale, transpose_b)
    if left.k != right.k:
        raise mg.KernelError(
            f"The inner dimensions of `a` and `b` must be equal, but they are {left.k} and {right.k}: "
            f"a is {shown(a)} and b is {shown(b)}.",
            hint="a is [M,K], or [K,M] with `transpose_a=True`; b is [K,N], or [N,K] with `transpose_b=True`.",
        )
    check_scale_shape("a", "M", left)
    check_scale_shape("b", "N", right)
    shape = left.rows, right.rows
    if acc is not None and (acc.shape != shape or acc.dtype not in RESULT_TYPES):
        raise mg.KernelError(f"`acc` must be {list(shape)} of float32, bfloat16 or float16, but it is {shown(acc)}.")
    out = jax.ShapeDtypeStruct(shape, dtype if acc is None else F32)
    multiply = widening_first if gains_by_widening(left, right, arch) else as_stored
    total = multiply(left.aligned(), right.aligned(), out, arch) if a.size and b.size else jnp.zeros(shape, out.dtype)
    return resharded(total if acc is None else (total + acc).astype(dtype), [spec_of(given)[transpose_a]], given)


def gains_by_widening(a: Scaled, b: Scaled, arch: str | None) -> bool:
    """A plain matmul is several times as fast, which pays for two more launches and a pass over a large product."""
    is_large = min(a.rows, b.rows) >= WIDENING_PAYS[0] and a.rows * b.rows * a.k >= WIDENING_PAYS[1]
    return not has_scaled_mma(a, b, arch) and is_large and _common_type(a, b) is not None


def _common_type(a: Scaled, b: Scaled) -> Any:
    """The 16-bit type that holds both with their scales. f16 lacks the range for those, and bf16 the bits for f16."""
    types = {a.data.dtype, b.data.dtype}
    if F16 not in types:
        return BF16
    return None if BF16 in types or a.has_powers or b.has_powers else F16


def widening_first(a: Scaled, b: Scaled, out: jax.ShapeDtypeStruct, arch: str | None) -> jax.Array:
    """A last kernel starts again from the operands if some element lost range, and otherwise ends at once."""
    dtype = _common_type(a, b)
    narrow = [x for x in (a, b) if x.scale is not None or x.data.dtype != dtype]
    widened = widen(narrow, dtype, arch) if narrow else None
    arrays = iter(widened.arrays if widened else ())
    left, right = (next(arrays) if any(x is each for each in narrow) else x.data for x in (a, b))
    options = Options.on_card(arch, out.dtype, transpose_a=not a.k_major, transpose_b=b.k_major)
    total = product(left, right, (), options, out.shape)
    if widened is None or not (a.has_powers or b.has_powers):
        return total
    return scaled_matmul(a, b, out, False, choose_tiling(a, b, arch), arch, redo=(total, widened.flags))


def as_stored(a: Scaled, b: Scaled, out: jax.ShapeDtypeStruct, arch: str | None) -> jax.Array:
    """Every warp widens all of the right operand, so that is the one with fewer rows."""
    swapped = b.rows > a.rows
    left, right = (b, a) if swapped else (a, b)
    return scaled_matmul(left, right, out, swapped, choose_tiling(left, right, arch), arch)
