"""Moves elements between threads: by selects and shuffles inside a warp, and through shared memory beyond it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops.arrays import exchange_for, scratch_type
from mosaicgpu.dialect.passes.allocation import scratch_key
from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.dtypes import DType
from mosaicgpu.layouts import Layout, MemoryLayout, gf2
from mosaicgpu.layouts.banks import LINE_BYTES
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import Digit
from mosaicgpu.layouts.register import LANE_BITS
from mosaicgpu.layouts.shuffles import WarpMove
from mosaicgpu.lowering import transfer
from mosaicgpu.lowering.addresses import Address, Site
from mosaicgpu.lowering.context import Context
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import threads
from mosaicgpu.nvvm.packing import map_words

# Gives at least the registers that it is asked for. Working backwards from a result, each step makes only those.
Fetch: TypeAlias = Callable[[Sequence[Coord]], Mapping[Coord, ir.Value]]


def within_warps(
    context: Context, array: FragmentedArray, move: WarpMove, result: ArrayType, start: Coord
) -> FragmentedArray:
    dtype = array.type.dtype
    fetch = _swapped(context, dtype, move.swaps_before, lambda wanted: array.registers)
    if move.senders is not None:
        fetch = functools.partial(_shuffled, context, dtype, move, fetch)
    wanted = [gf2.add(start, offset) for offset in result.layout.offsets(result.shape)]
    registers = _swapped(context, dtype, move.swaps_after, fetch)(wanted)
    return FragmentedArray.of(result, map(registers.__getitem__, wanted))


def _swapped(context: Context, dtype: DType, swaps: Sequence[Coord], fetch: Fetch) -> Fetch:
    e = context.emitter

    def step(bit: int, earlier: Fetch, wanted: Sequence[Coord]) -> Mapping[Coord, ir.Value]:
        partners = [gf2.xor(offset, swaps[bit]) for offset in wanted]
        registers = earlier(sorted({*wanted, *partners}))
        choose = functools.partial(e.builder.select, e.compare(context.thread & 1 << bit, "!=", 0))
        chosen = map_words(e, dtype, choose, *([registers[offset] for offset in each] for each in (partners, wanted)))
        return dict(zip(wanted, chosen, strict=True))

    for bit, swap in enumerate(swaps):
        if any(swap):
            fetch = functools.partial(step, bit, fetch)
    return fetch


def _shuffled(
    context: Context, dtype: DType, move: WarpMove, fetch: Fetch, wanted: Sequence[Coord]
) -> Mapping[Coord, ir.Value]:
    assert move.senders is not None
    e, by_lane = context.emitter, dict[int, dict[Coord, Coord]]()
    for element in wanted:
        offset, lane = move.origin(element)
        by_lane.setdefault(lane, {})[element] = offset
    registers = fetch(sorted({offset for offsets in by_lane.values() for offset in offsets.values()}))
    (sender,) = context.thread_coordinates(1, [(basis,) for basis in move.senders])
    reads_itself = all(basis == (1 << bit) % (1 << LANE_BITS) for bit, basis in enumerate(move.senders))
    received: dict[Coord, ir.Value] = {}
    for lane, offsets in by_lane.items():
        values = [registers[offset] for offset in offsets.values()]
        if lane or not reads_itself:
            values = map_words(e, dtype, functools.partial(threads.shuffle, e, "idx", sender ^ lane), values)
        received.update(zip(offsets, values, strict=True))
    return received


def exchange(context: Context, op: Op, array: FragmentedArray, layout: Layout) -> FragmentedArray:
    """Goes through the group's scratch memory. Only each element's owner need hold it."""
    plan, registers = exchange_for(array.type, layout), {}
    sent, received = (ArrayType(plan.memory.shape, plan.dtype, plan.in_line(x)) for x in (array.type.layout, layout))
    elements = [plan.element(position) for position in sent.layout.offsets(sent.shape)]
    for corners in plan.rounds:
        if corners is not plan.rounds[0]:
            context.sync()
        sites = [_scratch(context, op, plan.memory, slot * plan.memory.nbytes) for slot in range(len(corners))]
        for corner, site in zip(corners, sites, strict=True):
            transfer.store(
                context, site, FragmentedArray.of(sent, (array.registers[gf2.xor(corner, x)] for x in elements))
            )
        context.sync()
        for corner, site in zip(corners, sites, strict=True):
            for position, value in transfer.load(context, site, received).registers.items():
                registers[gf2.xor(corner, plan.element(position))] = value
    return FragmentedArray(replace(array.type, layout=layout), registers)


class Stage:
    """A row-major array in the group's scratch memory, for the moves that are not linear in the bits of an index."""

    def __init__(self, context: Context, op: Op, shape: Coord, dtype: DType) -> None:
        self._context, self._op, self._dtype = context, op, scratch_type(dtype)
        self._memory = MemoryLayout.row_major(shape, self._dtype, LINE_BYTES)

    def store(self, array: FragmentedArray, starts: Coord = ()) -> None:
        stored = FragmentedArray(replace(array.type, dtype=self._dtype), array.registers)
        transfer.store(self._context, self._site(array.type.shape, starts, ()), stored)

    def load(self, type: ArrayType, starts: Coord = (), steps: Coord = ()) -> FragmentedArray:
        site = self._site(type.shape, starts, steps)
        return FragmentedArray(type, transfer.load(self._context, site, replace(type, dtype=self._dtype)).registers)

    def _site(self, shape: Coord, starts: Coord, steps: Coord) -> Site:
        axes = zip(shape, self._memory.digits, steps or (1,) * len(shape), strict=True)
        digits = tuple((Digit(size, digit.stride * step),) for size, (digit,), step in axes)
        offset = self._memory.offset(starts)
        memory = replace(self._memory, shape=shape, digits=digits, alignment=math.gcd(LINE_BYTES, offset))
        return _scratch(self._context, self._op, memory, offset)


def _scratch(context: Context, op: Op, memory: MemoryLayout, offset: int) -> Site:
    return Site(Address(context.emitter.shared, context.shared_offset(scratch_key(op)) + offset), memory)
