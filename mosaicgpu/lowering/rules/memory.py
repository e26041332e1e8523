"""Rules for buffers and views."""

from __future__ import annotations

from dataclasses import replace

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import memory
from mosaicgpu.dialect.types import RefType
from mosaicgpu.dialect.windows import surely_inside, window_of
from mosaicgpu.dtypes import I64
from mosaicgpu.lowering import bounds
from mosaicgpu.lowering.addresses import Address, in_bytes
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.scalars import FUNCTIONS
from mosaicgpu.nvvm.words import Integer


@rule(memory.smem)
def _smem(context: Context, op: Op) -> Address:
    return Address.of_buffer(context, op.result, op.result.ref)


@rule(memory.workspace)
def _workspace(context: Context, op: Op) -> Address:
    return Address.of_array(context.workspaces[op], op.result.ref)


@rule(memory.slice_)
def _slice(context: Context, op: Op, address: Address, *dynamic: FragmentedArray) -> Address:
    ref = op.operands[0]
    window, offset, corner = window_of(ref), address.offset, list(address.starts)
    forms = memory.start_forms(op["starts"], op.operands[1:])
    for axis, start in enumerate(memory.slice_starts(op["starts"], [context.index(s) for s in dynamic])):
        size, extent = op["sizes"][axis] or 1, ref.ref.shape[axis]
        if memory.bounds_slices(ref, axis) and not surely_inside(forms[axis], size, extent):
            bounds.check_slice(context, ref, axis, start, op["sizes"][axis])
        offset += _start_offset(context, ref.ref, axis, address.as_index(start, op.result.ref.memory))
        if corner:
            corner[window.axes[axis]] += start
    return replace(address, offset=offset, starts=tuple(corner))


def _start_offset(context: Context, ref: RefType, axis: int, start: Integer) -> Integer:
    """A masked window may start before a global array, and a word divides as if it had no sign."""
    if ref.space.on_chip or isinstance(start, int) or not (tiles := ref.memory.boundaries(axis)):
        return ref.memory.axis_offset(axis, start)
    e = context.emitter
    whole = e.word(FUNCTIONS["floor_divide"](e, I64, start.value, start.value.type(tiles[-1])))
    return whole * ref.memory.digits[axis][-1].stride + ref.memory.axis_offset(axis, start - whole * tiles[-1])


@rule(memory.transpose)
def _transpose(context: Context, op: Op, address: Address) -> Address:
    return address


@rule(memory.reshape)
@rule(memory.bitcast)
@rule(memory.reinterpret)
def _reinterpret(context: Context, op: Op, address: Address) -> Address:
    bounds.check_window(context, op.operands[0], address)
    old, new, offset = op.operands[0].ref.memory, op.result.ref.memory, address.offset
    if old.per_byte != new.per_byte:
        offset = address.as_index(in_bytes(offset, old), new) * new.per_byte
    return replace(address, offset=offset, starts=() if op.result.ref.space.on_chip else (0,) * len(new.shape))
