"""Explains a wait on one of a ring's mbarriers in terms of slots, since its user never sees phases or arrivals."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from mosaicgpu.sim.checks.accesses import Actor
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.mbarriers import MBarrier
from mosaicgpu.sim.waits import Explanation, Reason

_BARRIER_BYTES = 8


class _Ring(NamedTuple):
    """The barriers of one ring in one block, by slot."""

    name: str
    full: list[MBarrier]
    empty: list[MBarrier]

    @property
    def filled(self) -> int:
        return sum(barrier.phase for barrier in self.full)

    @property
    def freed(self) -> int:
        return sum(barrier.phase for barrier in self.empty)


def describe_wait(barrier: MBarrier, parity: int) -> str:
    if (ring := _ring_of(barrier)) is None:
        return f"waits for parity {parity} of {barrier}, which has {barrier.describe_state()}"
    return (
        f"waits for a {'full' if barrier in ring.full else 'free'} slot of ring '{ring.name}', with {ring.filled} "
        f"filled and {ring.freed} freed so far ({barrier} has {barrier.describe_state()})"
    )


def explain_wait(barrier: MBarrier) -> Explanation:
    if (ring := _ring_of(barrier)) is None or not barrier.pending:  # With none pending, the fault is in the bytes.
        return barrier.explain_stall()
    wants_full = barrier in ring.full
    late = _latecomers(barrier, ring)
    if wants_full and (awaited := [empty for empty in ring.empty if _waiting(late, [empty])]):
        return explain_wait(awaited[0])
    if not wants_full and ring.filled - ring.freed == len(ring.full):
        slots = "the only slot" if len(ring.full) == 1 else f"all {len(ring.full)} slots"
        if holders := _waiting(late, ring.full):
            hint = f"{_name(holders[0])} holds {slots} of '{ring.name}' and waits for another"
            return Explanation(f"{hint}; release each slot that is acquired, or add stages.", is_cause=True)
        if holders := _waiting(late, ring.empty):
            hint = f"{_name(holders[0])} waits for a slot of '{ring.name}' that it has to free itself"
            return Explanation(f"{hint}; consume and release one first, or add stages.", is_cause=True)
    balance = f"produce and consume equally many slots of '{ring.name}', on every path"
    if not wants_full:
        balance += ", and release each slot that is acquired"
    if any(not warp.alive for warp in late):
        return Explanation(f"{balance}.", is_cause=True)
    here = _waiting(late, ring.full + ring.empty)
    if elsewhere := [warp for warp in late if _waits_on_mbarrier(warp) and warp not in here]:
        hint = f"{_name(elsewhere[0])} waits for something else first. Take turns in one order on both sides"
        return Explanation(f"{hint}, and {balance}.", is_effect=True)
    if not late and not wants_full:  # Nothing has ever come for a slot.
        balance += ". A producer can be only `stages` slots ahead"
    return Explanation(f"{balance}.")


def _ring_of(barrier: MBarrier) -> _Ring | None:
    block = barrier.block
    start = block.launch.program.dynamic_shared_start
    for ring in block.launch.symbols.rings:
        sides = [range(start + at, start + at + ring.stages * _BARRIER_BYTES, _BARRIER_BYTES) for at in ring.sides]
        offsets = [offset for side in sides for offset in side]
        if barrier.offset in offsets and all(offset in block.mbarriers for offset in offsets):
            return _Ring(ring.name, *([block.mbarriers[offset] for offset in side] for side in sides))
    return None


def _latecomers(barrier: MBarrier, ring: _Ring) -> list[Warp]:
    """The warps that have lately shown themselves to be on the other side, and that this phase still lacks."""
    signalled, awaited = (ring.full, ring.empty) if barrier in ring.full else (ring.empty, ring.full)
    actors = set[Actor]()
    for other in signalled:
        actors.update(other.order.last.arrivals, other.order.current.arrivals)
    for other in awaited:
        actors.update(other.order.last.waits, other.order.current.waits)
    actors.difference_update(barrier.order.current.arrivals)
    return [warp for warp in barrier.block.cluster.warps if warp.observer.actor in actors]


def _waiting(warps: Iterable[Warp], barriers: list[MBarrier]) -> list[Warp]:
    """Those that sleep on one of these barriers, or on its twin in their own block."""

    def sleeps(warp: Warp, offset: int) -> bool:
        own = warp.block.mbarriers.get(offset)
        return own is not None and warp.observer.actor in own.order.current.waits

    return [warp for warp in warps if any(sleeps(warp, barrier.offset) for barrier in barriers)]


def _waits_on_mbarrier(warp: Warp) -> bool:
    return any(path.wait is not None and path.wait.reason is Reason.MBARRIER for path in warp.paths)


def _name(warp: Warp) -> str:
    role = warp.observer.actor.role
    return f"warp {warp.index}" if role is None else f"role '{role}'"
