"""Tensor maps: those that the launch encodes, and those that a kernel makes from run-time values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops.descriptors import MAP_BYTES, MAX_EXTENT, Tensor
from mosaicgpu.dialect.passes.allocation import map_key
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import Swizzling
from mosaicgpu.lowering.addresses import Address
from mosaicgpu.lowering.context import Context
from mosaicgpu.lowering.scalars import overloaded
from mosaicgpu.nvvm import tensor_maps, threads, tma
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import GENERIC_POINTER, I32, I64
from mosaicgpu.nvvm.words import Integer
from mosaicgpu.targets import WARP_LANES


@dataclass(frozen=True)
class Strided:
    """A tensor at run time. Strides count bytes."""

    origin: ir.Value
    shape: Sequence[Integer]
    strides: Sequence[Integer]


@dataclass(frozen=True)
class Map:
    pointer: ir.Value
    empty: ir.Value | None = None  # Where this holds, all boxes are sent outside the tensor.
    item: Integer | None = None  # The coordinate along a first axis that leads from one item of a batch to the next.


@dataclass(frozen=True, kw_only=True)
class DescribedAddress(Address):
    """A descriptor, or a block of one."""

    strided: Strided
    made: Map | None


def strided_of(address: Address, tensor: Tensor) -> Strided:
    if isinstance(address, DescribedAddress):
        return address.strided
    return Strided(address.base, *([form.constant for form in forms] for forms in (tensor.shape, tensor.strides)))


def clamped(e: Emitter, integer: Integer, least: int, most: Integer) -> Integer:
    if isinstance(integer, int) and isinstance(most, int):
        return max(least, min(integer, most))
    below = overloaded(e, "smin", e.value(integer, I64), e.value(most, I64))
    return e.word(overloaded(e, "smax", below, I64(least)))


def coordinates(e: Emitter, tensor_map: Map, starts: Sequence[Integer], corner: Coord) -> list[Integer]:
    """A start beyond 32 bits is clamped, not cut, so that its box still lies outside the array."""
    placed = [start + offset for start, offset in zip(starts, corner, strict=True)]
    placed = [
        at if not isinstance(at, int) and at.bits < 64 else clamped(e, at, -MAX_EXTENT, MAX_EXTENT) for at in placed
    ]
    if tensor_map.empty is not None:
        placed[0] = e.word(e.builder.select(tensor_map.empty, I32(MAX_EXTENT), e.value(placed[0])))
    return placed if tensor_map.item is None else [tensor_map.item, *placed]


def make_map(context: Context, op: Op, tensor: Tensor, strided: Strided, box: Coord, swizzle: Swizzling) -> ir.Value:
    """Run by the whole group. Its first warp writes the map, and the thread that issues copies can then use it."""
    e, slot = context.emitter, _slot(context, op)
    staged = context.shared_pointer(context.shared_offset(map_key(op)))
    generic = e.builder.addrspacecast(slot, GENERIC_POINTER)
    with context.first_warp():
        e.builder.store(I32(0), e.offset(staged, context.lane * (MAP_BYTES // WARP_LANES)), align=4)
        threads.sync_warp(e)
        with e.when(threads.elect(e)):
            fields = strided.origin, tensor.dtype, strided.shape, strided.strides, box
            tensor_maps.fill(e, staged, *fields, swizzle=swizzle, nan_fill=tensor.nan_fill)
            # An H100 reads maps in the order of issue, though PTX does not promise it. So after this wait for stores,
            # earlier loads too have read the slot.
            if op.scope.depth:
                tma.commit(e)
                tma.wait(e, 0, reads_only=True)
        threads.sync_warp(e)
        tensor_maps.publish(e, staged, slot)
        tensor_maps.acquire(e, generic)
        threads.sync_warp(e)
    return generic


def _slot(context: Context, op: Op) -> ir.Value:
    e, table = context.emitter, context.workspaces[op]
    group = context.placement.block_number() * op.scope.copies + context.group.copy
    padding = e.word(e.builder.ptrtoint(table, I64)) * -1 & MAP_BYTES - 1
    return e.offset(table, e.word(e.value(group, I64)) * MAP_BYTES + padding)
