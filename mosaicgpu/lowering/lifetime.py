"""What a block does before and after a kernel's body: it sets up barriers, and takes and returns tensor memory."""

from __future__ import annotations

from mosaicgpu.dialect.ops import barriers, rings
from mosaicgpu.dialect.passes.allocation import TENSOR_ADDRESS_KEY
from mosaicgpu.dialect.passes.clusters import ends_reaching_peers
from mosaicgpu.lowering.context import Context
from mosaicgpu.nvvm import mbarrier, tcgen05, tensor_maps, threads
from mosaicgpu.nvvm.types import I32


def set_up(context: Context, reaches_peers: bool) -> None:
    e, tensor, arrivals = context.emitter, context.tensor, _arrivals(context)
    if not (arrivals or reaches_peers or tensor.columns):
        return
    with context.one_thread():
        for tensor_map in context.tensor_maps.values():
            tensor_maps.prefetch(e, tensor_map)
        for owner, count in arrivals.items():
            allocation = context.shared.allocations[owner]
            for offset in range(allocation.offset, allocation.offset + allocation.nbytes, allocation.stride):
                mbarrier.initialize(e, context.shared_pointer(offset), count)
        mbarrier.fence_initialization(e)
    if not tensor.columns:
        # A block's shared memory exists only once it has started. The fence above releases all that there is to.
        _meet(context, reaches_peers, relaxed=True)
        return
    if tensor.collective:
        threads.sync_cluster(e)  # A pair allocates together, so both blocks must have started.
    where = context.shared_pointer(context.shared_offset(TENSOR_ADDRESS_KEY))
    with context.first_warp():
        tcgen05.allocate(e, where, tensor.columns, tensor.collective)
    _meet_fenced(context, reaches_peers)
    context.tensor_base = threads.uniform(e, e.word(e.builder.load(where, typ=I32, align=4)))


def tear_down(context: Context, reaches_peers: bool) -> None:
    tensor = context.tensor
    if tensor.columns:
        _meet_fenced(context, reaches_peers)
        with context.first_warp():
            tcgen05.release(context.emitter, context.tensor_base, tensor.columns, tensor.collective)
    elif reaches_peers and ends_reaching_peers(context.kernel):
        threads.sync_cluster(context.emitter)  # A block's shared memory must outlive all that its peers send to it.


def _arrivals(context: Context) -> dict[object, int]:
    """Every barrier is initialised once, wherever it is declared, before any thread can use it."""
    arrivals = dict[object, int]()
    for op in context.kernel.body.walk():
        if op.kind is barriers.barrier:
            arrivals[op.result] = op["arrivals"]
        elif op.kind is rings.ring:
            use = context.rings[op.result]
            arrivals[op.result, "full"], arrivals[op.result, "empty"] = use.filled.arrivals, use.consumed.arrivals
    return arrivals


def _meet(context: Context, whole_cluster: bool, *, relaxed: bool = False) -> None:
    if whole_cluster:
        threads.cluster_arrive(context.emitter, relaxed=relaxed)
        threads.cluster_wait(context.emitter)
    else:
        context.sync()


def _meet_fenced(context: Context, whole_cluster: bool) -> None:
    tcgen05.fence(context.emitter, after_sync=False)
    _meet(context, whole_cluster)
    tcgen05.fence(context.emitter, after_sync=True)
