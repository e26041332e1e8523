"""Finds the loads and stores whose layouts leave most threads holding copies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mosaicgpu.dialect.ir import Kernel, Op, Value
from mosaicgpu.dialect.ops import arrays, mma
from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.integers import is_power_of_two
from mosaicgpu.layouts.register import copy_bits, register_count
from mosaicgpu.targets import WARP_LANES
from mosaicgpu.tools.report.notes import Flag, Level, Note

FEW_ELEMENTS = 8  # So few in a thread are not worth spreading.
MANY_COPIES = 4  # Of each element.


def with_spread(note: Note, moved: ArrayType, warps: int) -> Note:
    threads, copies = warps * WARP_LANES, copy_bits(moved.layout, warps)
    distinct = sum(not thread & copies for thread in range(threads))
    elements = register_count(moved.layout, moved.shape)
    if elements <= FEW_ELEMENTS or distinct * MANY_COPIES > threads:
        return note
    holds = "holds" if distinct == 1 else "hold"
    flag = Flag(Level.COSTLY, f"only {distinct} of {threads} threads {holds} distinct elements")
    remark = f"Each thread holds {elements:,}."
    if not all(map(is_power_of_two, moved.shape)):
        remark += " Only the power-of-two factor of an extent can spread over threads."
    cost = note.cost + sum(each.repeats for each in note.instructions) * (1 - distinct / threads)
    return replace(note, flags=(*note.flags, flag), remarks=(*note.remarks, remark), cost=cost)


def needed_as_copies(kernel: Kernel) -> set[Value]:
    """What goes on, in the layout that it has, to an op for which several threads must hold each element."""
    needed = set[Value]()
    for op in reversed(list(kernel.body.walk())):
        needed.update(_repeated_operands(op))
        if op.pure and not op.regions and op.kind is not arrays.to_layout and not needed.isdisjoint(op.results):
            needed.update(op.operands)
    return needed


def _repeated_operands(op: Op) -> Sequence[Value]:
    if op.kind is arrays.broadcast:
        return op.operands
    if op.kind is mma.mma:
        return op.operands[:2]
    if op.attributes.get("indexed"):  # An index array stretches along the axes that the ref supplies.
        return [value for value in op.operands if isinstance(value.type, ArrayType) and 1 in value.type.shape]
    return ()
