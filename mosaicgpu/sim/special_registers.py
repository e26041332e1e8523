"""The read-only registers that tell a thread where it is, and what time it is."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from mosaicgpu.sim.lanes import LANE_IDS, WARP_SIZE, Array, splat
from mosaicgpu.sim.machine import SM_COUNT, Warp, unflatten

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


def _sm_of(warp: Warp) -> int:
    """Blocks go round the SMs in the order in which they start, so those of a cluster never share one."""
    block = warp.block
    return (block.cluster.number * math.prod(block.launch.cluster) + block.rank) % SM_COUNT


SPECIAL_REGISTERS: dict[str, Reader] = {
    **{f"{name}.{'xyz'[axis]}": _component(vector, axis) for name, vector in _VECTORS.items() for axis in range(3)},
    "%laneid": lambda warp: LANE_IDS,
    "%warpid": lambda warp: warp.index,
    "%nwarpid": lambda warp: 64,
    "%smid": _sm_of,
    "%nsmid": lambda warp: SM_COUNT,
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

# Each clock register is a field of one counter: its lowest bit, and its width.
CLOCKS = {
    **dict.fromkeys(("%clock", "%globaltimer_lo"), (0, 32)),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), (32, 32)),
    **dict.fromkeys(("%clock64", "%globaltimer"), (0, 64)),
}
_TICKS_PER_READ = 1000  # Large, so that a loop that waits for a deadline soon ends.


def read_clock(warp: Warp, name: str) -> Array:
    """Time passes only when someone looks."""
    warp.block.launch.time += _TICKS_PER_READ
    lowest_bit, bits = CLOCKS[name]
    return splat(warp.block.launch.time >> lowest_bit, bits)
