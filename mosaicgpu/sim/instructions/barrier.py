"""Barriers for a warp, a block and a cluster."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mosaicgpu.sim.barriers import LaneBarrier, NumberedBarrier, Tally
from mosaicgpu.sim.checks.accesses import Site
from mosaicgpu.sim.checks.clocks import CLUSTER
from mosaicgpu.sim.closures import Outcome, Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.instructions.collective import member_masks
from mosaicgpu.sim.lanes import ALL_LANES, TYPE_BITS, WARP_SIZE, flags_of, lanes_of, mask_of, splat
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.reports import numbered
from mosaicgpu.sim.text.syntax import Operand
from mosaicgpu.sim.waits import Reason, Wait

_BARRIERS_PER_BLOCK = 16
_WHOLE_WARP = splat(ALL_LANES, 32).tobytes()


@decodes("bar", "barrier")
def _block_barrier(d: Decoder) -> Run:
    d.flag("cta")
    action = d.choice("sync", "arrive", "red")
    if d.name == "bar" or d.flag("aligned"):
        d.converge()
    predicate = deliver = None
    if action == "red":
        target, which, *counts, vote = d.operands(max(3, min(len(d.statement.operands), 4)))
        count, predicate, deliver = counts[0] if counts else None, d.source(vote, "pred"), _tally_writer(d, target)
    else:
        which, count = d.operands(1 if action == "sync" else 2, 2)
    number_slot, count_slot = d.source(which, "u32"), None if count is None else d.source(count, "u32")
    site = Site("arrival" if action == "arrive" else "wait", d.statement.origin, acquires=action != "arrive")

    def run(warp: Warp) -> Outcome:
        block, number = warp.block, warp.uniform(number_slot, "the barrier's number")
        threads = None if count_slot is None else warp.uniform(count_slot, "the barrier's thread count")
        if number >= _BARRIERS_PER_BLOCK:
            raise Fault(f"there is no barrier {number}; a block has {_BARRIERS_PER_BLOCK}")
        if threads is not None and (threads % WARP_SIZE or not threads):
            raise Fault(f"barrier {number} is given {threads} threads, which is not a positive multiple of {WARP_SIZE}")
        if number not in block.barriers:
            block.barriers[number] = NumberedBarrier(block, number)
        barrier = block.barriers[number]
        meeting, tally, lanes = barrier.meeting, barrier.tally, warp.active
        barrier.arrive(warp, threads, None if predicate is None else mask_of(warp.registers[predicate]), site)
        if action == "arrive":
            return None

        def leave() -> None:
            warp.observer.acquire(lanes, meeting.clock)
            if deliver is not None:
                deliver(warp, lanes, tally)

        # Even the last warp to arrive gives way, so that it is not always the first to leave.
        return Wait(
            Reason.BARRIER,
            lambda: barrier.meeting is not meeting,
            lambda: (
                f"waits at barrier {number}, "
                f"where {barrier.arrived_threads} of {barrier.expected_threads} threads have arrived"
            ),
            took_effect=True,
            on_wake=leave,
            hint="every warp that a barrier counts must come to it, equally often and on every path.",
        )

    return run


def _tally_writer(d: Decoder, target: Operand) -> Callable[[Warp, int, Tally], None]:
    operation = d.choice("popc", "and", "or")
    kind = d.choice("u32" if operation == "popc" else "pred")
    slot = d.destination(target, kind)

    def write(warp: Warp, lanes: int, tally: Tally) -> None:
        value = tally.ayes == tally.votes if operation == "and" else tally.ayes
        warp.registers[slot] = np.where(flags_of(lanes), splat(value, TYPE_BITS[kind]), warp.registers[slot])

    return write


@decodes("bar.warp.sync")
def _warp_barrier(d: Decoder) -> Run:
    """Lanes may meet from different copies of this instruction, so convergence alone would not do."""
    slot = d.source(d.operands(1)[0], "b32")

    def run(warp: Warp) -> Outcome:
        lanes, observer = warp.active, warp.observer
        if lanes == warp.alive and warp.registers[slot].tobytes() == _WHOLE_WARP:
            observer.meet()
            return None
        masks = member_masks(warp, slot)
        if lanes == warp.alive:
            for members in set(masks[warp.lanes].tolist()):
                observer.acquire(members, observer.release(members))
            return None
        members = warp.uniform(slot, "the member mask")
        if members not in warp.lane_barriers:
            warp.lane_barriers[members] = LaneBarrier([(warp, members)], observer.actor.timeline.blank)
        barrier = warp.lane_barriers[members]
        barrier.gathered = barrier.gathered.join(observer.release(lanes))
        barrier.arrive(warp, lanes)
        return Wait(
            Reason.BARRIER,
            lambda: barrier.has_released(warp, lanes),
            lambda: f"waits at bar.warp.sync for its {numbered('lane', lanes_of(barrier.missing[warp]))}",
            took_effect=True,
            on_wake=lambda: observer.acquire(lanes, barrier.released),
        )

    return run


@decodes("barrier.cluster.arrive")
def _cluster_arrive(d: Decoder) -> Run:
    releases = d.option("release", "relaxed") != "relaxed"
    if d.flag("aligned"):
        d.converge()

    def run(warp: Warp) -> None:
        if warp.at_cluster_barrier & warp.active:
            raise Fault("a thread arrives at the cluster barrier twice without waiting in between")
        warp.at_cluster_barrier |= warp.active
        barrier = warp.block.cluster.barrier
        for scope, clock in warp.observer.signal(warp.observer.at_barrier(warp.active), CLUSTER, releases=releases):
            barrier.gathered = barrier.gathered.join(clock if scope >= CLUSTER else clock.without_writes())
        barrier.arrive(warp, warp.active)

    return run


@decodes("barrier.cluster.wait")
def _cluster_wait(d: Decoder) -> Run:
    d.flag("acquire")
    if d.flag("aligned"):
        d.converge()

    def run(warp: Warp) -> Outcome:
        barrier, lanes = warp.block.cluster.barrier, warp.active
        if lanes & ~warp.at_cluster_barrier:
            raise Fault("a thread waits at the cluster barrier without having arrived")
        warp.at_cluster_barrier &= ~lanes

        def describe() -> str:
            blocks = dict.fromkeys(other.block for other in barrier.missing)
            late = (f"{numbered('warp', (w.index for w in barrier.missing if w.block is b))} of {b}" for b in blocks)
            return f"waits at the cluster barrier for {' and '.join(late)}"

        return Wait(
            Reason.CLUSTER,
            lambda: barrier.has_released(warp, lanes),
            describe,
            took_effect=True,
            on_wake=lambda: warp.observer.acquire(lanes, barrier.released),
            hint="all threads of the cluster must arrive, equally often and on every path.",
        )

    return run
