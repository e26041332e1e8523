"""What a kernel is asked to multiply, and how it cuts that up."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.hardware import WARPGROUP_ROWS
from mosaicgpu.kernels.transposed import operand_buffer

SWIZZLE_BYTES = 128
WARPGROUP_THREADS = 128
TILE_REGISTERS = 200  # Of a consumer's 232. Addresses and counters need the others.


@dataclass(frozen=True)
class Problem:
    """`items` products of a[m,k] and b[k,n]."""

    m: int
    n: int
    k: int
    a_dtype: Any
    b_dtype: Any
    out_dtype: Any
    transpose_a: bool = False
    transpose_b: bool = False
    items: int = 1
    promotes: bool = False  # Whether each step's sums leave the tensor cores, whose fp8 sums keep few bits.

    @property
    def sum_dtype(self) -> Any:
        return sum_type(self.a_dtype)

    @property
    def step(self) -> int:
        """The elements along K that fill a swizzled row."""
        return SWIZZLE_BYTES // np.dtype(self.a_dtype).itemsize

    def stored(self, tile: Tiling) -> Problem:
        """As the kernel that multiplies sees it: the parts of a split product are stored unrounded."""
        return replace(self, out_dtype=self.sum_dtype) if tile.splits > 1 else self


@dataclass(frozen=True)
class Tiling:
    """A block multiplies [m,k] by [k,n] at each step."""

    m: int
    n: int
    k: int
    stages: int
    cluster: int  # Blocks that share the tiles of one operand. One above the other, they share those of b.
    band: int  # Rows of clusters that sweep the columns together, so that their operands stay in L2.
    blocks: int  # The most that run at once.
    side_by_side: bool = False  # The blocks of a cluster share a instead.
    splits: int = 1  # The parts of K, each with a result of its own.
    swapped: bool = False  # Whether Hopper computes the tile's transpose, so that `m` can be any multiple of 8.

    @property
    def consumers(self) -> int:
        return 1 if (self.n if self.swapped else self.m) == WARPGROUP_ROWS else 2

    @property
    def share(self) -> tuple[int, int]:
        """The part of the tile that each of Hopper's consumers takes."""
        return (self.m, self.n // self.consumers) if self.swapped else (self.m // self.consumers, self.n)

    @property
    def cluster_shape(self) -> tuple[int, int]:
        """The part of the result that one cluster takes at a time."""
        return (self.m, self.n * self.cluster) if self.side_by_side else (self.m * self.cluster, self.n)

    def block_corner(self, row: Any, col: Any) -> tuple[Any, Any]:
        """Where this block's tile starts, given where its cluster's does."""
        place = mg.index_in_cluster(0)
        return (row, col + place * self.n) if self.side_by_side else (row + place * self.m, col)

    def panel(self, dtype: Any) -> tuple[int, int]:
        """How much of a share is staged at a time: one swizzled row across, but never only some warps' columns."""
        rows, cols = self.share
        width = WARPGROUP_ROWS if self.swapped else math.gcd(cols, SWIZZLE_BYTES // np.dtype(dtype).itemsize)
        return math.gcd(rows, WARPGROUP_ROWS), width

    def registers(self, problem: Problem) -> int:
        """Those in which each of a Hopper consumer's threads keeps its sums."""
        return math.prod(self.share) // WARPGROUP_THREADS * (2 if problem.promotes else 1)

    def has_room_to_overlap(self, problem: Problem) -> bool:
        """Whether a rounded tile fits in registers beside the sums. A thread's bytes pack only in pairs."""
        rounded = math.prod(self.share) // WARPGROUP_THREADS * max(problem.out_dtype.itemsize, 2) // 4
        return not problem.promotes and self.registers(problem) + rounded <= TILE_REGISTERS

    def buffers(self, problem: Problem, b_shares: int = 1) -> tuple[mg.Buffer, mg.Buffer]:
        return (
            operand_buffer(self.m, self.k, problem.a_dtype, problem.transpose_a),
            operand_buffer(self.k, self.n // b_shares, problem.b_dtype, problem.transpose_b),
        )


def sum_type(operand_dtype: Any) -> Any:
    return np.dtype(np.int32 if np.issubdtype(operand_dtype, np.integer) else np.float32)
