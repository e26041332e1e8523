"""The rule for another block's shared memory and barriers."""

from __future__ import annotations

import math
from dataclasses import replace

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import peers
from mosaicgpu.lowering import bounds
from mosaicgpu.lowering.addresses import Address, Barrier
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import memory


@rule(peers.peer)
def _peer(context: Context, op: Op, own: Address | Barrier, *place: FragmentedArray) -> Address | Barrier:
    e, cluster = context.emitter, op.scope.launch.cluster
    extents = cluster if len(place) > 1 else (math.prod(cluster),)
    rank = sum(
        bounds.in_range(context, index, f"A place in a cluster of {cluster}", extents[axis] - 1)
        * math.prod(extents[:axis])
        for axis, index in enumerate(place)
    )
    if isinstance(own, Barrier):
        return Barrier(memory.in_block(e, own.pointer, rank))
    return replace(own, base=memory.in_block(e, own.base, rank))
