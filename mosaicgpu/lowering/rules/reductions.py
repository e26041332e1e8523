"""The rule for reductions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from llvmlite import ir

from mosaicgpu.dialect.ir import Op, Region
from mosaicgpu.dialect.ops import arithmetic, reductions
from mosaicgpu.dtypes import DType
from mosaicgpu.integers import next_power_of_two
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.axes import insert_axes
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.reduction import Butterfly, plan_reduction, reduced_shape
from mosaicgpu.lowering import journal, moves
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray, from_scalar
from mosaicgpu.nvvm import threads
from mosaicgpu.nvvm.packing import map_words

Row: TypeAlias = Sequence[ir.Value]  # The registers of all operands at one offset.
Rows: TypeAlias = Mapping[Coord, Row]

_COMMUTATIVE = (arithmetic.add, arithmetic.multiply, arithmetic.minimum, arithmetic.maximum)


@rule(reductions.reduce)
@journal.noted
def _reduce(context: Context, op: Op, *arrays: FragmentedArray) -> list[FragmentedArray]:
    """Combines within each thread, then across lanes, then across warps. All holders of a result get equal bits."""
    axes, (combiner,), dtypes = op["axes"], op.regions, [array.type.dtype for array in arrays]
    plan, kept = plan_reduction(arrays[0].type.layout, axes), reduced_shape(arrays[0].type.shape, axes)

    def combine(a: Row, b: Row) -> Row:
        scalars = list(map(from_scalar, (*a, *b), dtypes * 2))
        return [result.scalar for result in context.lower_region(combiner, scalars)]

    rows = _fold(arrays, lambda offset: tuple(map(operator.mod, offset, kept)), combine)
    for butterfly in plan.butterflies:
        rows = _across_lanes(context, rows, dtypes, butterfly, combine, ordered=not _commutes(combiner))
    context.emitter.at(op.location)
    gathered = []
    for position, array in enumerate(arrays):
        if parts := reductions.partial_results(array.type, axes):
            if position:
                context.sync()
            mine = FragmentedArray.of(
                parts, (rows[offset[1:]][position] for offset in parts.layout.offsets(parts.shape))
            )
            gathered.append(moves.exchange(context, op, mine, plan.gathered))
    if gathered:
        rows = _fold(gathered, lambda offset: offset[1:], combine)
    offsets = [insert_axes(offset, axes, 0) for offset in op.results[0].array.layout.offsets(op.results[0].array.shape)]
    return [FragmentedArray.of(v.array, (rows[offset][i] for offset in offsets)) for i, v in enumerate(op.results)]


def _commutes(combiner: Region) -> bool:
    """Whether swapping the operands surely changes no bit. One that commutes in theory may still round otherwise."""
    return len(combiner.ops) == 1 and all(
        op.kind in _COMMUTATIVE and list(op.operands) == combiner.arguments for op in combiner.ops
    )


def _fold(arrays: Sequence[FragmentedArray], result: Callable[[Coord], Coord], combine: Callable[..., Row]) -> Rows:
    """Combines, within each thread, the registers whose offsets have the same `result`."""
    groups: dict[Coord, list[Row]] = {}
    for offset in sorted(arrays[0].registers):
        groups.setdefault(result(offset), []).append([array.registers[offset] for array in arrays])

    def tree(rows: list[Row]) -> Row:
        # A tree has shorter dependency chains than a line, and rounds less.
        half = next_power_of_two(len(rows)) // 2
        return combine(tree(rows[:half]), tree(rows[half:])) if half else rows[0]

    return {offset: tree(rows) for offset, rows in groups.items()}


def _across_lanes(
    context: Context,
    rows: Rows,
    dtypes: Sequence[DType],
    butterfly: Butterfly,
    combine: Callable[..., Row],
    *,
    ordered: bool,
) -> Rows:
    e, (lanes, partner) = context.emitter, butterfly
    send = functools.partial(threads.shuffle, e, "bfly", lanes)
    sent = [rows[gf2.xor(offset, partner)] for offset in rows]
    received = zip(
        *(map_words(e, dtype, send, [row[i] for row in sent]) for i, dtype in enumerate(dtypes)), strict=True
    )
    pairs = list(zip(rows.values(), received, strict=True))
    if ordered:
        choose = functools.partial(e.builder.select, e.compare(context.lane & 1 << lanes.bit_length() - 1, "==", 0))
        pairs = [(tuple(map(choose, a, b)), tuple(map(choose, b, a))) for a, b in pairs]
    return {offset: combine(a, b) for offset, (a, b) in zip(rows, pairs, strict=True)}
