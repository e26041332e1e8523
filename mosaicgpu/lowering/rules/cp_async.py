"""Rules for cp.async."""

from __future__ import annotations

from typing import Any

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import cp_async
from mosaicgpu.dialect.types import BarrierKind, BarrierType
from mosaicgpu.layouts.transfer import Transfer
from mosaicgpu.lowering import transfer
from mosaicgpu.lowering.addresses import Address, Site, places
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.masks import covers_whole_vectors, predicate_at, splits_no_vector
from mosaicgpu.lowering.rules.access import checked_site
from mosaicgpu.nvvm import cp_async as instructions
from mosaicgpu.nvvm import mbarrier
from mosaicgpu.nvvm.types import register_type


@rule(cp_async.load)
def _load(context: Context, op: Op, source: Address, destination: Address, *rest: Any) -> None:
    e, (in_global, in_shared), barrier = context.emitter, op.operands[:2], cp_async.barrier_of(op.operands)
    moved, indices = cp_async.moved_type(op), op.operands[2 : 2 + len(op["indexed"])]
    read, operands = checked_site(context, op, source, rest, moved, indices)
    written, mask = Site(destination, in_shared.ref.memory), operands.mask
    plan = cp_async.plan_copy(in_global, in_shared, indices, op["indexed"], moved.layout)
    with e.when(context.is_owner(moved.layout)):
        if mask is None or covers_whole_vectors(mask, plan):
            _copy(context, read, written, plan, mask)
        else:
            # An instruction reads all of its bytes or none, so a thread whose mask cuts one copies by hand.
            with e.builder.if_else(splits_no_vector(e.builder, mask, plan)) as (whole, split):
                with whole:
                    _copy(context, read, written, plan, mask)
                with split:
                    zeros = FragmentedArray.build(moved, lambda _: register_type(moved.dtype)(None))
                    transfer.store_as(context, written, transfer.load(context, read, moved, mask, zeros), plan)
    if barrier is not None:
        instructions.hold_open(e, rest[-1].pointer)
        if barrier.type_as(BarrierType).kind is not BarrierKind.SLOT:
            context.sync()  # Every thread must hold the phase open before the arrival that could end it.
            with context.one_thread():
                mbarrier.arrive(e, rest[-1].pointer)
    if op["commit"]:
        instructions.commit(e)


def _copy(context: Context, read: Site, written: Site, plan: Transfer, mask: FragmentedArray | None) -> None:
    nbytes = len(plan.offsets) * written.memory.bits // 8
    for source, target in zip(places(context, read, plan), places(context, written, plan), strict=True):
        instructions.copy(context.emitter, source.pointer, target.pointer, nbytes, predicate_at(mask, source.corner))


@rule(cp_async.commit)
def _commit(context: Context, op: Op) -> None:
    instructions.commit(context.emitter)


@rule(cp_async.wait)
def _wait(context: Context, op: Op) -> None:
    instructions.wait(context.emitter, op["pending"])
