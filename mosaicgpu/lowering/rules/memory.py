"""Rules for buffers, views and plain accesses."""

from __future__ import annotations

from dataclasses import replace

from mosaicgpu.dialect.ir import Op, Value
from mosaicgpu.dialect.ops import memory
from mosaicgpu.dialect.windows import surely_inside, window_of
from mosaicgpu.lowering import transfer
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.transfer import Address
from mosaicgpu.nvvm.words import Integer


@rule(memory.smem)
def _smem(context: Context, op: Op) -> Address:
    return Address(context.emitter.shared, context.shared_offset(op.result))


@rule(memory.slice_)
def _slice(context: Context, op: Op, address: Address, *dynamic: FragmentedArray) -> Address:
    ref = op.operands[0]
    window, offset, corner = window_of(ref), address.offset, list(address.starts)
    forms = memory.start_forms(op["starts"], op.operands[1:])
    for axis, start in enumerate(memory.slice_starts(op["starts"], [context.index(s) for s in dynamic])):
        size, extent = op["sizes"][axis] or 1, ref.ref.shape[axis]
        if memory.bounds_slices(ref, axis) and not surely_inside(forms[axis], size, extent):
            _check_inside(context, ref, axis, start, size)
        offset += ref.ref.memory.axis_offset(axis, address.as_index(start))
        if corner:
            corner[window.axes[axis]] += start
    return replace(address, offset=offset, starts=tuple(corner))


@rule(memory.transpose)
def _transpose(context: Context, op: Op, address: Address) -> Address:
    return address


@rule(memory.load)
def _load(context: Context, op: Op, address: Address) -> FragmentedArray:
    _check_access(context, op.operands[0], address)
    return transfer.load(context, address, op.operands[0].ref.memory, op.result.array)


@rule(memory.store)
def _store(context: Context, op: Op, address: Address, array: FragmentedArray) -> None:
    _check_access(context, op.operands[0], address)
    transfer.store(context, address, op.operands[0].ref.memory, array)


def _check_access(context: Context, ref: Value, address: Address) -> None:
    window = window_of(ref)
    for axis, start in enumerate(address.starts):
        if not surely_inside(window.start(axis), window.sizes[axis], window.root.ref.shape[axis]):
            _check_inside(context, window.root, axis, start, window.sizes[axis])


def _check_inside(context: Context, ref: Value, axis: int, start: Integer, size: int) -> None:
    e = context.emitter
    inside = e.builder.and_(e.compare(start, ">=", 0), e.compare(start, "<=", ref.ref.shape[axis] - size))
    where = f" is outside axis {axis} of {window_of(ref).name}, {ref.type}."
    context.check(inside, "The slice ", start, ":", start + size, where)
