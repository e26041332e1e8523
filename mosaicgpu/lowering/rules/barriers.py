"""Rules for mbarriers and named barriers."""

from __future__ import annotations

from dataclasses import replace

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import barriers
from mosaicgpu.dialect.passes.allocation import BARRIER_BYTES
from mosaicgpu.dialect.types import BarrierType
from mosaicgpu.lowering import bounds
from mosaicgpu.lowering.addresses import Barrier
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import mbarrier, threads
from mosaicgpu.nvvm.types import I32, I64
from mosaicgpu.nvvm.words import Integer
from mosaicgpu.targets import WARP_LANES


@rule(barriers.barrier)
def _barrier(context: Context, op: Op) -> Barrier:
    type = I32 if (op["count"] or 1) <= I32.width else I64
    return Barrier(context.shared_pointer(context.shared_offset(op.result)), context.emitter.variable(type, type(0)))


@rule(barriers.named_barrier)
def _named_barrier(context: Context, op: Op) -> Integer:
    return context.named_barriers[op.result]


@rule(barriers.index)
def _index(context: Context, op: Op, first: Barrier | Integer, position: FragmentedArray) -> Barrier | Integer:
    array = op.operands[0]
    index = bounds.in_range(
        context, position, f"An index of `{array.name}`", (array.type_as(BarrierType).count or 1) - 1
    )
    if not isinstance(first, Barrier):
        return first + index
    return replace(first, pointer=context.emitter.offset(first.pointer, index * BARRIER_BYTES), bit=index)


@rule(barriers.arrive)
def _arrive(context: Context, op: Op, barrier: Barrier) -> None:
    with context.one_thread():
        mbarrier.arrive(context.emitter, barrier.pointer, op["count"], among_blocks=_among_blocks(context, op))


@rule(barriers.expect)
def _expect(context: Context, op: Op, barrier: Barrier, nbytes: FragmentedArray) -> None:
    count = bounds.in_range(context, nbytes, "The bytes that a barrier expects", barriers.MAX_BYTES)
    with context.one_thread():
        mbarrier.expect_bytes(context.emitter, barrier.pointer, count, arrive=False)


@rule(barriers.wait)
def _wait(context: Context, op: Op, barrier: Barrier, stated: FragmentedArray | None = None) -> None:
    e = context.emitter
    parities = e.word(e.builder.load(barrier.parities))
    counted = parities >> barrier.bit & 1
    parity = counted if stated is None else context.index(stated).resized(parities.bits) & 1
    mbarrier.wait(e, barrier.pointer, parity, among_blocks=_among_blocks(context, op))
    flips = e.word(e.value(counted ^ parity ^ 1, parities.value.type))
    e.builder.store(e.value(parities ^ flips << barrier.bit, parities.value.type), barrier.parities)


def _among_blocks(context: Context, op: Op) -> bool:
    """Only a barrier on which other blocks arrive pays for ordering across the cluster."""
    return barriers.declaration_of(op.operands[0]) in context.shared_with_peers


@rule(barriers.named_arrive)
def _named_arrive(context: Context, op: Op, number: Integer) -> None:
    threads.arrive_named(context.emitter, number, barriers.warps_of(op.operands[0]) * WARP_LANES)


@rule(barriers.named_wait)
def _named_wait(context: Context, op: Op, number: Integer) -> None:
    threads.sync_named(context.emitter, number, barriers.warps_of(op.operands[0]) * WARP_LANES)
