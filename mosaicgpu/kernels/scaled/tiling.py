"""How the block-scaled matmul cuts up its work."""

from __future__ import annotations

from dataclasses import dataclass

import mosaicgpu as mg
from mosaicgpu.kernels.hardware import next_power_of_two
from mosaicgpu.kernels.padding import GRANULE
from mosaicgpu.kernels.scaled.formats import Scaled, has_scaled_mma

WARPS = 4  # That multiply, in a block.
MAX_ROWS, MAX_COLUMNS = 128, 64
WARP_SUMS = 2048  # 64 to a thread, which leaves registers for as many partial sums.
STEP_WORK = 2**20  # A step is unrolled, so its M N K stays below this.
RING_BYTES = 104 * 1024  # Two blocks then fit on a multiprocessor.


@dataclass(frozen=True)
class ScaledTiling:
    m: int
    n: int
    k: int
    stages: int
    groups: int  # Each multiplies its own part of a tile's K.
    blocks: int  # The most that run at once.

    @property
    def warps(self) -> int:
        """Of one group."""
        return WARPS // self.groups


def choose_tiling(a: Scaled, b: Scaled, arch: str | None) -> ScaledTiling:
    """A thin product is bound by the widening of a, so its rows go evenly to all blocks, and its K to their warps."""
    # Where the rows are innermost, a tile needs 32 bytes of them to be swizzled.
    m_step, n_step = (least if x.k_major else 256 // x.bits for x, least in ((a, 16), (b, 8)))
    n, blocks = min(MAX_COLUMNS, max(n_step, next_power_of_two(b.rows))), 2 * mg.multiprocessor_count(arch)
    if native := has_scaled_mma(a, b, arch):
        m, groups = MAX_ROWS, 1
    elif n == MAX_COLUMNS:
        m, groups = MAX_ROWS if a.rows > MAX_ROWS // 2 else MAX_ROWS // 2, 1
    else:
        rounds = mg.cdiv(a.rows, blocks * min(MAX_ROWS, WARP_SUMS // n))
        # With under 2 n rows, b would be most of the load.
        share = max(mg.cdiv(a.rows, blocks * rounds), min(a.rows, 2 * n))
        m, groups = m_step * mg.cdiv(share, m_step), WARPS

    def stages(k: int) -> int:
        return min(4, RING_BYTES // (k * (m * a.bits + n * b.bits) // 8 + GRANULE * (m + n)))

    # Each scaled MMA is waited for, so its steps are longer.
    k, work = max(64, 32 * groups), STEP_WORK * (4 if native else 1)
    while k < min(a.k, GRANULE * a.block, GRANULE * b.block) and 2 * k * m * n < work and stages(2 * k) > 1:
        k *= 2
    return ScaledTiling(m, n, k, stages(k), groups, blocks)
