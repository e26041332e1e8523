"""The rule for descriptors."""

from __future__ import annotations

import functools

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import descriptors, roles
from mosaicgpu.dialect.ops.memory import slice_starts
from mosaicgpu.layouts.boxes import plan_boxes
from mosaicgpu.layouts.transforms import memory_layout
from mosaicgpu.lowering.addresses import Address
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.tensor_maps import DescribedAddress, Map, Strided, make_map
from mosaicgpu.nvvm import tensor_maps
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I64
from mosaicgpu.nvvm.words import Integer


@rule(descriptors.descriptor)
def _descriptor(context: Context, op: Op, base: Address, *dynamic: FragmentedArray) -> DescribedAddress:
    e, tensor, rank = context.emitter, descriptors.tensor_of(op.result), len(op["shape"])
    numbers = list(slice_starts((*op["shape"], *op["strides"]), [context.index(x).resized(64) for x in dynamic]))
    strides = [stride * tensor.dtype.itemsize for stride in numbers[rank:]]
    strided, made = Strided(e.offset(base.base, base.offset), numbers[:rank], strides), None
    if not tensor.is_static:
        empty = functools.reduce(e.builder.or_, (e.compare(extent, "<", 1) for extent in strided.shape))
        _check_inside(context, op, strided, base, empty)
        strided, block = _with_an_element(e, strided, base, empty), memory_layout(op["block"])
        made = Map(make_map(context, op, tensor, strided, plan_boxes(block).box, block.swizzling), empty)
        if op.scope.role is None and not op.scope.depth and roles.role_plans(context.kernel):
            context.sync()  # Any thread may issue a role's copies.
            tensor_maps.acquire(e, made.pointer)
    return DescribedAddress(base.base, 0, starts=(0,) * rank, strided=strided, made=made)


def _with_an_element(e: Emitter, strided: Strided, base: Address, empty: ir.Value) -> Strided:
    """A map has no axis of length 0, so an empty tensor's shows the array's first element, which no box reaches."""
    shape = [e.word(e.builder.select(empty, I64(1), e.value(extent, I64))) for extent in strided.shape]
    return Strided(e.builder.select(empty, base.base, strided.origin), shape, strided.strides)


def _check_inside(context: Context, op: Op, strided: Strided, base: Address, empty: ir.Value) -> None:
    e, first = context.emitter, base.offset
    end: Integer = e.word(e.value(first, I64)) + op.result.ref.dtype.itemsize
    legal = e.compare(first, ">=", 0)
    for extent, stride in zip(strided.shape, strided.strides, strict=True):
        end += (extent - 1) * stride
        for number, most in ((extent, descriptors.MAX_EXTENT), (stride, descriptors.MAX_STRIDE)):
            legal = e.builder.and_(legal, e.compare(number, "<=", most, signed=False))
    holds = e.builder.or_(empty, e.builder.and_(legal, e.compare(end, "<=", base.array_bytes)))
    array = descriptors.tensor_of(op.result).buffer
    where = f" of `{array.name}`, which has {base.array_bytes}, or it has a size or stride that TMA cannot take."
    context.check(holds, f"The descriptor `{op['name']}` spans bytes ", first, " to ", end, where)
