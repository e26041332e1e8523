"""Rules for loads, stores and atomics."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence

from llvmlite import ir

from mosaicgpu.dialect.ir import Op, Value
from mosaicgpu.dialect.ops import access
from mosaicgpu.dialect.ops.access import Operands
from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.lowering import atomics, bounds, journal, moves, transfer
from mosaicgpu.lowering.addresses import Address, Site
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray, repeated
from mosaicgpu.nvvm.packing import reinterpreted
from mosaicgpu.nvvm.words import Integer


@rule(access.load)
@journal.noted
def _load(context: Context, op: Op, address: Address, *rest: FragmentedArray) -> FragmentedArray:
    site, operands = checked_site(context, op, address, rest, op.result.array, op.operands[1:])
    loaded = transfer.load(context, site, op.result.array, operands.mask, *operands.data)
    if window_of(op.operands[0]).buffer.views is None:
        return loaded
    return FragmentedArray.of(loaded.type, reinterpreted(context.emitter, loaded.type.dtype, loaded.values))


@rule(access.store)
@journal.noted
def _store(context: Context, op: Op, address: Address, *rest: FragmentedArray) -> None:
    site, operands = checked_site(context, op, address, rest, rest[-1].type, op.operands[1:])
    transfer.store(context, site, rest[-1], operands.mask)


@rule(access.atomic)
@journal.noted
def _atomic(context: Context, op: Op, address: Address, *rest: FragmentedArray) -> FragmentedArray | None:
    site, operands = checked_site(context, op, address, rest, rest[-1].type, op.operands[1:])
    ordering = atomics.Ordering(op["order"], op["among"])
    old = atomics.update(context, site, op["update"], operands.data, operands.mask, op["fetch"], ordering)
    if old is not None and access.shares_result(op):
        return moves.exchange(context, op, old, old.type.layout)
    if access.holds_group(op):
        context.sync()
    return old


def checked_site(
    context: Context,
    op: Op,
    address: Address,
    rest: Sequence[FragmentedArray],
    moved: ArrayType,
    index_arrays: Sequence[Value],
) -> tuple[Site, Operands[FragmentedArray]]:
    journal.turn_to(op)
    ref, indexed = op.operands[0], op["indexed"]
    operands = access.split(rest, indexed, op["masked"])
    indices = {axis: _indices(context, array, moved) for axis, array in zip(indexed, operands.indices, strict=True)}
    for axis, each in indices.items():
        bounds.check_elements(context, ref, axis, each, operands.mask)
    if operands.mask is None:
        bounds.check_window(context, ref, address)
    else:
        _check_unmasked_elements(context, op, address, indices, operands.mask)

    @functools.cache
    def displacement(*element: Integer) -> Integer:
        memory = ref.ref.memory
        return sum(memory.axis_offset(d, address.as_index(i, memory)) for d, i in zip(indexed, element, strict=True))

    offsets = moved.layout.offsets(moved.shape) if indexed else ()
    displacements = {offset: displacement(*(each[offset] for each in indices.values())) for offset in offsets}
    memory = access.accessed_memory(ref, index_arrays, indexed)
    return Site(address, memory, displacements or None, op.attributes.get("cache"), not ref.ref.writable), operands


def _indices(context: Context, array: FragmentedArray, moved: ArrayType) -> Mapping[Coord, Integer]:
    @functools.cache
    def index(register: ir.Value) -> Integer:
        return context.as_index(register, array.type.dtype)

    return {offset: index(register) for offset, register in repeated(array, moved).registers.items()}


def _check_unmasked_elements(
    context: Context, op: Op, address: Address, indices: Mapping[int, Mapping[Coord, Integer]], mask: FragmentedArray
) -> None:
    ref = op.operands[0]
    window, first = window_of(ref), context.first_element(mask.type.layout)
    xor, add = functools.cache(operator.xor), functools.cache(operator.add)
    for root_axis in bounds.unproven_axes(ref, address):
        along: Mapping[Coord, Integer] = dict.fromkeys(mask.registers, 0)
        if root_axis in window.axes and (axis := window.axes.index(root_axis)) in indices:
            along = indices[axis]
        elif root_axis in window.axes:
            if indices and axis > max(indices):  # Past the axes of index arrays, count from the end.
                axis -= len(window.axes)
            along = {offset: xor(first[axis], offset[axis]) for offset in mask.registers}
        in_root = {offset: add(address.starts[root_axis], index) for offset, index in along.items()}
        bounds.check_elements(context, window.root, root_axis, in_root, mask)
