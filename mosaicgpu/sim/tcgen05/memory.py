"""A block's tensor memory: 128 lanes of 512 cells of 32 bits, of which it may use the columns that it has allocated."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.checks.findings import Findings
from mosaicgpu.sim.checks.tensor_order import Knowledge, Use
from mosaicgpu.sim.checks.tensor_shadow import TensorShadow
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import POISON, WARP_SIZE, Array
from mosaicgpu.sim.symbols import Symbols
from mosaicgpu.sim.tcgen05.areas import ALL_ROWS, COLUMNS, LANES, QUARTERS, Area, span

# The manual does not say what becomes of a cell's upper half when its lower half is written.
UPPER_POISON = np.uint32(POISON << 16)


class TensorMemory:
    def __init__(self, suffix: str, symbols: Symbols, findings: Findings) -> None:
        self.cells = np.empty((LANES, COLUMNS), np.uint32)
        self.quarters: Array = self.cells.reshape(QUARTERS, WARP_SIZE, COLUMNS)
        self.shadow = TensorShadow(self.describe, findings) if findings.enabled else None
        self._suffix = suffix  # Names the block, where there are several to tell apart.
        self._symbols = symbols
        self._allocations: dict[int, int] = {}  # The columns of each, by the first of them.
        self._freed: dict[int, int] = {}

    def allocate(self, base: int, count: int) -> None:
        self._allocations[base] = columns = span(base, count)
        self.cells[:, base : base + count] = UPPER_POISON | POISON
        if self.shadow is not None:
            self.shadow.forget(Area(ALL_ROWS, columns))

    def free(self, base: int) -> None:
        self._freed[base] = self._allocations.pop(base)

    def touch(self, use: Use, area: Area, knowledge: Knowledge) -> None:
        """Checks an access, and records it."""
        for columns in self._allocations.values():
            if not area.columns & ~columns:
                break
        else:
            if self.shadow is not None and any(not area.columns & ~columns for columns in self._freed.values()):
                self.shadow.check(use, area, knowledge)  # It may merely have lost a race with the deallocation.
            raise self._stray(use.site.noun, area)
        if self.shadow is not None and area.lanes:
            self.shadow.touch(use, area, knowledge)

    def describe(self, lane: int, column: int) -> str:
        base = _base_of(column, self._allocations)
        base = _base_of(column, self._freed) if base is None else base
        offset = column - (base or 0)
        buffers = self._symbols.tensor_buffers(offset)[:2]
        places = [f"column {offset - buffer.column} of tensor buffer '{buffer.name}'" for buffer in buffers]
        return f"lane {lane}, {' or '.join(places) or f'column {offset} of a tensor memory allocation'}{self._suffix}"

    def _stray(self, noun: str, area: Area) -> Fault:
        first, last = area.corner[1], area.columns.bit_length() - 1
        if (base := _base_of(first, self._allocations)) is not None:
            count = self._allocations[base].bit_count()
            return Fault(
                f"out-of-bounds {noun} of {last - first + 1} columns at {self.describe(*area.corner)}: "
                f"it reaches column {last - base} of an allocation of {count}"
            )
        if _base_of(first, self._freed) is not None:
            return Fault(f"a {noun} touches {self.describe(*area.corner)}, which has been deallocated")
        held = ", ".join(f"{base} to {columns.bit_length() - 1}" for base, columns in self._allocations.items())
        return Fault(
            f"out-of-bounds {noun} at column {first} of tensor memory{self._suffix}, "
            f"where the block has allocated {f'columns {held}' if held else 'nothing'}",
            hint="add the address that tcgen05.alloc has stored; it need not be zero.",
        )


def _base_of(column: int, allocations: dict[int, int]) -> int | None:
    return next((base for base, columns in allocations.items() if columns >> column & 1), None)
