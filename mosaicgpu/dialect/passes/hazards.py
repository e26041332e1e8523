"""Makes a group's memory accesses act in program order, with the barriers and proxy fences that this needs.

The pass carries forward the accesses that not all threads of the group are known to be past. An op that conflicts with
one gets a barrier before it, and first a fence if it works through the async proxy and the earlier access did not.
Asynchronous work counts only once the author has waited for it: the pass never waits.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mosaicgpu.dialect import effects
from mosaicgpu.dialect.affine import Affine
from mosaicgpu.dialect.builder import make_op
from mosaicgpu.dialect.effects import Access, Effect, Unit
from mosaicgpu.dialect.ir import Kernel, Op, Region, Scope, Value
from mosaicgpu.dialect.ops import sync, tcgen05
from mosaicgpu.dialect.ops.peers import reaches_peers
from mosaicgpu.dialect.ops.rings import storage_of
from mosaicgpu.dialect.passes.dataflow import ForwardFlow
from mosaicgpu.dialect.types import RefType, Space
from mosaicgpu.dialect.windows import Window, window_of
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.register import copy_bits

UNCOMMITTED = -1
MAX_WINDOWS = 32  # Of one buffer. Past this they count as the whole buffer, which bounds the work for each op.


class _Need(enum.Flag):
    NOTHING = 0
    SYNC = enum.auto()
    SHARED_FENCE = enum.auto()
    GLOBAL_FENCE = enum.auto()


class Hazard(NamedTuple):
    """Why an op has a barrier or a fence before it: what it does, and what an op that may have run earlier did."""

    effect: Effect
    earlier: Op
    earlier_effect: Effect


@dataclass(frozen=True)
class _Fact:
    # Facts that differ in this alone are one, and either's origin is a true cause of what it needs.
    origin: tuple[Op, Effect] = field(compare=False, kw_only=True)


@dataclass(frozen=True)
class _Owners:
    """Accesses with equal owners touch each element of a buffer from the same thread."""

    root: Value
    layout: Layout
    axes: tuple[int, ...]
    residues: tuple[Affine, ...]  # Of the window's starts, modulo the layout's tile.


@dataclass(frozen=True)
class _Touched(_Fact):
    window: Window
    writes: bool
    unit: Unit
    owners: _Owners | None = None
    update: str | None = None
    splits_bytes: bool = False
    synced: bool = False
    fence: _Need = _Need.NOTHING  # The fence that it still lacks, if the async proxy ever conflicts with its buffer.
    younger: int | None = None  # While it is in flight: the unit's commit groups since, or UNCOMMITTED.
    issuer: int | None = None  # The identity of the role that started it, if it is asynchronous.
    earlier_slot: bool = False  # Its ref has since moved on to another slot of a ring.

    @property
    def in_flight(self) -> bool:
        return self.younger is not None


@dataclass(frozen=True)
class _Observed(_Fact):
    barrier: Value


@dataclass(frozen=True)
class _ScratchRead(_Fact):
    pass


_Facts = frozenset[_Fact]


class _Flow(ForwardFlow[_Fact]):
    def __init__(self, kernel: Kernel, only_for_scratch: bool, ignored: Container[Op] = ()) -> None:
        super().__init__()
        self.needs: dict[Op, _Need] = {}
        self.hazards: dict[Op, list[tuple[_Need, Hazard]]] = {}
        self._heeded = (effects.Scratch, effects.Sync) if only_for_scratch else (object,)
        self._ignored = ignored
        self._async_accesses: dict[object, list[tuple[Op, Access]]] = defaultdict(list)
        # By plain accesses whose own threads can make no fence.
        self._touched_from_afar: dict[object, tuple[Op, Effect]] = {}
        self._advancers: dict[Value, list[Op]] = defaultdict(list)
        self._position = {op: position for position, op in enumerate(kernel.body.walk())}
        self._last_access: dict[Value, int] = {}
        self._first_slot: dict[object, Value] = {}
        self._deepest_wait = 0
        self._signals_grid = False
        for op, position in self._position.items():
            for effect in op.effects():
                match effect:
                    case Access(ref=ref, unit=unit):
                        self._last_access[window_of(ref).buffer] = position
                        if unit.async_proxy:
                            self._async_accesses[storage_of(window_of(ref).buffer)].append((op, effect))
                        elif ref.ref.space is Space.PEER or (unit is Unit.CP_ASYNC_TO_BARRIER and effect.writes):
                            self._touched_from_afar[storage_of(window_of(ref).buffer)] = op, effect
                    case effects.Advance(barrier=barrier):
                        self._advancers[barrier].append(op)
                    case effects.Publish(to_grid=True):
                        self._signals_grid = True
                    case effects.Renew(ref=ref):
                        self._first_slot.setdefault(storage_of(ref), ref)
                    case effects.Retire(pending=pending):
                        self._deepest_wait = max(self._deepest_wait, pending)

    def step(self, op: Op, facts: _Facts) -> _Facts:
        listed = [effect for effect in op.effects() if isinstance(effect, self._heeded)]
        if not listed or op in self._ignored:
            return facts
        found = self.hazards[op] = []
        for effect in listed:
            if isinstance(effect, Access) and effect.unit.async_proxy:
                # A fence anywhere between the two accesses serves, so here it follows the author's wait.
                from_afar = self._touched_from_afar.get(storage_of(window_of(effect.ref).buffer))
                found += [(_fence_for(effect), Hazard(effect, *from_afar))] if from_afar else []
            for fact in facts:
                if need := self._need(op, effect, fact):
                    found.append((need, Hazard(effect, *fact.origin)))
        need = self.needs[op] = functools.reduce(operator.or_, (need for need, _ in found), _Need.NOTHING)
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

    def rejoin(self, facts: _Facts) -> _Facts:
        return _synced(facts)

    def _need(self, op: Op, effect: Effect, fact: _Fact) -> _Need:
        if isinstance(fact, _Touched) and fact.in_flight:
            return _Need.NOTHING
        match effect:
            case Access() if isinstance(fact, _Touched) and not fact.earlier_slot:
                return _ordering(fact, effect, op.scope)
            case effects.Publish(by_warp=by_warp):
                fence = fact.fence if isinstance(fact, _Touched) and self._leaves_group(op, fact) else _Need.NOTHING
                unsynced = fence or not (isinstance(fact, _Touched) and fact.synced)
                return fence | _Need.SYNC if unsynced and not by_warp else fence
            case effects.Advance(barrier=barrier) if isinstance(fact, _Observed):
                # This arrival may let another group advance the barrier for which slow warps here still wait.
                others = any(not _same_group(other, op, fact.barrier) for other in self._advancers[fact.barrier])
                return _Need.SYNC if others or fact.barrier is barrier else _Need.NOTHING
            case effects.Scratch() if isinstance(fact, _ScratchRead):
                return _Need.SYNC
        return _Need.NOTHING

    def _leaves_group(self, op: Op, fact: _Touched) -> bool:
        """Whether asynchronous work that this pass cannot follow from here may conflict with `fact`."""
        storage = storage_of(fact.window.buffer)
        # Any signal may be passed on to other blocks, by whichever group releases to them.
        for_all = storage is not fact.window.buffer or (self._signals_grid and fact.fence is _Need.GLOBAL_FENCE)
        return any(
            (fact.writes or access.writes) and (for_all or not _same_group(other, op, fact.window.buffer))
            for other, access in self._async_accesses[storage]
        )

    def _aged(self, fact: _Touched, unit: Unit, op: Op) -> _Touched:
        if fact.younger is None or fact.unit is not unit or fact.issuer != id(op.scope.role):
            return fact
        return replace(fact, younger=min(fact.younger + 1, self._deepest_wait))

    def _renewed(self, op: Op, ref: Value, fact: _Touched) -> _Touched:
        """Slots that no op can touch again become one fact, so that an unrolled pipeline does not pile them up."""
        root = fact.window.buffer
        first = self._first_slot.get(storage_of(root))
        if first and (
            root is ref or (root.region is op.parent and self._last_access.get(root, 0) < self._position[op])
        ):
            return replace(fact, window=window_of(first), owners=None, earlier_slot=True)
        return fact

    def _apply(self, op: Op, effect: Effect, facts: _Facts) -> _Facts:
        match effect:
            case Access():
                return self._record(op, effect, facts)
            case effects.Commit(unit=unit):
                return frozenset(self._aged(f, unit, op) if isinstance(f, _Touched) else f for f in facts)
            case effects.Retire():
                return _retired(facts, effect, op.scope)
            case effects.Renew(ref=ref):
                return frozenset(self._renewed(op, ref, f) if isinstance(f, _Touched) else f for f in facts)
            case effects.Observe(barrier=barrier):
                return frozenset({_Observed(barrier, origin=(op, effect))}) | facts
            case effects.Scratch():
                return _synced(facts) | {_ScratchRead(origin=(op, effect))}
            case effects.Sync():
                return _synced(facts)
            case effects.Fence(covers_global=covers_global):
                return _fenced(facts, covers_global)
        return facts

    def _record(self, op: Op, access: Access, facts: _Facts) -> _Facts:
        window = window_of(access.ref)
        if access.unit.ends_on_barrier or not access.ref.ref.writable:
            return facts
        owners, splits = _owners(access), _splits_bytes(access)
        fact = _Touched(window, access.writes, access.unit, owners, access.update, splits, origin=(op, access))
        conflicting = (access.writes or other.writes for _, other in self._async_accesses[storage_of(window.buffer)])
        if not access.unit.async_proxy and any(conflicting):
            fact = replace(fact, fence=_fence_for(access))
        if access.unit is not Unit.THREADS:
            fact = replace(fact, younger=UNCOMMITTED, issuer=id(op.scope.role))
        return _with(facts, fact)


def insert_barriers(kernel: Kernel, *, only_for_scratch: bool = False) -> None:
    """Scratch memory is the compiler's own, so it is guarded even where the author places all other barriers."""
    flow = _Flow(kernel, only_for_scratch)
    flow.run(kernel)
    for region in {op.parent for op, need in flow.needs.items() if need}:
        region.ops = [made for op in region.ops for made in (*_guards(op, flow.needs.get(op, _Need.NOTHING)), op)]


