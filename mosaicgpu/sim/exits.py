"""What happens when lanes, warps and blocks exit."""

from __future__ import annotations

from mosaicgpu.sim.asynchronous import Pieces
from mosaicgpu.sim.checks.accesses import Site, Step
from mosaicgpu.sim.lanes import ALL_LANES, first_lane
from mosaicgpu.sim.machine import Block, Warp
from mosaicgpu.sim.reports import block_error
from mosaicgpu.sim.text.syntax import Origin


def exit_lanes(warp: Warp, lanes: int, origin: Origin) -> None:
    """Barriers for a whole warp, block or cluster stop counting on threads that exit."""
    block = warp.block
    warp.alive &= ~lanes
    warp.observer.gone |= lanes
    if not warp.alive:
        block.running_warps -= 1
        block.departed = block.departed.join(warp.observer.release(ALL_LANES))
        block.launch.milestones += 1
    for lane_barrier in (block.cluster.barrier, *warp.lane_barriers.values()):
        lane_barrier.arrive(warp, lanes)
    for barrier in block.barriers.values():
        barrier.update(warp)
    if not block.running_warps:
        _finish_copies(block)
        _check_deallocated(block)
        for other in block.warps:
            _check_finished(other)
        block.visitors.check_exit(block.departed, Step(Site("exit", origin), warp.observer.actor))


def _finish_copies(block: Block) -> None:
    """The block's shared memory goes to another block, so no copy may still be using it."""
    for barrier in block.mbarriers.values():
        for load in barrier.loads:
            hint = f"wait on {barrier} before the block exits, and count each load among its arrivals."
            _refuse_exit(block, load.site, "into", load.destination, hint)
    for barrier in (barrier for peer in block.cluster.blocks for barrier in peer.mbarriers.values()):
        for load in barrier.loads:
            for direction, side in (("from", load.source), ("into", load.destination)):
                if side.region is block.shared:
                    hint = f"keep the block alive until {barrier.block} has waited on {barrier}."
                    _refuse_exit(block, load.site, direction, side, hint)
    for warp in block.warps:
        for store in warp.unread_stores:
            _refuse_exit(block, store.site, "from", store.source, "commit the store and wait until it has been read.")
        for store, _ in warp.unwritten_stores.retire(ALL_LANES, 0):
            store.write()


def _check_deallocated(block: Block) -> None:
    """Nothing else frees tensor memory, so later blocks on the SM would wait for it for ever."""
    member = block.rank % block.launch.program.cta_group
    if (pipeline := block.cluster.pipelines.get(block.rank - member)) is not None:
        for request in (requests[member] for requests in pipeline.allocator.held.values()):
            message = f"a block exits with {request.count} columns of tensor memory still allocated"
            hint = "free them with tcgen05.dealloc on every path, once all work on them is over."
            raise block_error(message, block, request.use.site.origin, hint)


def _refuse_exit(block: Block, site: Site, direction: str, shared: Pieces, hint: str) -> None:
    place = shared.region.describe_element(int(shared.offsets.min()))
    message = f"a block exits with a {site.noun} {direction} {place} still in flight"
    raise block_error(message, block, site.origin, hint)


def _check_finished(warp: Warp) -> None:
    block = warp.block

    def report(site: Site, place: str = "") -> None:
        message = f"a block exits with a {site.noun}{place} still in flight"
        block.launch.findings.report(block_error(message, block, site.origin, f"{site.wait} before the block exits."))

    for site in warp.warpgroup.sites_in_flight():
        report(site)
    for copy in warp.lane_copies:
        if copy.in_flight:
            offset = int(copy.destinations[first_lane(copy.in_flight)]) - block.shared.base
            report(copy.site, f" into {block.shared.describe_element(offset)}")
