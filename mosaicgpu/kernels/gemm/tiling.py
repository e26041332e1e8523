"""Chooses a product's tiling: of all that fit the card, the one that is expected to end first."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import mosaicgpu as mg
from mosaicgpu.kernels.gemm.costs import expected_time
from mosaicgpu.kernels.gemm.problem import SWIZZLE_BYTES, TILE_REGISTERS, Problem, Tiling
from mosaicgpu.kernels.hardware import SHARED_BYTES

MOST_STAGES = 8
STREAMED_BYTES = 96 << 10  # In flight for each block. More only makes the memory's requests get in each other's way.
BAND_ROWS = 2048  # The tiles of a round then make about a square, which reads the least from memory.
BAND_BYTES = 8 << 20  # A band of a that is no larger stays in L2 from round to round, so it may be taller.
SPLITS = 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64


@functools.lru_cache(1024)
def choose_tiling(problem: Problem, arch: str, blocks: int, *, row_groups: int = 0, may_split: bool = True) -> Tiling:
    """With `row_groups`, the rows come in that many groups, each with its own b."""
    tilings = candidates(problem, arch, blocks, may_split=may_split and not row_groups)
    if row_groups and arch != "sm_100a":  # On the card, clusters lose on groups whichever operand they share.
        tilings = (tile for tile in tilings if tile.cluster == 1)
    tile = min(tilings, key=lambda tile: expected_time(problem, tile, row_groups))
    if problem.m <= tile.m * max(row_groups, 1):  # Each tile of b is then read once, straight from memory.
        tile = replace(tile, stages=min(tile.stages, 1 + mg.cdiv(STREAMED_BYTES, tile.n * SWIZZLE_BYTES)))
    return tile


def candidates(problem: Problem, arch: str, blocks: int, *, may_split: bool) -> Iterator[Tiling]:
    steps = mg.cdiv(problem.k, problem.step)
    band_rows = min(max(BAND_ROWS, BAND_BYTES // (steps * SWIZZLE_BYTES)), problem.m)
    for whole in (_on_blackwell if arch == "sm_100a" else _on_hopper)(problem, blocks):
        tiles = problem.items * mg.cdiv(problem.m, whole.m) * mg.cdiv(problem.n, whole.n)
        # Splits are for filling the card, and none may be left without a step.
        counts = (n for n in SPLITS if may_split and tiles * n <= 4 * blocks and mg.cdiv(steps, n) * (n - 1) < steps)
        band = mg.cdiv(band_rows, whole.cluster_shape[0])
        for splits in (1, *counts):
            yield _with_stages(replace(whole, band=band, splits=splits), problem, arch)


def _with_stages(tile: Tiling, problem: Problem, arch: str) -> Tiling:
    """As many as fit beside the staging buffers."""
    dtype = problem.stored(tile).out_dtype
    staging = 2 * tile.consumers * math.prod(tile.panel(dtype)) * dtype.itemsize
    stage = (tile.m + tile.n // (tile.cluster if arch == "sm_100a" else 1)) * SWIZZLE_BYTES
    return replace(tile, stages=min((SHARED_BYTES - staging) // stage, MOST_STAGES))


def _on_hopper(problem: Problem, blocks: int) -> Iterator[Tiling]:
    """An operand that is not stored with K last is loaded in whole swizzled rows of 64."""
    heights = range(64, 257, 64) if problem.transpose_a else (16, 32, 48, *range(64, 257, 32))
    widths = range(32, 257, 32) if problem.transpose_b else range(64, 257, 64)
    shapes = *itertools.product((128, 64), widths, [False]), *itertools.product(heights, (256, 128, 64), [True])
    for (m, n, swapped), (cluster, side_by_side) in itertools.product(shapes, ((1, False), (2, False), (2, True))):
        tile = Tiling(m, n, problem.step, 0, cluster, 0, blocks, side_by_side, swapped=swapped)
        if tile.registers(problem) <= TILE_REGISTERS:
            yield tile


def _on_blackwell(problem: Problem, blocks: int) -> Iterator[Tiling]:
    return (Tiling(128, n, problem.step, 0, cluster, 0, blocks) for n in (256, 128, 64) for cluster in (2, 1))
