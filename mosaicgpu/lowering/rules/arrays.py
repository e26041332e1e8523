"""Rules for the ops that shape values."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import arrays
from mosaicgpu.dialect.passes.allocation import scratch_key
from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.dtypes import BOOL
from mosaicgpu.layouts import Buffer, gf2
from mosaicgpu.layouts.exchange import plan_reduction, reduced_shape
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.register import insert_axes
from mosaicgpu.layouts.transforms import memory_layout
from mosaicgpu.lowering import transfer
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.scalars import FUNCTIONS
from mosaicgpu.nvvm import threads
from mosaicgpu.nvvm.types import register_type


@rule(arrays.iota)
def _iota(context: Context, op: Op) -> FragmentedArray:
    type, axis = op.result.array, op["axis"]
    first = context.thread_coordinates(len(type.shape), type.layout.lanes + type.layout.warps)[axis]

    @functools.cache
    def index(offset: int) -> ir.Value:
        return context.emitter.value(first ^ offset, register_type(type.dtype))

    return FragmentedArray.build(type, lambda offset: index(offset[axis]))


@rule(arrays.broadcast)
def _broadcast(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    return array.broadcast(op.result.array)


@rule(arrays.expand)
def _expand(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    return array.rearranged(
        op.result.array, lambda offset: tuple(c for d, c in enumerate(offset) if d not in op["axes"])
    )


@rule(arrays.extract)
def _extract(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    return array.rearranged(op.result.array, lambda offset: tuple(map(operator.add, offset, op["starts"])))


@rule(arrays.to_layout)
def _to_layout(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    buffer = arrays.scratch_buffer(op)
    assert buffer is not None
    return _exchange(context, op, buffer, array, op.result.array)


@rule(arrays.reduce)
def _reduce(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    """Combines within each thread, then across lanes, then across warps. All holders of a result get equal bits."""
    e, axes = context.emitter, op["axes"]
    shape, dtype, layout = array.type.shape, array.type.dtype, array.type.layout
    combine = functools.partial(FUNCTIONS[op["combiner"]], e, dtype)
    plan = plan_reduction(layout, axes)
    kept = ArrayType(reduced_shape(shape, axes), dtype, layout.reduce(axes, keepdims=True))
    array = array.fold(kept, lambda offset: tuple(map(operator.mod, offset, kept.shape)), combine)
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    for lanes, partner in plan.butterflies:
        theirs: dict[Coord, ir.Value] = {
            gf2.xor(offset, partner): threads.butterfly(e, value, bits, lanes)
            for offset, value in array.registers.items()
        }
        array = array.map(kept, combine, FragmentedArray(kept, theirs))
    if buffer := arrays.scratch_buffer(op):
        scattered = ArrayType(buffer.shape, dtype, plan.scattered)
        parts = array.rearranged(scattered, lambda offset: offset[1:])
        parts = _exchange(context, op, buffer, parts, replace(scattered, layout=plan.gathered))
        array = parts.fold(kept, lambda offset: offset[1:], combine)
    return array.rearranged(op.result.array, lambda offset: insert_axes(offset, axes, 0))


def _exchange(context: Context, op: Op, buffer: Buffer, array: FragmentedArray, result: ArrayType) -> FragmentedArray:
    scratch = transfer.Address(context.emitter.shared, context.shared_offset(scratch_key(op)))
    transfer.store(context, scratch, memory_layout(buffer), array)
    context.sync()
    return transfer.load(context, scratch, memory_layout(buffer), result)
