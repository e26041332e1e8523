"""Finds where the groups must meet, so that the role's accesses still act in program order.

They need not where each element stays with one group, which is the usual case. The hazards pass later orders each
group's own accesses, and puts the proxy fences before these meetings.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mosaicgpu.dialect.affine import Affine
from mosaicgpu.dialect.effects import Access, Advance, Observe, Publish, Retire, Sync, Unit
from mosaicgpu.dialect.ir import Op, Region, Value
from mosaicgpu.dialect.ops import access, barriers, control
from mosaicgpu.dialect.passes.dataflow import ForwardFlow
from mosaicgpu.dialect.passes.partition.counts import arrival_of
from mosaicgpu.dialect.passes.partition.plan import Form, Plan, forms_of
from mosaicgpu.dialect.splitting import Duty
from mosaicgpu.dialect.types import BarrierKind, BarrierType
from mosaicgpu.dialect.windows import Window, window_of


@dataclass(frozen=True)
class Meetings:
    before: frozenset[Op]
    after: frozenset[Op]


@dataclass(frozen=True)
class _Stripes:
    """Along `axis` of `root`, the groups share out each run of `period` elements that starts at `phase`."""

    root: Value
    axis: int
    period: int
    phase: Affine


@dataclass(frozen=True)
class _Touch:
    window: Window
    writes: bool
    update: str | None
    owners: _Stripes | Duty | None  # The first group may own it all. With None, any group may touch any element.
    unit: Unit  # Work that is asynchronous counts as the threads' own from each wait for its unit.

    def conflicts(self, later: _Touch) -> bool:
        same_group = self.owners is not None and self.owners == later.owners
        commute = self.update is not None and self.update == later.update
        if self.unit is not Unit.THREADS or same_group or commute or not (self.writes or later.writes):
            return False
        return self.window.may_overlap(later.window)

    def forgetting(self, region: Region) -> _Touch:
        owners = self.owners
        if isinstance(owners, _Stripes):
            frame = window_of(owners.root)
            owners = None if owners.phase.varies_in(region) or frame.forgetting(region) != frame else owners
        return replace(self, window=self.window.forgetting(region), owners=owners)


@dataclass(frozen=True)
class _Waited:
    """Some group may not yet have seen the last phase that the role waited for."""

    barrier: Value


_Fact = _Touch | _Waited | Value  # Or an mbarrier on which the role has arrived, in a phase that may not be over.
_Facts = frozenset[_Fact]


class _Flow(ForwardFlow[_Fact]):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        touches = {op: list(_touches(plan, op)) for op in plan.split.body.walk()}
        written = {touch.window.buffer for each in touches.values() for touch in each if touch.writes}
        self._touches = {op: [t for t in each if t.window.buffer in written] for op, each in touches.items()}
        # What a loop will conflict with is settled before it, so that the groups do not meet on every trip.
        self._ahead = {
            op: {touch for inner in op.walk_inside() for touch in self._touches[inner]}
            for op in touches
            if op.kind in (control.for_, control.while_)
        }
        self._plan, self.meets = plan, dict[Op, bool]()
        # With no other arrivals, only a wait of this role can keep a phase from ending twice unseen. So where the
        # unsplit kernel is right, any wait between two arrivals outlasts the first one's phase.
        self._shared_barriers = {
            barriers.declaration_of(barrier)
            for op in plan.split.ops
            if (barrier := arrival_of(op)) and (not plan.split.owns(op) or _is_in_peer(barrier))
        }

    def step(self, op: Op, facts: _Facts) -> _Facts:
        if op not in self._touches:
            return facts
        touches, effects = self._touches[op], op.effects()
        coming = self._ahead.get(op, touches)
        # A group that is ahead could otherwise arrive twice, and end a phase in place of one that is behind.
        arrivals = {barriers.declaration_of(barrier)} if (barrier := arrival_of(op)) else set()
        self.meets[op] = (
            any(isinstance(effect, Publish) and effect.to_grid for effect in effects)  # It speaks for all groups.
            or not facts.isdisjoint(arrivals)
            or not facts.isdisjoint(map(_Waited, self._ended_by_first(op)))
            or any(fact.conflicts(touch) for touch in coming for fact in facts if isinstance(fact, _Touch))
        )
        if self.meets[op]:
            facts = frozenset(fact for fact in facts if isinstance(fact, _Touch) and fact.unit is not Unit.THREADS)
        for effect in effects:
            if isinstance(effect, Retire):
                ended = (fact for fact in facts if isinstance(fact, _Touch) and fact.unit is effect.unit)
                facts |= {replace(touch, unit=Unit.THREADS) for touch in ended}
            elif isinstance(effect, Observe):
                unsure = self._shared_barriers - {effect.barrier}
                facts = frozenset(fact for fact in facts if not isinstance(fact, Value) or fact in unsure)
                facts |= {_Waited(effect.barrier)}
        # Every group waits for itself for what ends on a barrier.
        return facts.union(arrivals, (touch for touch in touches if not touch.unit.ends_on_barrier))

    def _ended_by_first(self, op: Op) -> list[Value]:
        """The barriers whose phase `op` may end with no part for the other groups: by its bytes alone."""
        alone = op not in self._plan.cuts.ops and arrival_of(op) is None
        return [effect.barrier for effect in op.effects() if alone and isinstance(effect, Advance)]

    def repeat(self, loop: Op, facts: _Facts) -> _Facts:
        for region in loop.regions:
            facts = frozenset(fact.forgetting(region) if isinstance(fact, _Touch) else fact for fact in facts)
        return facts


def find_meetings(plan: Plan) -> Meetings:
    flow = _Flow(plan)
    flow.run(plan.split.kernel)
    acquires = filter(_acquires, flow.meets)
    return Meetings(frozenset(op for op, meets in flow.meets.items() if meets), frozenset(acquires))


def _acquires(op: Op) -> bool:
    """Whether the whole role stays behind what `op` learns of other blocks, as with a fence."""
    if op.kind is access.atomic:
        return access.holds_group(op)
    return Sync() in op.effects() and any(isinstance(effect, Publish) and effect.to_grid for effect in op.effects())


def _is_in_peer(barrier: Value) -> bool:
    return barrier.type_as(BarrierType).kind is BarrierKind.PEER


def _touches(plan: Plan, op: Op) -> Iterator[_Touch]:
    """A divided buffer has none, since each group has its own."""
    for effect in op.effects():
        if isinstance(effect, Access) and (window := window_of(effect.ref)).buffer not in plan.cuts.axes:
            for dimension in plan.runs[op]:
                alone = dimension is None and op.kind.splitting.duty is Duty.FIRST
                for operand, form in zip(op.operands, forms_of(op, dimension)[0], strict=True):
                    if operand is effect.ref:
                        owners = Duty.FIRST if alone else _stripes(window, form)
                        yield _Touch(window, effect.writes, effect.update, owners, effect.unit)


def _stripes(window: Window, form: Form) -> _Stripes | None:
    if form is None:
        return None
    axis = window.axes[form]
    return _Stripes(window.root, axis, window.sizes[axis], window.start(axis).residue(window.sizes[axis]))
