"""Makes a group's memory accesses act in program order, with the barriers and proxy fences that this needs.

The pass carries forward the accesses that not all threads of the group are known to be past. An op that conflicts with
one gets a barrier before it, and first a fence if it works through the async proxy and the earlier access did not.
Asynchronous work counts only once the author has waited for it: the pass never waits.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from mosaicgpu.dialect import effects
from mosaicgpu.dialect.affine import Affine
from mosaicgpu.dialect.builder import make_op
from mosaicgpu.dialect.effects import Access, Effect, Unit
from mosaicgpu.dialect.ir import Kernel, Op, Region, Value
from mosaicgpu.dialect.ops import sync
from mosaicgpu.dialect.ops.rings import storage_of
from mosaicgpu.dialect.passes.dataflow import ForwardFlow
from mosaicgpu.dialect.types import Space
from mosaicgpu.dialect.windows import Window, window_of
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.register import copy_bits
from mosaicgpu.targets import WARP_LANES

MAX_WINDOWS = 32  # Of one buffer. Past this they count as the whole buffer, which keeps the pass linear.


class _Need(enum.Flag):
    NOTHING = 0
    SYNC = enum.auto()
    SHARED_FENCE = enum.auto()
    GLOBAL_FENCE = enum.auto()


@dataclass(frozen=True)
class _Owners:
    """Accesses with equal owners touch each element of a buffer from the same thread."""

    layout: Layout
    axes: tuple[int, ...]
    residues: tuple[Affine, ...]  # Of the window's starts, modulo the layout's tile.


@dataclass(frozen=True)
class _Touched:
    window: Window
    writes: bool
    unit: Unit
    owners: _Owners | None = None
    synced: bool = False
    fence: _Need = _Need.NOTHING  # The fence that it still lacks, if the async proxy ever conflicts with its buffer.
    in_flight: bool = False
    earlier_slot: bool = False  # Its ref has since moved on to another slot of a ring.


@dataclass(frozen=True)
class _Observed:
    barrier: Value


@dataclass(frozen=True)
class _ScratchRead:
    pass


_Fact = _Touched | _Observed | _ScratchRead
_Facts = frozenset[_Fact]


class _Flow(ForwardFlow[_Fact]):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.needs: dict[Op, _Need] = {}
        self._async_accesses: dict[object, list[tuple[Op, Access]]] = defaultdict(list)
        for op in kernel.body.walk():
            for effect in op.effects():
                if isinstance(effect, Access) and effect.unit is not Unit.THREADS:
                    self._async_accesses[storage_of(window_of(effect.ref).root)].append((op, effect))

    def step(self, op: Op, facts: _Facts) -> _Facts:
        listed = op.effects()
        if not listed:
            return facts
        need = _Need.NOTHING
        for effect in listed:
            for fact in facts:
                need |= self._need(op, effect, fact)
        self.needs[op] = need
        if need & ~_Need.SYNC:
            facts = _fenced(facts, bool(need & _Need.GLOBAL_FENCE))
        if need & _Need.SYNC:
            facts = _synced(facts)
        for effect in listed:
            facts = self._apply(op, effect, facts)
        return facts

    def repeat(self, loop: Op, facts: _Facts) -> _Facts:
        for region in loop.regions:
            facts = frozenset(_forgetting(fact, region) if isinstance(fact, _Touched) else fact for fact in facts)
        return facts

    def rejoin(self, specialize: Op, facts: _Facts) -> _Facts:
        return _synced(facts)

    def _need(self, op: Op, effect: Effect, fact: _Fact) -> _Need:
        if isinstance(fact, _Touched) and fact.in_flight:
            return _Need.NOTHING
        match effect:
            case Access() if isinstance(fact, _Touched) and not fact.earlier_slot:
                return _ordering(fact, effect, op.scope.warps)
            case effects.Publish(by_warp=by_warp):
                fence = fact.fence if isinstance(fact, _Touched) and self._leaves_group(op, fact) else _Need.NOTHING
                unsynced = fence or not (isinstance(fact, _Touched) and fact.synced)
                return fence | _Need.SYNC if unsynced and not by_warp else fence
            case effects.Advance(barrier=barrier) if fact == _Observed(barrier):
                return _Need.SYNC
            case effects.Scratch() if fact == _ScratchRead():
                return _Need.SYNC
        return _Need.NOTHING

    def _leaves_group(self, op: Op, fact: _Touched) -> bool:
        """Whether asynchronous work that this pass cannot follow from here may conflict with `fact`."""
        storage = storage_of(fact.window.root)
        other_copies = op.scope.role is not None and op.scope.role.copies > 1
        private = op.scope.role is not None and fact.window.root.region.scope.role is op.scope.role
        return any(
            (fact.writes or access.writes)
            and (
                storage is not fact.window.root
                or other.scope.role is not op.scope.role
                or (other_copies and not private)
                or other.attributes.get("multicast") is not None
            )
            for other, access in self._async_accesses[storage]
        )

    def _apply(self, op: Op, effect: Effect, facts: _Facts) -> _Facts:
        match effect:
            case Access():
                return self._record(effect, facts)
            case effects.Retire(unit=unit, pending=pending):
                flying = {f for f in facts if isinstance(f, _Touched) and f.in_flight and f.unit is unit}
                return (facts if pending else facts - flying) | {replace(f, in_flight=False) for f in flying}
            case effects.Renew(ref=ref):
                moved = {f for f in facts if isinstance(f, _Touched) and f.window.root is ref}
                return facts - moved | {replace(f, earlier_slot=True) for f in moved}
            case effects.Observe(barrier=barrier):
                return facts | {_Observed(barrier)}
            case effects.Scratch():
                return _synced(facts) | {_ScratchRead()}
            case effects.Sync():
                return _synced(facts)
            case effects.Fence(covers_global=covers_global):
                return _fenced(facts, covers_global)
        return facts

    def _record(self, access: Access, facts: _Facts) -> _Facts:
        window = window_of(access.ref)
        if access.unit is Unit.TMA_LOAD or not access.ref.ref.writable:
            return facts
        if access.unit is not Unit.THREADS:
            return _with(facts, _Touched(window, access.writes, access.unit, in_flight=True))
        fence = _Need.NOTHING
        if any(access.writes or other.writes for _, other in self._async_accesses[storage_of(window.root)]):
            fence = _Need.SHARED_FENCE if access.ref.ref.space is Space.SHARED else _Need.GLOBAL_FENCE
        return _with(facts, _Touched(window, access.writes, access.unit, _owners(access), fence=fence))


def insert_barriers(kernel: Kernel) -> None:
    flow = _Flow(kernel)
    flow.run(kernel)
    for region in {op.parent for op, need in flow.needs.items() if need}:
        region.ops = [made for op in region.ops for made in (*_guards(op, flow.needs.get(op, _Need.NOTHING)), op)]


def _guards(op: Op, need: _Need) -> Iterable[Op]:
    if need & ~_Need.SYNC:
        attributes = {"covers_global": bool(need & _Need.GLOBAL_FENCE), "automatic": True}
        yield make_op(op.parent, sync.async_fence, attributes=attributes, location=op.location)
    if need & _Need.SYNC:
        yield make_op(op.parent, sync.sync_threads, attributes={"automatic": True}, location=op.location)


def _ordering(earlier: _Touched, later: Access, warps: int) -> _Need:
    if not (earlier.writes or later.writes) or not earlier.window.may_overlap(window_of(later.ref)):
        return _Need.NOTHING
    if later.unit is not Unit.THREADS:
        if earlier.fence:
            return earlier.fence | _Need.SYNC
        if earlier.unit is Unit.TMA_STORE and later.unit is not Unit.WGMMA:
            return _Need.NOTHING  # One thread issues both, and has waited.
    elif earlier.owners is not None and earlier.owners == _owners(later):
        # Where threads hold copies, one of them stores and all of them load.
        has_copies = copy_bits(earlier.owners.layout) & (warps * WARP_LANES - 1)
        if not has_copies or (earlier.writes and later.writes):
            return _Need.NOTHING
    return _Need.NOTHING if earlier.synced else _Need.SYNC


def _owners(access: Access) -> _Owners | None:
    if access.layout is None:
        return None
    window = window_of(access.ref)
    residues = (window.start(axis).residue(tile) for axis, tile in zip(window.axes, access.layout.tile, strict=True))
    return _Owners(access.layout, window.axes, tuple(residues))


def _with(facts: _Facts, new: _Touched) -> _Facts:
    same_buffer = {f for f in facts if isinstance(f, _Touched) and f.window.root is new.window.root} | {new}
    if len(same_buffer) <= MAX_WINDOWS:
        return facts | {new}
    whole = window_of(new.window.root)
    merged = {replace(fact, window=whole) for fact in same_buffer}
    if len(merged) > MAX_WINDOWS // 2:
        merged = {replace(fact, owners=None) for fact in merged}
    return facts - same_buffer | merged


def _forgetting(fact: _Touched, region: Region) -> _Touched:
    stale = fact.owners is not None and any(residue.varies_in(region) for residue in fact.owners.residues)
    return replace(fact, window=fact.window.forgetting(region), owners=None if stale else fact.owners)


def _synced(facts: _Facts) -> _Facts:
    touched = (fact for fact in facts if isinstance(fact, _Touched))
    return frozenset(f if f.in_flight else replace(f, synced=True) for f in touched if f.in_flight or f.fence)


def _fenced(facts: _Facts, covers_global: bool) -> _Facts:
    """A thread's fence covers its own accesses, so a barrier must follow it whether or not one came before."""
    covered = (_Need.SHARED_FENCE, _Need.GLOBAL_FENCE) if covers_global else (_Need.SHARED_FENCE,)
    return frozenset(
        replace(f, fence=_Need.NOTHING, synced=False) if isinstance(f, _Touched) and f.fence in covered else f
        for f in facts
    )