def explain_barriers(kernel: Kernel) -> dict[Op, list[Hazard]]:
    """The hazards of each barrier and fence that `insert_barriers` put in `kernel`, with the earlier ops in order.

    It runs the pass again as if they were not there, in the mode that accounts for them. Text that was edited may have
    some that neither mode does, and then none is explained.
    """
    guards: dict[tuple[Op, bool], Op] = {}
    positions = {op: position for position, op in enumerate(kernel.body.walk())}
    waiting: list[Op] = []
    for op in positions:
        if not op.attributes.get("automatic"):
            guards |= {(op, guard.kind is sync.sync_threads): guard for guard in waiting}
            waiting.clear()
        elif op.kind is not tcgen05.fence:
            waiting.append(op)
    for only_for_scratch in (False, True):
        flow = _Flow(kernel, only_for_scratch, ignored=set(guards.values()))
        flow.run(kernel)
        causes = defaultdict[tuple[Op, bool], list[Hazard]](list)
        for op, found in flow.hazards.items():
            for need, hazard in sorted(found, key=lambda pair: positions[pair[1].earlier]):
                for part in need:
                    causes[op, part is _Need.SYNC].append(hazard)
        if causes.keys() == guards.keys():
            return {guard: causes[key] for key, guard in guards.items()}
    return {}


