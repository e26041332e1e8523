"""Rules for printing and assertions, through the functions that the CUDA driver gives every kernel."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import debug
from mosaicgpu.dtypes import F32, I64, is_float
from mosaicgpu.layouts.register import SCALAR
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.conversions import convert
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import types


@rule(debug.print_)
def _print(context: Context, op: Op, *arrays: FragmentedArray) -> None:
    e = context.emitter
    shape, layout = (arrays[0].type.shape, arrays[0].type.layout) if arrays else ((), SCALAR)
    index = f"[{', '.join(['%lld'] * len(shape))}] " if shape else ""
    format = index + debug.c_format(op["format"], [array.type.dtype for array in arrays]) + "\n"
    buffer = e.variable(ir.ArrayType(types.I64, max(1, len(shape) + len(arrays))))
    buffer.type = types.GENERIC_POINTER
    with e.when(context.is_owner(layout)):
        first = context.first_element(layout)
        for offset, *values in zip(layout.offsets(shape), *(_widened(context, op, a) for a in arrays), strict=True):
            element = [e.value(a ^ b, types.I64) for a, b in zip(first, offset, strict=True)]
            for position, argument in enumerate([*element, *values]):
                e.builder.store(argument, e.offset(buffer, 8 * position), align=8)
            e.call("vprintf", types.I32, e.string(format), buffer)


def _widened(context: Context, op: Op, array: FragmentedArray) -> Sequence[ir.Value]:
    e, dtype = context.emitter, array.type.dtype
    values = convert(e, op.scope.launch.target, array.values, dtype, F32 if is_float(dtype) else I64)
    return [e.builder.fpext(value, ir.DoubleType()) for value in values] if is_float(dtype) else values


@rule(debug.assert_)
def _assert(context: Context, op: Op, condition: FragmentedArray) -> None:
    e, layout, first = context.emitter, condition.type.layout, context.first_element(condition.type.layout)
    holds, element = context.first_failure(
        (register, [a ^ b for a, b in zip(first, offset, strict=True)])
        for offset, register in sorted(condition.registers.items(), key=lambda item: item[0])
    )
    index = [part for coordinate in element for part in (", ", coordinate)][1:]
    context.check(holds, "Assertion failed", *([" at [", *index, "]"] if index else []), f": {op['message']}")
    with e.when(e.builder.not_(holds)), e.when(context.is_owner(layout)):
        file, line = (op.location.file, op.location.line) if op.location else ("", 0)
        where = e.string(file), types.I32(line), e.string(context.kernel.name)
        e.call("__assertfail", types.VOID, e.string(op["message"]), *where, types.I64(1))
