"""Ranks of the blocks in a cluster. Axis 0 varies fastest."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mosaicgpu.lowering.context import Context
from mosaicgpu.nvvm import threads
from mosaicgpu.nvvm.types import I32
from mosaicgpu.nvvm.words import Integer


def place_in_cluster(context: Context, axis: int) -> Integer:
    alone = context.kernel.launch.cluster[axis] == 1
    return 0 if alone else threads.special_register(context.emitter, f"cluster.ctaid.{'xyz'[axis]}")


def peer_rank(context: Context, axes: Sequence[int], peer: Integer) -> Integer:
    """The rank of block number `peer` among those that differ from this one only along `axes`."""
    cluster = context.kernel.launch.cluster
    rank: Integer = 0
    for axis, extent in enumerate(cluster):
        if axis in axes:
            place, peer = peer % extent, peer // extent
        else:
            place = place_in_cluster(context, axis)
        rank += place * math.prod(cluster[:axis])
    return rank


def peer_mask(context: Context, axis: int) -> Integer:
    """One bit for the rank of each block in this one's line along `axis`."""
    cluster = context.kernel.launch.cluster
    line = sum(1 << place * math.prod(cluster[:axis]) for place in range(cluster[axis]))
    return context.emitter.word(I32(line)) << peer_rank(context, [axis], 0)
