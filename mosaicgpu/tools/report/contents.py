"""All that a report says, before it is put into text or a page."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.dialect.ops.roles import role_plans
from mosaicgpu.errors import KernelError
from mosaicgpu.lowering import journal, lower
from mosaicgpu.runtime.collector import collector_paused
from mosaicgpu.runtime.compiled import CompiledKernel, traced_kernel
from mosaicgpu.targets import WARP_LANES, Target
from mosaicgpu.tools.report.lines import take_notes
from mosaicgpu.tools.report.listing import opcodes_by_line
from mosaicgpu.tools.report.memory_map import MemoryMap, memory_maps
from mosaicgpu.tools.report.notes import Line, Note, line_of
from mosaicgpu.tools.report.source import SourceFile, read_sources

COSTLIEST = 6


class Figure(NamedTuple):
    label: str
    value: str
    detail: str = ""
    alarming: bool = False


class Seated(NamedTuple):
    name: str
    warps: str
    registers: str


@dataclass(frozen=True)
class Contents:
    name: str
    target: Target
    line: Line
    figures: tuple[Figure, ...]
    alerts: tuple[str, ...]  # What ptxas warned of, or why it has said nothing.
    roles: tuple[Seated, ...]
    maps: tuple[MemoryMap, ...]
    notes: tuple[Note, ...]
    listing: Mapping[Line, Counter[str]]
    sources: Mapping[str, SourceFile]

    @property
    def costliest(self) -> list[Note]:
        return sorted((note for note in self.notes if note.weight and note.level), key=lambda n: -n.weight)[:COSTLIEST]

    def place(self, file: str, line: int, *, seen_from: str | None = None) -> str:
        """A line's short name, which has the whole path only if that of another file ends alike."""
        if file == seen_from:
            return f"line {line}"
        short = os.path.basename(file)
        return f"{short if sum(os.path.basename(other) == short for other in self.sources) == 1 else file}:{line}"


def gather(compiled: CompiledKernel) -> Contents:
    kernel = traced_kernel(compiled)
    with collector_paused(), journal.recording() as entries:
        symbols = lower(kernel).symbols
    sources = read_sources([line_of(kernel.location), *(line_of(op.location) for op in kernel.body.walk())])
    listing = opcodes_by_line(compiled.ptx, sources)
    assembled, alerts = _from_ptxas(compiled)
    maps = tuple(memory_maps(kernel, symbols["shared"]))
    usage = (Figure(each.title, f"{each.taken:,}", f"of {each.capacity:,} {each.unit}") for each in maps)
    return Contents(
        kernel.name,
        kernel.launch.target,
        line_of(kernel.location),
        (*_launch(kernel), *assembled, *usage),
        alerts,
        tuple(_roles(kernel)),
        maps,
        tuple(take_notes(kernel, entries, listing)),
        listing,
        sources,
    )


def _launch(kernel: Kernel) -> Iterator[Figure]:
    launch = kernel.launch
    batch = f", for each of {kernel.batch.items:,} items" * bool(kernel.batch.sizes)
    yield Figure("Grid", " x ".join(map(str, launch.grid)), "blocks" + batch)
    yield Figure("Cluster", " x ".join(map(str, launch.cluster)), "blocks")
    yield Figure("Warps", str(launch.warps), f"{launch.warps * WARP_LANES} threads")


def _from_ptxas(compiled: CompiledKernel) -> tuple[tuple[Figure, ...], tuple[str, ...]]:
    """A kernel that ptxas refuses still has the rest of its report."""
    try:
        registers, spills, warnings = compiled.registers, compiled.spill_bytes, compiled.warnings
    except KernelError as error:
        alert = f"Registers, spills and ptxas's warnings are missing. {error.message}"
        unknown = (Figure("Registers", "unknown"), Figure("Spills", "unknown"))
        return unknown, (alert + f" Fix: {error.hint}" * bool(error.hint),)
    figures = (
        Figure("Registers", str(registers), "a thread, at launch"),
        Figure("Spills", f"{spills:,}", "bytes stored", spills > 0),
    )
    spilled = [f"Each thread's code stores {spills:,} bytes of spilled registers to local memory."] * (spills > 0)
    return figures, (*spilled, *warnings)


def _roles(kernel: Kernel) -> Iterator[Seated]:
    for section in (section for plan in role_plans(kernel) for section in plan):
        for seat in section.seats:
            role, first, last = seat.role, seat.first_warp, seat.end_warp - 1
            warps = f"warps {first} to {last}" if last > first else f"warp {first}"
            budget = f"{section.registers} registers" if section.registers else "no register budget"
            yield Seated(role.name, warps + f", as {role.copies} copies" * (role.copies > 1), budget)