def _fence_for(access: Access) -> _Need:
    """The narrow fence covers only this block's shared memory. Tensor memory has no proxies."""
    if access.ref.ref.space is Space.TENSOR:
        return _Need.NOTHING
    return _Need.SHARED_FENCE if access.ref.ref.space is Space.SHARED else _Need.GLOBAL_FENCE


def _same_group(a: Op, b: Op, about: Value) -> bool:
    """Whether only one group's threads stand behind both ops, as far as the memory of `about` can tell."""
    role = a.scope.role
    if role is not b.scope.role or reaches_peers(a) or reaches_peers(b):
        return False
    if isinstance(about.type, RefType) and about.type.space is Space.GLOBAL and a.scope.launch.cluster != (1, 1, 1):
        return False
    return role is None or role.copies == 1 or about.region.scope.role is role


def _retired(facts: _Facts, wait: effects.Retire, scope: Scope) -> _Facts:
    """Every thread of a group makes the wait, so the whole block's covers what its roles started."""
    ended = {
        fact
        for fact in facts
        if isinstance(fact, _Touched) and fact.younger is not None and fact.younger >= wait.pending
        if fact.unit is wait.unit and not (wait.reads_only and fact.writes)
        if scope.role is None or fact.issuer == id(scope.role)
    }
    return facts - ended | {replace(fact, younger=None) for fact in ended}


