"""Rules for constants and elementwise ops."""

from __future__ import annotations

import functools

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import arithmetic
from mosaicgpu.dtypes import BF16, F16, F32
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.scalars import FUNCTIONS, Function, convert
from mosaicgpu.nvvm.packing import elements, vector
from mosaicgpu.nvvm.types import constant, register_type


def _elementwise(function: Function, context: Context, op: Op, *operands: FragmentedArray) -> FragmentedArray:
    first, *others = operands
    return first.map(op.result.array, functools.partial(function, context.emitter, first.type.dtype), *others)


for _name, _function in FUNCTIONS.items():
    rule(getattr(arithmetic, _name))(functools.partial(_elementwise, _function))


@rule(arithmetic.constant)
def _constant(context: Context, op: Op) -> FragmentedArray:
    return FragmentedArray.from_scalar(constant(op["value"], op["dtype"]), op["dtype"])


@rule(arithmetic.cast)
def _cast(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    e, source, target, values = context.emitter, array.type.dtype, op["dtype"], array.values
    if source == F32 and target in (F16, BF16) and len(values) % 2 == 0:
        # One instruction rounds and packs two neighbours, as a store or an MMA will want them.
        pair = ir.VectorType(register_type(target), 2)
        pairs = (e.builder.fptrunc(vector(e.builder, values[i : i + 2]), pair) for i in range(0, len(values), 2))
        return FragmentedArray.of(op.result.array, [half for both in pairs for half in elements(e.builder, both)])
    return array.map(op.result.array, lambda value: convert(e, value, source, target))


@rule(arithmetic.multiple_of)
def _multiple_of(context: Context, op: Op, scalar: FragmentedArray) -> FragmentedArray:
    e, multiple = context.emitter, op["multiple"]
    value = context.index(scalar).resized(64)
    remainder = e.word(e.builder.srem(value.value, value.value.type(multiple)))
    context.check(e.compare(remainder, "==", 0), value, f" is not the multiple of {multiple} that it is said to be.")
    return scalar
