"""What happens when lanes, warps and blocks exit."""

from __future__ import annotations

from mosaicgpu.sim.asynchronous import BulkLoad, BulkStore, Pieces
from mosaicgpu.sim.lanes import ALL_LANES
from mosaicgpu.sim.machine import Block, Warp
from mosaicgpu.sim.reports import block_error


def exit_lanes(warp: Warp, lanes: int) -> None:
    """Barriers for a whole warp, block or cluster stop counting on threads that exit."""
    block = warp.block
    warp.alive &= ~lanes
    if not warp.alive:
        block.running_warps -= 1
        block.launch.milestones += 1
    for lane_barrier in (block.cluster.barrier, *warp.lane_barriers.values()):
        lane_barrier.arrive(warp, lanes)
    for barrier in block.barriers.values():
        barrier.update(warp)
    if not block.running_warps:
        _exit_block(block)


def _exit_block(block: Block) -> None:
    """The block's shared memory goes to another block, so no copy may still be using it."""
    for barrier in block.mbarriers.values():
        for load in barrier.loads:
            hint = f"wait on {barrier} before the block exits, and count each load among its arrivals."
            _refuse_exit(block, load, f"{load.kind} into", load.destination, hint)
    for barrier in (barrier for peer in block.cluster.blocks for barrier in peer.mbarriers.values()):
        for load in barrier.loads:
            if load.source.region is block.shared:
                hint = f"keep the block alive until {barrier.block} has waited on {barrier}."
                _refuse_exit(block, load, "TMA copy from", load.source, hint)
    for warp in block.warps:
        for store in warp.unread_stores:
            _refuse_exit(
                block, store, "TMA store from", store.source, "commit the store and wait until it has been read."
            )
        for store, _ in warp.unwritten_stores.retire(ALL_LANES, 0):
            store.write()


def _refuse_exit(block: Block, copy: BulkLoad | BulkStore, kind: str, shared: Pieces, hint: str) -> None:
    place = shared.region.describe(int(shared.offsets.min()))
    raise block_error(f"a block exits with a {kind} {place} still in flight", block, copy.origin, hint)
