"""Rules for barriers and fences."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import sync
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.nvvm import mbarrier, threads
from mosaicgpu.nvvm.types import I32


@dataclass(frozen=True)
class Barrier:
    pointer: ir.Value
    parity: ir.Value | None = None  # A variable: the phase that this thread waits for next. A ring keeps its own.


@rule(sync.sync_threads)
def _sync_threads(context: Context, op: Op) -> None:
    context.sync()


@rule(sync.async_fence)
def _async_fence(context: Context, op: Op) -> None:
    threads.fence_async_proxy(context.emitter, covers_global=op["covers_global"])


@rule(sync.sync_cluster)
def _sync_cluster(context: Context, op: Op) -> None:
    threads.sync_cluster(context.emitter)


@rule(sync.barrier)
def _barrier(context: Context, op: Op) -> Barrier:
    return Barrier(context.shared_pointer(context.shared_offset(op.result)), context.emitter.variable(I32, I32(0)))


@rule(sync.arrive)
def _arrive(context: Context, op: Op, barrier: Barrier) -> None:
    with context.one_thread():
        mbarrier.arrive(context.emitter, barrier.pointer)


@rule(sync.wait)
def _wait(context: Context, op: Op, barrier: Barrier) -> None:
    e = context.emitter
    parity = e.word(e.builder.load(barrier.parity))
    mbarrier.wait(e, barrier.pointer, parity)
    e.builder.store(e.value(parity ^ 1), barrier.parity)
