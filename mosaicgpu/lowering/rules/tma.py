"""Rules for TMA copies. One thread of the group issues each."""

from __future__ import annotations

import operator

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import tma
from mosaicgpu.dialect.types import BarrierType
from mosaicgpu.lowering.clusters import peer_mask, place_in_cluster
from mosaicgpu.lowering.context import Context, TensorMap, rule
from mosaicgpu.lowering.rules.sync import Barrier
from mosaicgpu.lowering.transfer import Address
from mosaicgpu.nvvm import mbarrier
from mosaicgpu.nvvm import tma as instructions


def copy_of(op: Op) -> tuple[tma.Copy, TensorMap]:
    if op.kind is tma.load:
        copy = tma.plan_copy(op.operands[0], op.operands[1], tma.multicast_blocks(op.scope, op["multicast"]))
    else:
        copy = tma.plan_copy(op.operands[1], op.operands[0])
    return copy, TensorMap(copy.window.root, copy.boxes.box, copy.shared.swizzle)


@rule(tma.load)
def _load(context: Context, op: Op, source: Address, destination: Address, barrier: Barrier) -> None:
    e, axis, (copy, tensor_map) = context.emitter, op["multicast"], copy_of(op)
    blocks = tma.multicast_blocks(op.scope, axis)
    with context.one_thread():
        # Clipped elements arrive as zeros and count too, as do the shares that other blocks send.
        of_ring = op.operands[2].type_as(BarrierType).of_ring
        mbarrier.expect_bytes(e, barrier.pointer, copy.shared.nbytes, arrive=not of_ring)
        receivers = peer_mask(context, axis) if blocks > 1 else None
        for block in range(blocks):
            with e.when(e.compare(place_in_cluster(context, axis), "==", block) if blocks > 1 else None):
                for corner in copy.boxes.corners[block::blocks]:
                    box = context.shared_pointer(destination.offset + copy.shared.offset(corner))
                    at = list(map(operator.add, source.starts, corner))
                    instructions.load(e, context.tensor_maps[tensor_map], at, box, barrier.pointer, receivers)


@rule(tma.store)
def _store(context: Context, op: Op, source: Address, destination: Address) -> None:
    e, (copy, tensor_map) = context.emitter, copy_of(op)
    with context.one_thread():
        for corner in copy.boxes.corners:
            box = context.shared_pointer(source.offset + copy.shared.offset(corner))
            at = list(map(operator.add, destination.starts, corner))
            instructions.store(e, box, context.tensor_maps[tensor_map], at)
        instructions.commit(e)


@rule(tma.store_wait)
def _store_wait(context: Context, op: Op) -> None:
    # Threads that issued nothing have nothing to wait for, so this needs no branch.
    instructions.wait(context.emitter, op["pending"], reads_only=op["reads_only"])
