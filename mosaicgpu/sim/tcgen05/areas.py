"""Sets of tensor memory's cells. Every instruction touches the same columns in each of some lanes."""

from __future__ import annotations

from typing import NamedTuple

from mosaicgpu.sim.lanes import WARP_SIZE, first_lane

LANES, COLUMNS = 128, 512
QUARTERS = LANES // WARP_SIZE
ALL_ROWS = (1 << LANES) - 1


def span(first: int, count: int) -> int:
    return (1 << count) - 1 << first


def in_each_quarter(lanes: int) -> int:
    return sum(lanes << WARP_SIZE * quarter for quarter in range(QUARTERS))


def lane_and_column(address: int) -> tuple[int, int]:
    return address >> 16, address & 0xFFFF


class Area(NamedTuple):
    """A mask of lanes and a mask of columns."""

    lanes: int
    columns: int

    @property
    def size(self) -> int:
        return self.lanes.bit_count() * self.columns.bit_count()

    @property
    def corner(self) -> tuple[int, int]:
        return first_lane(self.lanes), first_lane(self.columns)

    def within(self, other: Area) -> Area:
        return Area(self.lanes & other.lanes, self.columns & other.columns)

    def without(self, other: Area) -> list[Area]:
        if not (self.lanes & other.lanes and self.columns & other.columns):
            return [self]
        parts = (self.lanes & ~other.lanes, self.columns), (self.lanes & other.lanes, self.columns & ~other.columns)
        return [Area(lanes, columns) for lanes, columns in parts if lanes and columns]
