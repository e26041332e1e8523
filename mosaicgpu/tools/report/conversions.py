"""Notes on what moves elements between registers: conversions, and those inside reductions, slices and the like."""

from __future__ import annotations

from collections.abc import Iterator

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import access, arrays, reductions
from mosaicgpu.lowering.journal import Entry
from mosaicgpu.tools.report.notes import Flag, Level, Note, counted, summed
from mosaicgpu.tools.report.ordering import meeting_cost
from mosaicgpu.tools.report.transfers import assess, worst_flags

SELECT_COST = 0.25  # Four schedulers issue arithmetic, and share the one path of shuffles and shared memory.

_WAYS = {
    "registers": Flag(Level.PLAIN, "in registers"),
    "shuffle": Flag(Level.NOTABLE, "by shuffles"),
    "shared": Flag(Level.COSTLY, "through shared memory"),
}


def conversion(op: Op, entry: Entry) -> Iterator[Note]:
    assessed, shuffles = list(map(assess, entry.transfers)), counted(entry.opcodes, "shfl.")
    # The selects of a reduction or an atomic are its arithmetic.
    selects = () if op.kind in (reductions.reduce, access.atomic) else counted(entry.opcodes, "selp")
    if not (assessed or shuffles or selects or op.kind in (arrays.to_layout, reductions.reduce)):
        return
    way, meetings = "shared" if assessed else "shuffle" if shuffles else "registers", counted(entry.opcodes, "bar.")
    cost = sum(each.passes for each in assessed) + meeting_cost(meetings)
    cost += sum(each.repeats for each in shuffles) + SELECT_COST * sum(each.repeats for each in selects)
    instructions = summed((*shuffles, *selects, *(each.instructions for each in assessed), *meetings))
    flags = (_WAYS[way], *worst_flags(assessed))
    yield Note("conversion", (_subject(op),), instructions, way, flags=flags, cost=cost)


def _subject(op: Op) -> str:
    if op.kind is access.atomic:
        return f"old values of {op.result.type}, to the threads that hold copies"
    if op.kind is reductions.reduce:
        axes = op["axes"]
        return f"reduction of {op.operands[0].type} over {'axis' if len(axes) == 1 else 'axes'} {str([*axes])[1:-1]}"
    return f"{op.kind.name.removeprefix('mg.')} {op.result.type}"
