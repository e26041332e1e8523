"""Finds the axes of a grid that must run in order, and refuses outputs that no order would serve."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from mosaicgpu.blocks.grid import BAND, Grid
from mosaicgpu.blocks.streams import Stream
from mosaicgpu.errors import KernelError

MAX_POINTS = 2**30  # Of runs, and of steps: loops count both in 32 bits.


def order_grid(sizes: tuple[int, ...], stated: Collection[int], streams: Sequence[Stream], has_scratch: bool) -> Grid:
    """An axis along which some output's block stays the same is a reduction, and so sequential."""
    outputs, long = [s for s in streams if s.blocked.is_output], {axis for axis, size in enumerate(sizes) if size > 1}
    grid = Grid(sizes, tuple(sorted(set(stated).union(*(long - output.axes for output in outputs)))))
    if max(grid.runs, grid.steps) > MAX_POINTS:
        raise KernelError(f"The grid {sizes} has more than {MAX_POINTS:,} points side by side, or in one sequence.")
    for output in outputs:
        _check_runs_differ(grid, output, long)
        _check_visits_are_consecutive(grid, output, long)
        if has_scratch and (surprising := sorted(output.axes.intersection(grid.sequential).difference(stated))):
            raise KernelError(
                f"Another output makes axis {surprising[0]} of the grid a reduction, so the scratch would be carried "
                f"from one block of `{output.blocked.name}` to the next.",
                output.blocked.location,
                hint=f"confirm it with `sequential={grid.sequential}`, and reset the scratch where a block begins.",
            )
    return replace(grid, banded=_gains_from_bands(grid, streams))


def _check_runs_differ(grid: Grid, output: Stream, long: set[int]) -> None:
    is_in_doubt = not output.reads_tables and not long.intersection(grid.parallel) <= output.followed
    if is_in_doubt and grid.runs > (count := math.prod(output.blocked.counts)) > 0:
        raise KernelError(
            f"{grid.runs} points of the grid {grid.sizes} run side by side, but `{output.blocked.name}` has only "
            f"{count} blocks for them to write.",
            output.blocked.location,
            hint="name the axes whose points share a block in `sequential=`.",
        )


def _check_visits_are_consecutive(grid: Grid, output: Stream, long: set[int]) -> None:
    ordered = long.intersection(grid.sequential)
    ignored, last = min(ordered - output.axes, default=len(grid.sizes)), max(ordered & output.axes, default=0)
    if ignored < last:
        raise KernelError(
            f"The blocks of `{output.blocked.name}` change along axis {last} of the grid, and come again along axis "
            f"{ignored}. An output's block is stored when the next begins, and is not fetched again.",
            output.blocked.location,
            hint="give the output an axis for its partial results, or give it no spec and update it with atomics.",
        )


def _gains_from_bands(grid: Grid, streams: Sequence[Stream]) -> bool:
    """As in a matmul, where the points of a row share one input's blocks, and those of a column another's."""
    last_two = grid.parallel[-2:]
    shared = {stream.axes.intersection(last_two) for stream in streams if not stream.blocked.is_output}
    return len(last_two) == 2 and grid.sizes[last_two[1]] > BAND and all(frozenset([a]) in shared for a in last_two)
