"""Which warp, lane and register holds each element of a value."""

from __future__ import annotations

import numpy as np

from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.pictures.fields import Field, Index, Places, counted, spell
from mosaicgpu.layouts.register import Layout, register_count
from mosaicgpu.targets import WARP_LANES

MAX_WARPS = 32
QUAD = 4  # The lanes that share a row of a tensor core's fragment.


class InRegisters:
    color = "thread"
    labels: tuple[str, ...] = ("thread", "register")

    def __init__(self, layout: Layout, shape: Coord) -> None:
        self.layout, self.shape = layout.fit(shape), shape
        warps = 1 << len(self.layout.warps)
        if warps > MAX_WARPS:
            raise LayoutError(f"A block has at most {MAX_WARPS} warps, but this layout needs {warps}.")
        value = " x ".join(map(str, shape)) + " elements" if shape else "A scalar"
        registers = counted(register_count(self.layout, shape), "register")
        self.title = f"{value} in {counted(warps, 'warp')}, {registers} in each thread"
        # Its solutions are register bits, then thread bits, and name the lowest thread that holds an element.
        self._bases = gf2.Subspace(self.layout.registers + self.layout.lanes + self.layout.warps)

    def places(self, index: Index) -> Places:
        layout, register_bits = self.layout, len(self.layout.registers)
        bits = tile_number = np.zeros((), np.int64)
        for axis, (coordinate, tile) in enumerate(zip(index, layout.tile, strict=True)):
            tile_number = tile_number * (self.shape[axis] // tile) + coordinate // tile
            for bit, unit in enumerate(gf2.units(layout.rank, axis, 1, tile)):
                bits = bits ^ (coordinate >> bit & 1) * self._solve(unit)
        thread, copies = bits >> register_bits, self._copies()
        family, family_name = (WARP_LANES, "warp") if layout.warps else (QUAD, "")
        fields = [
            Field("thread", "T", thread, family=family, family_name=family_name, copies=copies),
            Field("warp", "w", thread // WARP_LANES),
            Field("lane", "L", thread % WARP_LANES, family=QUAD),
            # Tile after tile is the order of the PTX manual's fragments.
            Field("register", "r", tile_number << register_bits | bits & (1 << register_bits) - 1),
        ]
        note = f"{len(copies) + 1} threads hold each element: the one shown, and its XOR with "
        return Places(fields, notes=[f"{note}{spell(copies, most=8)}."] if copies else [])

    def _solve(self, element: Coord) -> int:
        bits = self._bases.solve(element)
        assert bits is not None, "a layout holds all of its tile"
        return bits

    def _copies(self) -> list[int]:
        """The other threads that hold what thread 0 does."""
        threads, register_bits = self.layout.lanes + self.layout.warps, len(self.layout.registers)
        same = [((1 << bit) ^ self._solve(basis) >> register_bits,) for bit, basis in enumerate(threads)]
        return sorted(thread for (thread,) in gf2.span(1, gf2.independent(same)))[1:]
