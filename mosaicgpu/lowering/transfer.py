"""Emits the loads and stores that a transfer plan lists."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.dialect.types import ArrayType, RefType
from mosaicgpu.layouts import MemoryLayout, gf2
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import SWIZZLE_ROWS
from mosaicgpu.layouts.register import copy_bits
from mosaicgpu.layouts.transfer import Transfer, plan_transfer
from mosaicgpu.lowering.context import Context
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import matrices
from mosaicgpu.nvvm.packing import elements, pack, unpack, vector, words_type
from mosaicgpu.nvvm.words import Integer, Word
from mosaicgpu.targets import WARP_LANES


@dataclass(frozen=True)
class Address:
    """A ref at run time. Shared memory's base is aligned for any swizzle, so offsets swizzle as addresses do."""

    base: ir.Value
    offset: Integer
    index_bits: int = 32
    starts: tuple[Integer, ...] = ()  # In global memory: the corner, in the whole array's coordinates.

    @staticmethod
    def of_array(pointer: ir.Value, array: RefType) -> Address:
        return Address(pointer, 0, 64 if array.memory.nbytes >= 2**31 else 32, (0,) * len(array.shape))

    def as_index(self, index: Integer) -> Integer:
        return index.resized(self.index_bits) if isinstance(index, Word) else index


def load(context: Context, address: Address, memory: MemoryLayout, type: ArrayType) -> FragmentedArray:
    e = context.emitter
    plan = plan_transfer(type.layout, memory, shared=address.base is e.shared)
    nbytes = len(plan.offsets) * memory.itemsize
    registers: dict[Coord, ir.Value] = {}
    for corner, pointer in _pointers(context, address, memory, plan):
        if plan.kind == "vector":
            words = elements(e.builder, e.builder.load(pointer, typ=words_type(nbytes, type.dtype), align=nbytes))
        else:
            words = matrices.load(e, pointer, nbytes // 4, transposed=plan.kind != "matrix")
        registers.update(zip(plan.registers(corner), unpack(e.builder, words, type.dtype), strict=True))
    return FragmentedArray(type, registers)


def store(context: Context, address: Address, memory: MemoryLayout, array: FragmentedArray) -> None:
    e, layout = context.emitter, array.type.layout
    plan = plan_transfer(layout, memory, shared=address.base is e.shared)
    nbytes = len(plan.offsets) * memory.itemsize
    # Of the threads that hold copies of an element, one stores it.
    copies = copy_bits(layout) & (1 << (context.group.warps * WARP_LANES - 1).bit_length()) - 1
    with e.when(e.compare(context.thread & copies, "==", 0) if copies else None):
        for corner, pointer in _pointers(context, address, memory, plan):
            words = pack(e.builder, [array.registers[offset] for offset in plan.registers(corner)], array.type.dtype)
            if plan.kind == "vector":
                e.builder.store(vector(e.builder, words), pointer, align=nbytes)
            else:
                matrices.store(e, pointer, words, transposed=plan.kind != "matrix")


def _pointers(
    context: Context, address: Address, memory: MemoryLayout, plan: Transfer
) -> Iterator[tuple[Coord, ir.Value]]:
    """Each instruction's address, as one of a few computed pointers plus a constant that the instruction can hold."""
    e, rank = context.emitter, len(memory.shape)
    thread = [address.as_index(c) for c in context.thread_coordinates(rank, plan.address_bases)]
    # The bits of a corner whose offset does not simply add to the thread's.
    entangled = tuple(
        used if memory.is_additive(axis, 1 << used.bit_length()) else -1
        for axis, used in enumerate(gf2.bits_used(rank, plan.address_bases))
    )
    period = SWIZZLE_ROWS * memory.swizzle or 1  # Whole periods pass through the swizzle unchanged.
    offsets: dict[Coord, Integer] = {}
    pointers: dict[tuple[Coord, int], ir.Value] = {}
    for corner in plan.corners:
        mixed = gf2.masked(corner, entangled)
        constant = memory.offset(gf2.xor(corner, mixed))
        if mixed not in offsets:
            offsets[mixed] = address.offset + memory.offset(list(map(operator.xor, thread, mixed)))
        if (key := (mixed, constant % period)) not in pointers:
            pointers[key] = e.offset(address.base, memory.swizzled(offsets[mixed] + constant % period))
        yield corner, e.offset(pointers[key], constant - constant % period)
