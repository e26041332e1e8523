"""Rules for constants and elementwise ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import arithmetic
from mosaicgpu.dtypes import BF16, F16, bit_width
from mosaicgpu.lowering import functions
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.conversions import convert
from mosaicgpu.lowering.fragmented import FragmentedArray, from_scalar, map_distinct
from mosaicgpu.lowering.scalars import FUNCTIONS, PAIRED
from mosaicgpu.nvvm.packing import elements, in_groups, pack, reinterpreted, unpack, vector
from mosaicgpu.nvvm.types import I32, I64, constant, register_type


def _elementwise(name: str, context: Context, op: Op, *operands: FragmentedArray) -> FragmentedArray:
    builder, (first, *others) = context.emitter.builder, operands
    function = functools.partial(FUNCTIONS[name], context.emitter, first.type.dtype)
    if name not in PAIRED or first.type.dtype not in (F16, BF16) or len(first.registers) == 1:
        return first.map(op.result.array, function, *others)

    def on_pairs(*pairs: Sequence[ir.Value]) -> list[ir.Value]:
        return elements(builder, function(*(vector(builder, pair) for pair in pairs)))

    return map_distinct(op.result.array, functools.partial(in_groups, 2, on_pairs), *operands)


for _name in FUNCTIONS:
    rule(getattr(arithmetic, _name))(functools.partial(_elementwise, _name))


@rule(arithmetic.math_)
def _math(context: Context, op: Op, first: FragmentedArray, *others: FragmentedArray) -> FragmentedArray:
    e, name = context.emitter, op["function"]
    if op["approx"]:
        return first.map(op.result.array, functools.partial(functions.approximate, e, name))
    return first.map(op.result.array, functools.partial(functions.exact, e, name, op.location), *others)


@rule(arithmetic.constant)
def _constant(context: Context, op: Op) -> FragmentedArray:
    return from_scalar(constant(op["value"], op["dtype"]), op["dtype"])


@rule(arithmetic.cast)
def _cast(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    e, target, old, new = context.emitter, op.scope.launch.target, array.type.dtype, op["dtype"]
    return map_distinct(op.result.array, lambda x: convert(e, target, x, old, new, saturate=op["saturate"]), array)


@rule(arithmetic.bitcast)
def _bitcast(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    """The pieces of a wide element are neighbours in the row-major order of a thread's registers."""
    e, result, old, values = context.emitter, op.result.array, array.type.dtype, array.values
    if bit_width(old) == bit_width(result.dtype):
        same_width = [e.builder.bitcast(value, register_type(result.dtype)) for value in values]
        return FragmentedArray.of(result, reinterpreted(e, result.dtype, same_width))
    bits = max(bit_width(old), bit_width(result.dtype))
    each, cast = bits // bit_width(old), []
    for first in range(0, len(values), each):
        words = pack(e, values[first : first + each], old)
        if bits == 64:
            as_words = ir.VectorType(I64, 1) if bit_width(result.dtype) == 64 else ir.VectorType(I32, 2)
            words = elements(e.builder, e.builder.bitcast(vector(e.builder, words), as_words))
        cast += unpack(e, words, result.dtype)
    return FragmentedArray.of(result, reinterpreted(e, result.dtype, cast))


@rule(arithmetic.multiple_of)
def _multiple_of(context: Context, op: Op, scalar: FragmentedArray) -> FragmentedArray:
    e, multiple = context.emitter, op["multiple"]
    value = context.index(scalar).resized(64)
    remainder = e.word(e.builder.srem(value.value, value.value.type(multiple)))
    context.check(e.compare(remainder, "==", 0), value, f" is not the multiple of {multiple} that it is said to be.")
    return scalar
