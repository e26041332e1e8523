"""Refs and barriers at run time, and the address of each instruction of a transfer."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from llvmlite import ir

from mosaicgpu.dialect.ir import Value
from mosaicgpu.dialect.ops.tensor_memory import cells_of
from mosaicgpu.dialect.types import RefType, Space
from mosaicgpu.layouts import MemoryLayout, gf2
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import SWIZZLE_ROWS
from mosaicgpu.layouts.transfer import Transfer
from mosaicgpu.lowering.context import Context
from mosaicgpu.nvvm.words import Integer, Word


@dataclass(frozen=True)
class Address:
    """A ref at run time. Shared memory's base is aligned for any swizzle, so offsets swizzle as addresses do."""

    base: ir.Value
    offset: Integer  # In the units of the ref's memory layout.
    array_bytes: int = 0  # In global memory: of the whole array.
    starts: tuple[Integer, ...] = ()  # In global memory: the corner, in the coordinates of the window's root.

    @staticmethod
    def of_array(pointer: ir.Value, array: RefType) -> Address:
        return Address(pointer, 0, array.memory.nbytes, (0,) * len(array.shape))

    @staticmethod
    def of_buffer(context: Context, owner: object, buffer: RefType, item: Integer = 0) -> Address:
        e, in_tensor = context.emitter, buffer.space is Space.TENSOR
        allocation = (context.tensor if in_tensor else context.shared).allocations[owner]
        base = e.value(context.tensor_base) if in_tensor else e.shared
        return Address(base, context.item_offset(allocation, item) * buffer.memory.per_byte)

    def as_index(self, index: Integer, memory: MemoryLayout) -> Integer:
        """`index` in as many bits as offsets need: those of the array, and of a masked window that starts before it."""
        bits = 64 if max(self.array_bytes * memory.per_byte, memory.reach) >= 2**31 else 32
        return index.resized(bits) if isinstance(index, Word) else index


@dataclass(frozen=True)
class Barrier:
    pointer: ir.Value
    parities: ir.Value | None = None  # A variable: for each of an array, the phase that this thread waits for next.
    bit: Integer = 0


@dataclass(frozen=True)
class Site:
    """Where a value's elements lie, in the value's own axes."""

    address: Address
    memory: MemoryLayout
    displacements: Mapping[Coord, Integer] | None = None  # What index arrays add to each register's offset.
    cache: str | None = None
    read_only: bool = False


class Place(NamedTuple):
    corner: Coord
    pointer: ir.Value
    bit: Integer  # Of the byte: 0, or 4 for a lone 4-bit element in the high half.


def in_bytes(offset: Integer, memory: MemoryLayout) -> Integer:
    return offset if memory.per_byte == 1 else offset.halved() if isinstance(offset, Word) else offset // 2


def cell_address(context: Context, ref: Value, address: Address, offset: int = 0) -> Integer:
    """The hardware's address of the cell of tensor memory that lies `offset` past the start of `ref`."""
    return context.emitter.word(address.base) + (address.offset + offset) // cells_of(ref).cell


def places(context: Context, site: Site, plan: Transfer) -> Iterator[Place]:
    """Each instruction's address, as one of a few computed pointers plus a constant that the instruction can hold."""
    e, address, memory = context.emitter, site.address, site.memory
    rank, half_bytes = len(memory.shape), len(plan.offsets) * memory.bits < 8
    thread = [address.as_index(c, memory) for c in context.thread_coordinates(rank, plan.address_bases)]
    # The bits of a corner whose offset does not simply add to the thread's.
    entangled = tuple(
        used if memory.is_additive(axis, 1 << used.bit_length()) else -1
        for axis, used in enumerate(gf2.bits_used(rank, plan.address_bases))
    )
    period = (SWIZZLE_ROWS * memory.swizzle or 1) * memory.per_byte  # Whole periods pass through the swizzle unchanged.
    offsets: dict[Coord, Integer] = {}
    computed: dict[tuple[Coord, Integer, int], tuple[ir.Value, Integer]] = {}
    for corner in plan.corners:
        mixed = gf2.masked(corner, entangled)
        periods, rest = divmod(memory.offset(gf2.xor(corner, mixed)), period)
        displacement = 0 if site.displacements is None else site.displacements[corner]
        if mixed not in offsets:
            offsets[mixed] = address.offset + memory.offset(list(map(operator.xor, thread, mixed)))
        if (key := (mixed, displacement, rest)) not in computed:
            offset = memory.swizzled(offsets[mixed] + displacement + rest)
            computed[key] = e.offset(address.base, in_bytes(offset, memory)), (offset & 1) * 4 if half_bytes else 0
        pointer, bit = computed[key]
        yield Place(corner, e.offset(pointer, periods * period // memory.per_byte), bit)
