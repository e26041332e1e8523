"""mbarrier instructions."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.addressing import locate_shared
from mosaicgpu.sim.barriers import MBarrier
from mosaicgpu.sim.closures import Outcome, Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import WARP_SIZE, flags_of
from mosaicgpu.sim.machine import Block, Warp
from mosaicgpu.sim.waits import Reason, Wait

# The state lives in an `MBarrier`. Its eight bytes hold this mark, so that overwriting them does not go unnoticed.
_MARK = b"mbarrier"


def mbarrier_at(block: Block, offset: int) -> MBarrier:
    barrier = block.mbarriers.get(offset)
    if barrier is None:
        block.shared.check("mbarrier access", offset, 8, 8)
        raise Fault(
            f"{block.shared.describe_barrier(offset)} of {block} is not initialised",
            hint="initialise it, then synchronise all its users (the cluster, if other blocks signal it).",
        )
    if block.shared.contents(offset, 8) != _MARK:
        raise Fault(f"{barrier} of {block} has been overwritten by a store or a copy")
    return barrier


def _own(warp: Warp, space: str, address: int) -> int:
    block, offset = locate_shared(warp, space, address)
    if block is not warp.block:
        raise Fault(f"another block's mbarrier can only be signalled, and this one belongs to {block}")
    return offset


def own_mbarrier(warp: Warp, space: str, address: int) -> MBarrier:
    return mbarrier_at(warp.block, _own(warp, space, address))


def _modifiers(d: Decoder, *orderings: str, remote: bool = False) -> str:
    d.choice("b64")
    if d.option(*orderings):  # An ordering and a scope come together or not at all.
        d.choice("cta", "cluster")
    return d.space("shared", "shared::cluster") if remote else d.space("shared")


@decodes("mbarrier.init")
def _initialise(d: Decoder) -> Run:
    space = _modifiers(d)
    place, count = d.operands(2)
    address, slot = d.address(place, space), d.source(count, "u32")

    def run(warp: Warp) -> None:
        block = warp.block
        for where, arrivals in zip(address(warp).tolist(), warp.values(slot).tolist(), strict=True):
            offset = _own(warp, space, where)
            block.shared.check("mbarrier", offset, 8, 8)
            _discard(block, offset)
            block.mbarriers[offset] = MBarrier(block, offset, arrivals)
            block.shared.write(np.array([offset]), 8, np.frombuffer(_MARK, np.uint8))

    return run


def _discard(block: Block, offset: int) -> None:
    barrier = block.mbarriers.pop(offset, None)
    if barrier is not None and barrier.loads:
        raise Fault(f"{barrier} is discarded while a {barrier.loads[0].kind} that reports to it is in flight")


@decodes("mbarrier.inval")
def _invalidate(d: Decoder) -> Run:
    space = _modifiers(d)
    address = d.address(d.operands(1)[0], space)

    def run(warp: Warp) -> None:
        for where in set(address(warp).tolist()):
            _discard(warp.block, own_mbarrier(warp, space, where).offset)

    return run


@decodes("mbarrier.arrive", "mbarrier.arrive_drop")
def _arrive(d: Decoder) -> Run:
    space = _modifiers(d, "release", "relaxed", remote=True)
    expects, must_not_complete, drops = d.flag("expect_tx"), d.flag("noComplete"), d.name.endswith("drop")
    target, place, amount = d.operands(3 if expects or must_not_complete else 2, 3)
    if space == "shared::cluster" and target != "_":
        raise Fault(f"{d.statement.opcode} returns no state, so its destination must be _")
    state, address, slot = d.destination(target, "b64"), d.address(place, space), d.source(amount or "1", "u32")

    def run(warp: Warp) -> None:
        phases = np.zeros(WARP_SIZE, np.uint64)
        for lane, where, n in zip(warp.lanes.tolist(), address(warp).tolist(), warp.values(slot).tolist(), strict=True):
            barrier = mbarrier_at(*locate_shared(warp, space, where))
            if target != "_" and barrier.block is not warp.block:
                raise Fault(f"an arrival on {barrier} of {barrier.block}, another block, returns no state", lane=lane)
            count, size = (1, n) if expects else (n, 0)
            if drops:
                barrier.expected -= count
            phases[lane] = phase = barrier.arrive(count, size)
            if must_not_complete and barrier.phase != phase:
                raise Fault(f"a .noComplete arrival completes a phase of {barrier}", lane=lane)
        warp.registers[state] = phases & 1  # The token is opaque, and a wait needs no more than this.

    return run


@decodes("mbarrier.expect_tx", "mbarrier.complete_tx")
def _count_bytes(d: Decoder) -> Run:
    space, sign = _modifiers(d, "relaxed", remote=True), 1 if d.name.endswith("expect_tx") else -1
    place, amount = d.operands(2)
    address, slot = d.address(place, space), d.source(amount, "u32")

    def run(warp: Warp) -> None:
        for where, size in zip(address(warp).tolist(), warp.values(slot).tolist(), strict=True):
            mbarrier_at(*locate_shared(warp, space, where)).expect(sign * size)

    return run


@decodes("mbarrier.try_wait", "mbarrier.test_wait")
def _wait(d: Decoder) -> Run:
    """Lanes sleep here, whatever loop surrounds the test. It fails only when nothing else in the launch can run."""
    space, by_parity = _modifiers(d, "acquire", "relaxed"), d.flag("parity")
    target, place, phase, *_ = d.operands(3, 4 if d.name.endswith("try_wait") else 3)
    result, address = d.destination(target, "pred"), d.address(place, space)
    slot = d.source(phase, "u32" if by_parity else "b64")

    def run(warp: Warp) -> Outcome:
        asked = list(zip(address(warp).tolist(), (warp.values(slot) & 1).tolist(), strict=True))
        barriers = {key: own_mbarrier(warp, space, key[0]) for key in dict.fromkeys(asked)}
        unfinished = [key for key, barrier in barriers.items() if not barrier.has_completed(key[1])]
        gives_up, warp.timed_out = warp.timed_out, False
        if not unfinished:
            warp.registers[result] = flags_of(warp.active)
            return None
        if gives_up:
            passed = np.zeros(WARP_SIZE, np.bool_)
            passed[warp.lanes] = [key not in unfinished for key in asked]
            warp.registers[result] = passed
            return None
        barrier, parity = barriers[unfinished[0]], unfinished[0][1]
        return Wait(
            Reason.MBARRIER,
            lambda: barrier.has_completed(parity),
            lambda: f"waits for parity {parity} of {barrier}, which has {barrier.describe_state()}",
        )

    return run
