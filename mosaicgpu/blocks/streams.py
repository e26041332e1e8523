"""Learns from each spec how often its block changes, and whether TMA can move it."""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mosaicgpu.blocks import copies
from mosaicgpu.blocks.grid import BAND, Grid
from mosaicgpu.blocks.spec import Blocked
from mosaicgpu.errors import KernelError
from mosaicgpu.language.allocation import smem
from mosaicgpu.language.barriers import Barrier
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.rehearsal import sources_among, unknown_index

MAX_POINTS = 2**30  # Of runs, and of steps: loops count both in 32 bits.


class Pace(enum.Enum):
    """How long one block of an array serves."""

    KERNEL = enum.auto()
    RUN = enum.auto()
    STEP = enum.auto()


@dataclass(frozen=True)
class Stream:
    """The blocks of one array, as the grid's points ask for them."""

    position: int  # Among the leaves of all inputs and outputs.
    blocked: Blocked
    is_output: bool
    axes: frozenset[int]  # Of the grid: those on which its index map depends.
    reads_tables: bool
    by_tma: bool

    def pace(self, grid: Grid) -> Pace:
        if not self.axes.isdisjoint(grid.sequential):
            return Pace.STEP
        return Pace.RUN if self.axes or self.is_output else Pace.KERNEL


def probe(
    position: int,
    blocked: Blocked,
    array: Ref,
    is_output: bool,
    axes: int,
    tables: Sequence[Any],
    leaves: Sequence[Ref],
) -> Stream:
    """Call it in a rehearsal. `leaves` are those of the `tables`."""
    place = [unknown_index() for _ in range(axes)]
    indices = blocked.indices(place, tables)
    used = frozenset(axis for axis, is_source in enumerate(sources_among(place, indices)) if is_source)
    tile, by_tma = smem(blocked.buffer, name=blocked.name), True
    try:  # The copy's own checks know best what the hardware takes.
        if is_output:
            copies.store_by_tma(blocked, array, indices, tile)
        else:
            copies.load_by_tma(blocked, array, indices, tile, Barrier())
    except KernelError:
        by_tma = False
    return Stream(position, blocked, is_output, used, any(sources_among(leaves, indices)), by_tma)


def order_grid(sizes: tuple[int, ...], stated: Collection[int], streams: Sequence[Stream]) -> Grid:
    """An axis along which some output's block stays the same is a reduction, and so sequential."""
    outputs = [stream for stream in streams if stream.is_output]
    kept = {axis for stream in outputs for axis, size in enumerate(sizes) if axis not in stream.axes and size > 1}
    grid = Grid(sizes, tuple(sorted(kept.union(stated))))
    if max(grid.runs, grid.steps) > MAX_POINTS:
        raise KernelError(
            f"The grid {sizes} has more than {MAX_POINTS:,} points along its parallel or sequential axes."
        )
    for stream in outputs:
        if not stream.reads_tables and grid.runs > (count := math.prod(stream.blocked.counts)) > 0:
            raise KernelError(
                f"{grid.runs} points of the grid {sizes} run side by side, but `{stream.blocked.name}` has only "
                f"{count} blocks for them to write.",
                stream.blocked.location,
                hint="use a smaller grid, or name the axes whose points share a block in `sequential=`.",
            )
    return replace(grid, banded=_gains_from_bands(grid, streams))


def _gains_from_bands(grid: Grid, streams: Sequence[Stream]) -> bool:
    """As in a matmul, where the points of a row share one input's blocks, and those of a column another's."""
    last_two = grid.parallel[-2:]
    shared = {stream.axes.intersection(last_two) for stream in streams if not stream.is_output}
    return len(last_two) == 2 and grid.sizes[last_two[1]] > BAND and all(frozenset([a]) in shared for a in last_two)
