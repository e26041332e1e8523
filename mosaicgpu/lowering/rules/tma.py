"""Rules for TMA copies. One thread of the group issues each."""

from __future__ import annotations

import operator

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import tma
from mosaicgpu.dialect.types import BarrierType
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.lowering.addresses import Address
from mosaicgpu.lowering.clusters import peer_mask, place_in_cluster
from mosaicgpu.lowering.context import Context, TensorMap, rule
from mosaicgpu.lowering.rules.sync import Barrier
from mosaicgpu.nvvm import mbarrier
from mosaicgpu.nvvm import tma as instructions
from mosaicgpu.nvvm.types import I64
from mosaicgpu.nvvm.words import Integer


def copy_of(op: Op) -> tuple[tma.Copy, TensorMap]:
    if op.kind is tma.load:
        copy = tma.plan_copy(op.operands[0], op.operands[1], tma.multicast_blocks(op.scope, op["multicast"]))
    else:
        copy = tma.plan_copy(op.operands[1], op.operands[0])
    return copy, TensorMap(copy.window.root, copy.boxes.box, copy.shared.swizzle)


def _coordinates(context: Context, address: Address, corner: Coord) -> list[Integer]:
    """A start beyond 32 bits is clamped, not cut, so that its box still lies outside the array."""
    e, coordinates = context.emitter, list(map(operator.add, address.starts, corner))
    for axis, at in enumerate(coordinates):
        if isinstance(at, int):
            coordinates[axis] = max(-tma.MAX_EXTENT, min(at, tma.MAX_EXTENT))
        elif at.bits == 64:
            below = e.intrinsic("smin.i64", I64, at.value, I64(tma.MAX_EXTENT))
            coordinates[axis] = e.word(e.intrinsic("smax.i64", I64, below, I64(-tma.MAX_EXTENT)))
    return coordinates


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
                    at = _coordinates(context, source, corner)
                    instructions.load(e, context.tensor_maps[tensor_map], at, box, barrier.pointer, receivers)


@rule(tma.store)
def _store(context: Context, op: Op, source: Address, destination: Address) -> None:
    e, (copy, tensor_map) = context.emitter, copy_of(op)
    with context.one_thread():
        for corner in copy.boxes.corners:
            box = context.shared_pointer(source.offset + copy.shared.offset(corner))
            instructions.store(e, box, context.tensor_maps[tensor_map], _coordinates(context, destination, corner))
        instructions.commit(e)


@rule(tma.store_wait)
def _store_wait(context: Context, op: Op) -> None:
    # Threads that issued nothing have nothing to wait for, so this needs no branch.
    instructions.wait(context.emitter, op["pending"], reads_only=op["reads_only"])
