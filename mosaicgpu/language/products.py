"""Matrix products of values, by `mma.sync`."""

from __future__ import annotations

from typing import Any

from mosaicgpu.dialect.ops import mma as ops
from mosaicgpu.dtypes import F32
from mosaicgpu.language.creation import zeros
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.tracing import emit, scope
from mosaicgpu.language.values import Value, as_value, traced_of
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.fragments import operand_layouts, result_layout


def mma(a: Value | Ref, b: Value | Ref, acc: Any = None) -> Value:
    """Gives `a @ b + acc`, for `a` [M,K] and `b` [K,N], both bf16 or both f16. Left out, `acc` is zero in float32.

    An operand that is a ref is loaded in the layout that it needs. The warps share out the result as the layout of
    `acc` says, or else as those of `a` and `b` do, or else by rows first.
    """
    a, b = (operand if isinstance(operand, Ref) else as_value(operand) for operand in (a, b))
    total = zeros((*a.shape[:1], *b.shape[1:]), F32) if acc is None else as_value(acc)
    ops.check_shapes(*((matrix.dtype, matrix.shape) for matrix in (a, b, total)))
    rows, columns = total.shape
    layout = stated_layout(total) or result_layout(rows, columns, scope().warps, stated_layout(a), stated_layout(b))
    operands = (
        traced_of(operand.load(needed) if isinstance(operand, Ref) else operand).adapted(needed.fit(operand.shape))
        for operand, needed in zip((a, b, total), (*operand_layouts(layout), layout), strict=True)
    )
    return Value(emit(ops.mma, *operands).result)


def stated_layout(operand: Value | Ref) -> Layout | None:
    """That of a value which cannot be made again in another."""
    return operand.layout if isinstance(operand, Value) and traced_of(operand).recipe is None else None
