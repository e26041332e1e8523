"""Rules for rings. Each slot has a `full` and an `empty` barrier, and each thread keeps its own place in the ring."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import rings
from mosaicgpu.dialect.passes.phases import Side
from mosaicgpu.dialect.types import RingType
from mosaicgpu.lowering.addresses import Address, Barrier
from mosaicgpu.lowering.clusters import member_rank, pair_leader, team_mask
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray, from_scalar
from mosaicgpu.nvvm import mbarrier, memory, tcgen05, threads
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I32
from mosaicgpu.nvvm.words import Integer, Word


class _Cursor:
    """A slot, and the parity of the lap."""

    def __init__(self, e: Emitter, stages: int, parity: int = 0) -> None:
        self._e, self._stages = e, stages
        self._slot, self._parity = e.variable(I32, I32(0)), e.variable(I32, I32(parity))

    @property
    def slot(self) -> Word:
        return self._e.word(self._e.builder.load(self._slot))

    @property
    def parity(self) -> Word:
        return self._e.word(self._e.builder.load(self._parity))

    def advance(self) -> None:
        e, following = self._e, self.slot + 1
        wraps = e.compare(following, "==", self._stages)
        e.builder.store(e.builder.select(wraps, I32(0), e.value(following)), self._slot)
        e.builder.store(e.builder.xor(self.parity.value, e.builder.zext(wraps, I32)), self._parity)

    def undo_lap(self) -> None:
        self._e.builder.store(self._e.builder.xor(self.parity.value, I32(1)), self._parity)


@dataclass(frozen=True)
class _Ring:
    filling: _Cursor
    acquiring: _Cursor
    releasing: _Cursor


@rule(rings.ring)
def _ring(context: Context, op: Op) -> _Ring:
    e, stages = context.emitter, op["stages"]
    # On a new barrier the phase of parity 1 counts as over, so the first lap finds every slot free.
    return _Ring(_Cursor(e, stages, parity=1), _Cursor(e, stages), _Cursor(e, stages))


def _barrier(context: Context, op: Op, side: str, slot: Integer) -> ir.Value:
    return context.shared_pointer(context.shared_offset((op.operands[0], side), slot))


def _buffers(context: Context, op: Op, slot: Integer) -> list[Address]:
    ring = op.operands[0]
    refs = op.results[: len(ring.type_as(RingType).buffers)]
    return [Address.of_buffer(context, (ring, position), ref.ref, slot) for position, ref in enumerate(refs)]


@rule(rings.produce)
def _produce(context: Context, op: Op, ring: _Ring) -> list[Address | Barrier]:
    slot, use = ring.filling.slot, context.rings[op.operands[0]]
    _wait(context, use.filled, use.consumed, _barrier(context, op, "empty", slot), ring.filling.parity)
    full = _barrier(context, op, "full", slot)
    if use.consumed.collective:
        full = memory.in_block(context.emitter, full, member_rank(context, use.filled.receivers, 0))
    return [*_buffers(context, op, slot), Barrier(full)]


@rule(rings.commit)
def _commit(context: Context, op: Op, ring: _Ring) -> None:
    _signal(context, op, context.rings[op.operands[0]].filled, _barrier(context, op, "full", ring.filling.slot))
    ring.filling.advance()


@rule(rings.acquire)
def _acquire(context: Context, op: Op, ring: _Ring) -> list[Address]:
    slot, use = ring.acquiring.slot, context.rings[op.operands[0]]
    _wait(context, use.consumed, use.filled, _barrier(context, op, "full", slot), ring.acquiring.parity)
    ring.acquiring.advance()
    return _buffers(context, op, slot)


@rule(rings.release)
def _release(context: Context, op: Op, ring: _Ring) -> None:
    _signal(context, op, context.rings[op.operands[0]].consumed, _barrier(context, op, "empty", ring.releasing.slot))
    ring.releasing.advance()


@rule(rings.held)
def _held(context: Context, op: Op, ring: _Ring) -> FragmentedArray:
    ahead, behind = ring.acquiring, ring.releasing
    lap = (ahead.parity ^ behind.parity) * op.operands[0].type_as(RingType).stages
    return from_scalar(context.emitter.value(ahead.slot - behind.slot + lap), op.result.array.dtype)


@rule(rings.drain)
def _drain(context: Context, op: Op, ring: _Ring) -> None:
    use = context.rings[op.operands[0]]
    for _ in range(op.operands[0].type_as(RingType).stages):
        _wait(context, use.filled, use.consumed, _barrier(context, op, "empty", ring.filling.slot), ring.filling.parity)
        ring.filling.advance()
    ring.filling.undo_lap()


def _wait(context: Context, side: Side, other: Side, barrier: ir.Value, parity: Integer) -> None:
    with pair_leader(context, side.collective):
        mbarrier.wait(context.emitter, barrier, parity, among_blocks=other.by_threads)


def _signal(context: Context, op: Op, side: Side, barrier: ir.Value) -> None:
    e, use, team = context.emitter, context.rings[op.operands[0]], side.receivers
    with pair_leader(context, side.collective):
        threads.sync_warp(e)
        if op in use.arriving and side.by_lanes:
            mbarrier.arrive(e, barrier)
        elif op in use.arriving:
            # Lane i tells block i. A single block is told by the lane that announced the bytes of the slot's copies.
            with e.when(threads.elect(e) if team.blocks == 1 else e.compare(context.lane, "<", team.blocks)):
                rank = None if team.is_alone else member_rank(context, team, context.lane)
                target = barrier if rank is None else memory.in_block(e, barrier, rank)
                mbarrier.arrive(e, target, among_blocks=side.by_threads)
        if op in use.committing:
            with context.one_thread():
                tcgen05.commit(e, barrier, team_mask(context, team), side.collective)
