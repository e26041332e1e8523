"""The read-only registers that tell a thread where it is."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from mosaicgpu.sim.lanes import LANE_IDS, WARP_SIZE
from mosaicgpu.sim.machine import Warp, unflatten

Reader = Callable[[Warp], Any]  # Gives an integer, or one for each lane.

_VECTORS: dict[str, Reader] = {
    "%tid": lambda warp: unflatten(warp.index * WARP_SIZE + LANE_IDS, warp.block.launch.block),
    "%ntid": lambda warp: warp.block.launch.block,
    "%ctaid": lambda warp: warp.block.index,
    "%nctaid": lambda warp: warp.block.launch.grid,
    "%cluster_ctaid": lambda warp: warp.block.index_in_cluster,
    "%cluster_nctaid": lambda warp: warp.block.launch.cluster,
    "%clusterid": lambda warp: warp.block.cluster.index,
    "%nclusterid": lambda warp: warp.block.launch.cluster_grid,
}


def _component(vector: Reader, axis: int) -> Reader:
    return lambda warp: vector(warp)[axis]


SPECIAL_REGISTERS: dict[str, Reader] = {
    **{f"{name}.{'xyz'[axis]}": _component(vector, axis) for name, vector in _VECTORS.items() for axis in range(3)},
    "%laneid": lambda warp: LANE_IDS,
    "%warpid": lambda warp: warp.index,
    "%cluster_ctarank": lambda warp: warp.block.rank,
    "%cluster_nctarank": lambda warp: math.prod(warp.block.launch.cluster),
    "%dynamic_smem_size": lambda warp: warp.block.launch.shared_bytes,
    "%lanemask_eq": lambda warp: 1 << LANE_IDS,
    "%lanemask_lt": lambda warp: (1 << LANE_IDS) - 1,
    "%lanemask_le": lambda warp: (2 << LANE_IDS) - 1,
    "%lanemask_gt": lambda warp: -(2 << LANE_IDS),
    "%lanemask_ge": lambda warp: -(1 << LANE_IDS),
    "WARP_SZ": lambda warp: WARP_SIZE,
}
