"""Rules for the ops that shape values."""

from __future__ import annotations

import functools
import itertools

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import arrays
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.axes import reindex
from mosaicgpu.lowering import journal, moves
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray, rearranged, repeated
from mosaicgpu.nvvm.types import register_type


@rule(arrays.iota)
def _iota(context: Context, op: Op) -> FragmentedArray:
    type, axis = op.result.array, op["axis"]
    first = context.first_element(type.layout)[axis]

    @functools.cache
    def index(offset: int) -> ir.Value:
        return context.emitter.value(first ^ offset, register_type(type.dtype))

    return FragmentedArray.build(type, lambda offset: index(offset[axis]))


@rule(arrays.broadcast)
def _broadcast(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    return repeated(array, op.result.array)


@rule(arrays.expand)
def _expand(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    return FragmentedArray.of(op.result.array, array.values)


@rule(arrays.transpose)
def _transpose(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    registers = {tuple(offset[d] for d in op["axes"]): value for offset, value in array.registers.items()}
    return FragmentedArray(op.result.array, registers)


@rule(arrays.reshape)
@journal.noted
def _reshape(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    source, result = array.type, op.result.array
    if arrays.reshapes_in_place(op):
        return rearranged(array, result, lambda offset: reindex(offset, result.shape, source.shape))
    moves.Stage(context, op, source.shape, source.dtype).store(array)
    context.sync()
    return moves.Stage(context, op, result.shape, result.dtype).load(result)


@rule(arrays.slice_)
@journal.noted
def _slice(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    if move := arrays.slice_move(op):
        return moves.within_warps(context, array, move, op.result.array, op["starts"])
    stage = moves.Stage(context, op, array.type.shape, array.type.dtype)
    stage.store(array)
    context.sync()
    return stage.load(op.result.array, op["starts"], op["steps"])


@rule(arrays.concatenate)
@journal.noted
def _concatenate(context: Context, op: Op, *parts: FragmentedArray) -> FragmentedArray:
    result, axis = op.result.array, op["axis"]
    firsts = itertools.accumulate((part.type.shape[axis] for part in parts[:-1]), initial=0)
    placed = [(part, gf2.unit(len(result.shape), axis, first)) for part, first in zip(parts, firsts, strict=True)]
    if arrays.concatenates_in_place(op):
        registers = {gf2.add(at, offset): value for part, at in placed for offset, value in part.registers.items()}
        return FragmentedArray(result, registers)
    stage = moves.Stage(context, op, result.shape, result.dtype)
    for part, at in placed:
        stage.store(part, at)
    context.sync()
    return stage.load(result)


@rule(arrays.to_layout)
@journal.noted
def _to_layout(context: Context, op: Op, array: FragmentedArray) -> FragmentedArray:
    result = op.result.array
    if move := arrays.conversion_move(array.type, result.layout):
        return moves.within_warps(context, array, move, result, (0,) * len(result.shape))
    return moves.exchange(context, op, array, result.layout)
