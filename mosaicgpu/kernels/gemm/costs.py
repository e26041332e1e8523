"""How long a tiling takes, in microseconds. The constants are fitted to an H200, but only their ratios matter."""

from __future__ import annotations

import math

import mosaicgpu as mg
from mosaicgpu.kernels.gemm.problem import SWIZZLE_BYTES, Problem, Tiling
from mosaicgpu.kernels.hardware import WARPGROUP_ROWS

# For one step of a 128x256 tile, on a full card. The first five overlap.
AREA, EDGES = 128 * 256, 128 + 256
PRODUCTS = 0.58
SHARED_READS = 0.13  # Of b alone. Each product also reads its 64 rows of a.
SHARED_WRITES = 0.31
L2_READS = 0.21  # With no multicast.
LATENCY = 0.86  # Of a load, which all stages but one hide together.
SHARED_HEAT, L2_HEAT = 0.056, 0.028  # The card is held to its power limit, so even reads that overlap slow its clock.
UNALIGNED_READS = 2.6  # The factor for rows that start inside L2's lines.
SIDE_BY_SIDE, SWAPPED = 1.02, 1.015  # The factors for such tilings.

# For a 128x256 tile of 16-bit results.
PAUSE, STORE, LAST_STORE = 0.58, 0.8, 1.44  # If it is stored during the next tile, before it, or at the end.

CLUSTER_START = 0.28
SECOND_KERNEL = 1.5
MEMORY_BYTES = 4e6  # In a microsecond.


def expected_time(problem: Problem, tile: Tiling, row_groups: int = 0) -> float:
    """Leaves out what is the same for all tilings."""
    groups, (height, width) = min(row_groups, problem.m), tile.cluster_shape
    # A group's last tile is half empty on average.
    rows = max(problem.m / height + groups / 2, groups) if groups else mg.cdiv(problem.m, height)
    tasks = problem.items * tile.splits * rows * mg.cdiv(problem.n, width)
    rounds = math.ceil(tasks / (tile.blocks // tile.cluster))
    step = _step(problem, tile, busy=tasks * tile.cluster / (rounds * tile.blocks))

    stored = problem.stored(tile)
    size = tile.m * tile.n * stored.out_dtype.itemsize / (2 * AREA)
    between = PAUSE if tile.has_room_to_overlap(stored) else STORE * size
    work = rounds * mg.cdiv(problem.k, tile.k * tile.splits) * step + (rounds - 1) * between

    results = problem.items * problem.m * problem.n
    read = problem.items * (problem.m + problem.n * max(groups, 1)) * problem.k * problem.a_dtype.itemsize
    memory = (read + results * problem.out_dtype.itemsize * (rounds > 1)) / MEMORY_BYTES
    summing = SECOND_KERNEL + tile.splits * results * stored.out_dtype.itemsize / MEMORY_BYTES if tile.splits > 1 else 0
    return CLUSTER_START * (tile.cluster - 1) + _overlapped(work, memory) + LAST_STORE * size + summing


def _step(problem: Problem, tile: Tiling, busy: float) -> float:
    area = tile.m * tile.n / AREA
    shared = area * (1 + WARPGROUP_ROWS / (tile.m if tile.swapped else tile.n))
    l2 = sum(tile.cluster_shape) / tile.cluster / EDGES * busy * (1 if _has_whole_lines(problem) else UNALIGNED_READS)
    loads = SHARED_WRITES * (tile.m + tile.n) / EDGES, L2_READS * l2, LATENCY / (tile.stages - 1)
    time = _overlapped(PRODUCTS * area, SHARED_READS * shared, *loads) + SHARED_HEAT * shared * busy + L2_HEAT * l2
    return time * SIDE_BY_SIDE**tile.side_by_side * SWAPPED**tile.swapped


def _has_whole_lines(problem: Problem) -> bool:
    lengths = problem.m if problem.transpose_a else problem.k, problem.k if problem.transpose_b else problem.n
    return all(length * problem.a_dtype.itemsize % SWIZZLE_BYTES == 0 for length in lengths)


def _overlapped(*times: float) -> float:
    """The longest, and a little more where another comes close."""
    return sum(time**4 for time in times) ** 0.25
