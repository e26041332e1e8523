"""The instructions of a planned transfer, and what they cost in banks and sectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mosaicgpu.integers import ceil_div
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.banks import BANK_BYTES, LINE_BYTES, passes
from mosaicgpu.layouts.register import LANE_BITS
from mosaicgpu.lowering.journal import Moved
from mosaicgpu.tools.report.notes import Flag, Instructions, Level

SECTOR_BYTES = 32  # What global memory serves at the least.


class Assessed(NamedTuple):
    instructions: Instructions
    flags: tuple[Flag, ...]
    passes: float  # That a warp takes, or in global memory, the lines that its sectors would fill.
    wasted: float  # Those beyond the fewest.


def assess(moved: Moved, opcode: str | None = None) -> Assessed:
    plan, nbytes = moved.plan, max(len(moved.plan.offsets) * moved.memory.bits // 8, 1)
    each = Instructions(opcode or _opcode(moved, nbytes), len(plan.corners), nbytes)
    fewest = each.repeats * max(nbytes // BANK_BYTES, 1)
    if moved.gathered:
        return Assessed(each, (), fewest, 0)
    if moved.space != "global":
        ways = passes(plan, moved.memory)
        flags = (Flag(Level.COSTLY, f"{ways}-way bank conflict"),) * (ways > 1)
        return Assessed(each._replace(bank_ways=ways), flags, fewest * ways, fewest * (ways - 1))
    touched, least = _sectors(moved, nbytes)
    if touched < 2 * least:  # A row's ragged end, at worst.
        return Assessed(each, (), fewest, 0)
    lines = each.repeats * SECTOR_BYTES / LINE_BYTES
    flag = Flag(Level.COSTLY, f"uncoalesced: {touched} sectors for {least}")
    return Assessed(each, (flag,), touched * lines, (touched - least) * lines)


def worst_flags(assessed: Sequence[Assessed]) -> tuple[Flag, ...]:
    return max(assessed, key=lambda each: each.wasted).flags if assessed else ()


def _opcode(moved: Moved, nbytes: int) -> str:
    verb = "st" if moved.writes else "ld"
    if moved.plan.kind == "vector":
        return f"{verb}.{moved.space}"
    return f"{verb}matrix.x{nbytes // BANK_BYTES}" + ".trans" * (moved.plan.kind != "matrix")


def _sectors(moved: Moved, nbytes: int) -> tuple[int, int]:
    """Those that a warp's first request touches if it starts at one, and those that its bytes would fill."""
    memory = moved.memory
    elements = gf2.span(len(memory.shape), moved.plan.address_bases[:LANE_BITS])
    addresses = {memory.offset(element) // memory.per_byte for element in elements}
    return len({address // SECTOR_BYTES for address in addresses}), ceil_div(len(addresses) * nbytes, SECTOR_BYTES)
