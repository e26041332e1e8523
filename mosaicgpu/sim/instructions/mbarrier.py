"""mbarrier instructions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mosaicgpu.sim.addressing import locate_shared
from mosaicgpu.sim.checks.accesses import Site, Step
from mosaicgpu.sim.checks.clocks import SCOPE_NAMED
from mosaicgpu.sim.closures import Outcome, Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import flags_of, numbers_of
from mosaicgpu.sim.machine import Block, Warp
from mosaicgpu.sim.mbarriers import MBarrier
from mosaicgpu.sim.rings import describe_wait, explain_wait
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
    if block.shared.bytes[offset : offset + 8] != _MARK:
        raise Fault(f"{barrier} of {block} has been overwritten by a store or a copy")
    return barrier


def _own(warp: Warp, space: str, address: int) -> int:
    block, offset = locate_shared(warp, space, address)
    if block is not warp.block:
        raise Fault(f"another block's mbarrier can only be signalled, and this one belongs to {block}")
    return offset


def own_mbarrier(warp: Warp, space: str, address: int) -> MBarrier:
    return mbarrier_at(warp.block, _own(warp, space, address))


def _modifiers(d: Decoder, noun: str, *orderings: str, remote: bool = False) -> tuple[str, Site]:
    """The first of the orderings is the default."""
    d.choice("b64")
    stated = d.option(*orderings)
    scope = d.choice("cta", "cluster") if stated else "cta"  # An ordering and a scope come together or not at all.
    ordering = stated or next(iter(orderings), None)
    site = Site(
        noun,
        d.statement.origin,
        scope=SCOPE_NAMED[scope],
        acquires=ordering == "acquire",
        releases=ordering == "release",
    )
    return d.space("shared", "shared::cluster") if remote else d.space("shared"), site


@decodes("mbarrier.init")
def _initialise(d: Decoder) -> Run:
    space, site = _modifiers(d, "initialisation")
    place, count = d.operands(2)
    addresses, counts = d.each_address(place, space), d.each_value(count, "u32")

    def run(warp: Warp) -> None:
        block = warp.block
        for where, arrivals in dict(zip(addresses(warp), counts(warp), strict=True)).items():
            offset = _own(warp, space, where)
            block.shared.check("mbarrier", offset, 8, 8)
            _discard(warp, offset, site)
            block.mbarriers[offset] = MBarrier(warp, offset, arrivals, site)
            block.shared.bytes[offset : offset + 8] = _MARK

    return run


def _discard(warp: Warp, offset: int, site: Site) -> None:
    if (barrier := warp.block.mbarriers.pop(offset, None)) is None:
        return
    if barrier.loads:
        raise Fault(f"{barrier} is discarded while a {barrier.loads[0].site.noun} that reports to it is in flight")
    barrier.order.discard(Step(site, warp.observer.actor), warp.observer.clock(warp.active))


@decodes("mbarrier.inval")
def _invalidate(d: Decoder) -> Run:
    space, site = _modifiers(d, "invalidation")
    addresses = d.each_address(d.operands(1)[0], space)

    def run(warp: Warp) -> None:
        for where in set(addresses(warp)):
            _discard(warp, own_mbarrier(warp, space, where).offset, site)

    return run


@decodes("mbarrier.arrive", "mbarrier.arrive_drop")
def _arrive(d: Decoder) -> Run:
    space, site = _modifiers(d, "arrival", "release", "relaxed", remote=True)
    expects, must_not_complete, drops = d.flag("expect_tx"), d.flag("noComplete"), d.name.endswith("drop")
    target, place, amount = d.operands(3 if expects or must_not_complete else 2, 3)
    if space == "shared::cluster" and target != "_":
        raise Fault(f"{d.statement.opcode} returns no state, so its destination must be _")
    state, addresses = d.destination(target, "b64"), d.each_address(place, space)
    amounts, returns_state = d.each_value(amount or "1", "u32"), target != "_"

    def run(warp: Warp) -> None:
        observer, lanes, odd = warp.observer, warp.active, 0
        step, clocks = Step(site, observer.actor), observer.clocks(lanes)
        releases = observer.signal(lanes, site.scope, releases=site.releases)
        for lane, where, n in zip(numbers_of(lanes), addresses(warp), amounts(warp), strict=True):
            barrier = mbarrier_at(*locate_shared(warp, space, where))
            if returns_state and barrier.block is not warp.block:
                raise Fault(f"an arrival on {barrier} of {barrier.block}, another block, returns no state", lane=lane)
            count, size = (1, n) if expects else (n, 0)
            if drops:
                barrier.expected -= count
            phase = barrier.arrive(count, size, step, clocks, releases)
            odd |= (phase & 1) << lane
            if must_not_complete and barrier.phase != phase:
                raise Fault(f"a .noComplete arrival completes a phase of {barrier}", lane=lane)
        if returns_state:  # The token is opaque, and a wait needs no more than the parity.
            warp.registers[state] = flags_of(odd).astype(np.uint64)

    return run


@decodes("mbarrier.expect_tx", "mbarrier.complete_tx")
def _count_bytes(d: Decoder) -> Run:
    expects = d.name.endswith("expect_tx")
    space, site = _modifiers(d, "announcement of bytes" if expects else "delivery of bytes", "relaxed", remote=True)
    place, amount = d.operands(2)
    addresses, sizes = d.each_address(place, space), d.each_value(amount, "u32")

    def run(warp: Warp) -> None:
        observer = warp.observer
        step, clocks = Step(site, observer.actor), observer.clocks(warp.active)
        for where, size in zip(addresses(warp), sizes(warp), strict=True):
            barrier = mbarrier_at(*locate_shared(warp, space, where))
            if expects:
                barrier.expect(size, step, clocks)
            else:
                barrier.complete(size, step, clocks, observer.signal(warp.active, site.scope, releases=False))

    return run


@decodes("mbarrier.try_wait", "mbarrier.test_wait")
def _wait(d: Decoder) -> Run:
    """Lanes sleep here, whatever loop surrounds the test. It fails only when nothing else in the launch can run."""
    (space, site), by_parity = _modifiers(d, "wait", "acquire", "relaxed"), d.flag("parity")
    target, place, phase, *_ = d.operands(3, 4 if d.name.endswith("try_wait") else 3)
    result, addresses = d.destination(target, "pred"), d.each_address(place, space)
    phases = d.each_value(phase, "u32" if by_parity else "b64")

    def run(warp: Warp) -> Outcome:
        observer, passed, gives_up = warp.observer, 0, warp.timed_out & warp.active
        warp.timed_out ^= gives_up
        for where, parity, lanes in _questions(addresses(warp), phases(warp), warp.active):
            barrier, step = own_mbarrier(warp, space, where), Step(site, observer.actor)
            if barrier.has_completed(parity):
                barrier.order.pass_wait(step, observer, lanes)
                passed |= lanes
            elif gives_up:
                barrier.order.give_up(observer.actor)
            else:
                barrier.order.block(step, observer.clocks(lanes))
                return _sleep(barrier, parity)
        warp.registers[result] = flags_of(passed)
        return None

    return run


@lru_cache(maxsize=1024)
def _questions(addresses: Sequence[int], phases: Sequence[int], active: int) -> list[tuple[int, int, int]]:
    """Each address and parity that some lanes ask about, with those lanes."""
    asked = defaultdict[tuple[int, int], int](int)
    for lane, where, phase in zip(numbers_of(active), addresses, phases, strict=True):
        asked[where, phase & 1] |= 1 << lane
    return [(*question, members) for question, members in asked.items()]


def _sleep(barrier: MBarrier, parity: int) -> Wait:
    return Wait(
        Reason.MBARRIER,
        lambda: barrier.has_completed(parity),
        lambda: describe_wait(barrier, parity),
        explain=lambda: explain_wait(barrier),
    )
