"""`mg.scaled_dot`."""

from __future__ import annotations

from typing import Any

from mosaicgpu.dtypes import BF16, F16, F32, describe, element_type
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.language.control import cond
from mosaicgpu.language.creation import zeros
from mosaicgpu.language.products import stated_layout
from mosaicgpu.language.tracing import scope
from mosaicgpu.language.values import Value
from mosaicgpu.layouts.fragments import operand_layouts, result_layout
from mosaicgpu.scaled.native import has_native_product, lacks_scales, native_product
from mosaicgpu.scaled.operands import Matrix, checked_operands, shown
from mosaicgpu.scaled.widened import widened_product

RESULT_TYPES = (F32, BF16, F16)


def scaled_dot(
    a: Matrix,
    a_scale: Matrix | None,
    b: Matrix,
    b_scale: Matrix | None,
    acc: Value | None = None,
    out_dtype: Any = F32,
) -> Value:
    """Gives `a @ b + acc`, where each block of an operand along K counts times its scale. Sums are taken in float32.

    Args:
        a: [M,K] of bf16, f16, e4m3, e5m2 or e2m1: a ref, or a value in any layout. So are the next three.
        a_scale: [M,K/32]. In e8m0 or uint8, s means 2^(s-127), and 255 is NaN; in int8 it means 2^s. Beside e2m1 it may
            be [M,K/16] of e4m3. None means 1.
        b: [K,N], of any of those types. M is a multiple of 16, N of 8 and K of 32.
        b_scale: The same for b, as [N,K/32] or [N,K/16].
        acc: [M,N], in a layout that `mg.mma` takes for its `c`. The result has that layout.
        out_dtype: float32, bfloat16 or float16.
    """
    left, right = checked_operands(a, a_scale, b, b_scale)
    shape = a.shape[0], b.shape[1]
    if (dtype := element_type(out_dtype, ", which `out_dtype` names")) not in RESULT_TYPES:
        raise KernelError(f"`out_dtype` must be float32, bfloat16 or float16, but it is {dtype.name}.")
    if acc is not None and (not isinstance(acc, Value) or acc.shape != shape or acc.dtype not in RESULT_TYPES):
        given = shown(acc) if isinstance(acc, Value) else f"a {type(acc).__name__}"
        raise KernelError(f"`acc` must be a value of {describe(F32, shape)}, or of bf16 or f16, but it is {given}.")
    start = zeros(shape) if acc is None else acc.astype(F32)
    layout = stated_layout(start) or result_layout(*shape, scope().warps, None, None)
    try:
        operand_layouts(layout)  # Both architectures take the same layouts.
    except LayoutError:
        raise LayoutError(
            f"`acc` must give each warp whole tiles of 16x8, as `mg.Layout.mma(warps)` does, but it has {layout}.",
            hint="make or load it with that `layout=`. A loop's carry must state it too.",
        ) from None
    total = start.to_layout(layout)

    def widened() -> Value:
        return widened_product(left, right, total)

    def native() -> Value:
        return total + native_product(left, right, total.layout)

    if not has_native_product(left, right):
        return widened().astype(dtype)
    lacking = lacks_scales(left, right)
    return (native() if lacking is None else cond(lacking, widened, native)).astype(dtype)