def _guards(op: Op, need: _Need) -> Iterable[Op]:
    if need & ~_Need.SYNC:
        attributes = {"covers_global": bool(need & _Need.GLOBAL_FENCE), "automatic": True}
        yield make_op(op.parent, sync.async_fence, attributes=attributes, location=op.location)
    if need & _Need.SYNC:
        yield make_op(op.parent, sync.sync_threads, attributes={"automatic": True}, location=op.location)


def _ordering(earlier: _Touched, later: Access, scope: Scope) -> _Need:
    window = window_of(later.ref)
    may_share_a_byte = earlier.window.buffer is window.buffer and (earlier.splits_bytes or _splits_bytes(later))
    if not (earlier.writes or later.writes) or not (may_share_a_byte or earlier.window.may_overlap(window)):
        return _Need.NOTHING
    if later.unit.async_proxy:
        if earlier.fence:
            return earlier.fence | _Need.SYNC
        if earlier.unit is Unit.TMA_STORE and later.unit is not Unit.WGMMA and earlier.issuer == id(scope.role):
            return _Need.NOTHING  # One thread issues both, and has waited.
    elif earlier.update is not None and earlier.update == later.update:
        return _Need.NOTHING
    elif earlier.owners is not None and earlier.owners == _owners(later):
        # Where threads hold copies, one of them stores and all of them load.
        has_copies = copy_bits(earlier.owners.layout, scope.warps)
        if not has_copies or (earlier.writes and later.writes):
            return _Need.NOTHING
    return _Need.NOTHING if earlier.synced else _Need.SYNC


def _splits_bytes(access: Access) -> bool:
    """Whether a window of 4-bit elements may start in the middle of a byte."""
    return access.ref.ref.memory.alignment < access.ref.ref.memory.per_byte


def _owners(access: Access) -> _Owners | None:
    if access.layout is None or access.ref.ref.memory.per_byte > 1:  # Two threads' elements may share a byte.
        return None
    window = window_of(access.ref)
    residues = (window.start(axis).residue(tile) for axis, tile in zip(window.axes, access.layout.tile, strict=True))
    return _Owners(window.root, access.layout, window.axes, tuple(residues))


def _with(facts: _Facts, new: _Touched) -> _Facts:
    same_buffer = {f for f in facts if isinstance(f, _Touched) and f.window.buffer is new.window.buffer} | {new}
    if len(same_buffer) <= MAX_WINDOWS:
        return frozenset({new}) | facts  # Of equal facts the first stays, so the origin is the latest.
    whole = window_of(new.window.buffer)
    merged = {replace(fact, window=whole) for fact in same_buffer}
    if len(merged) > MAX_WINDOWS // 2:
        merged = {replace(fact, owners=None) for fact in merged}
    return facts - same_buffer | merged


def _forgetting(fact: _Touched, region: Region) -> _Touched:
    owners = fact.owners
    if owners is not None:
        frame = window_of(owners.root)
        if frame.forgetting(region) != frame or any(residue.varies_in(region) for residue in owners.residues):
            owners = None
    return replace(fact, window=fact.window.forgetting(region), owners=owners)


def _synced(facts: _Facts) -> _Facts:
    touched = (fact for fact in facts if isinstance(fact, _Touched))
    return frozenset(f if f.in_flight else replace(f, synced=True) for f in touched if f.in_flight or f.fence)


def _fenced(facts: _Facts, covers_global: bool) -> _Facts:
    """A thread's fence covers its own accesses, so a barrier must follow it whether or not one came before."""
    covered = (_Need.SHARED_FENCE, _Need.GLOBAL_FENCE) if covers_global else (_Need.SHARED_FENCE,)
    return frozenset(
        replace(f, fence=_Need.NOTHING, synced=False)
        if isinstance(f, _Touched) and f.fence in covered and not f.in_flight
        else f
        for f in facts
    )
