"""`tcgen05.cp`: rows of shared memory go to lanes of tensor memory, some to several."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from mosaicgpu.sim.checks.accesses import Site
from mosaicgpu.sim.checks.tensor_order import Knowledge, Use
from mosaicgpu.sim.descriptors import Operand
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import WARP_SIZE, Array
from mosaicgpu.sim.tcgen05.areas import LANES, QUARTERS, Area, lane_and_column, span
from mosaicgpu.sim.tcgen05.pipeline import Member, Operation, Pipeline
from mosaicgpu.sim.tcgen05.sources import Source

# The multicasts of which each shape needs one.
SHAPES = {
    **dict.fromkeys(("128x256b", "128x128b", "4x256b"), ()),
    "64x128b": ("warpx2::02_13", "warpx2::01_23"),
    "32x128b": ("warpx4",),
}


class Route(NamedTuple):
    source: Source
    lanes: Array  # Those that are written, counted from the address's,
    rows: Array  # and the row that each gets.
    mask: int  # Of the same lanes.

    @property
    def columns(self) -> int:
        return self.source.layout.depth // 4


@cache
def route_of(shape: str, multicast: str | None, padded_bits: int) -> Route:
    count, bits = map(int, shape.removesuffix("b").split("x"))
    lanes = np.arange(0, LANES, WARP_SIZE if count == QUARTERS else 1)
    rows = lanes // 64 * 32 + lanes % 32 if multicast == "warpx2::01_23" else np.arange(lanes.size) % count
    source = Source(Operand(count, False, 1, bits // 8), "u8", padded_bits)
    return Route(source, lanes, rows, sum(1 << lane for lane in lanes.tolist()))


class Copy(Operation):
    def __init__(
        self, use: Use, reading: Site, knowledge: Knowledge, route: Route, address: int, descriptor: int
    ) -> None:
        super().__init__(use, reading, knowledge)
        self._route = route
        self._lane, self._column = lane_and_column(address)
        self._descriptor = descriptor

    def issue(self, pipeline: Pipeline) -> None:
        route, room = self._route, LANES - self._route.mask.bit_length()
        if self._lane > room:
            allowed = f"at most {room}" if room else "0"
            raise Fault(f"the address has lane {self._lane}, where a tcgen05.cp of this shape needs {allowed}")
        area = Area(route.mask << self._lane, span(self._column, route.columns))
        for shared, tensor in pipeline.members:
            route.source.check(self._descriptor, shared, self.use.site.noun)
            tensor.touch(self.use, area, self.knowledge)
        pipeline.issue(self)

    def execute(self, members: Sequence[Member]) -> None:
        route = self._route
        for shared, tensor in members:
            rows = self.fetch(route.source, [self._descriptor], shared).view(np.uint32).reshape(-1, route.columns)
            tensor.cells[route.lanes + self._lane, self._column : self._column + route.columns] = rows[route.rows]
