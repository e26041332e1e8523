"""Rules for fences, and for the meetings of a group or a cluster."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import sync
from mosaicgpu.lowering import journal
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.nvvm import memory, threads


@rule(sync.sync_threads)
@journal.noted
def _sync_threads(context: Context, op: Op) -> None:
    context.sync()


@rule(sync.async_fence)
@journal.noted
def _async_fence(context: Context, op: Op) -> None:
    threads.fence_async_proxy(context.emitter, covers_global=op["covers_global"])


@rule(sync.memory_fence)
@journal.noted
def _memory_fence(context: Context, op: Op) -> None:
    """A thread's fence also covers what it has met, so between two meetings it serves whichever thread signals."""
    context.sync()
    memory.fence(context.emitter, op["among"])
    context.sync()


@rule(sync.sync_cluster)
@journal.noted
def _sync_cluster(context: Context, op: Op) -> None:
    threads.sync_cluster(context.emitter)


@rule(sync.cluster_arrive)
@journal.noted
def _cluster_arrive(context: Context, op: Op) -> None:
    threads.cluster_arrive(context.emitter)


@rule(sync.cluster_wait)
@journal.noted
def _cluster_wait(context: Context, op: Op) -> None:
    threads.cluster_wait(context.emitter)
