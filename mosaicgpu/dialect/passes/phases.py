"""Derives who takes part in each ring, and how each of them signals."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from mosaicgpu.dialect.effects import Access, Unit
from mosaicgpu.dialect.ir import Kernel, Op, Region, Value
from mosaicgpu.dialect.ops import peers, rings, tma
from mosaicgpu.dialect.ops.peers import Team
from mosaicgpu.dialect.ops.roles import ops_by_group
from mosaicgpu.dialect.types import BarrierType, Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.errors import KernelError
from mosaicgpu.targets import WARP_LANES

_SIDES = {rings.produce: "filled", rings.commit: "filled", rings.acquire: "consumed", rings.release: "consumed"}


@dataclass(frozen=True)
class Side:
    """Those who fill a ring's slots, or who consume them."""

    arrivals: int  # That end a phase of the barrier which they signal, over all blocks.
    collective: bool  # Whether the even block of each pair waits and signals for both.
    receivers: Team  # The blocks that they signal.
    by_threads: bool  # Whether their own accesses to shared memory must be ordered before those of a peer.
    by_lanes: bool  # Whether each lane arrives, and not one for its warp.


@dataclass(frozen=True)
class RingUse:
    """Each warp or lane arrives for itself, so that no group has to meet to fill or free a slot.

    A group whose products or copies use the slots also commits those to the barrier. The ops below are signals.
    """

    filled: Side
    consumed: Side
    arriving: frozenset[Op]
    committing: frozenset[Op]


@dataclass
class _Member:
    """One group's part in one side of a ring."""

    specialize: Op | None
    steps: list[Op] = field(default_factory=list)
    uses: list[tuple[Op, Access]] = field(default_factory=list)
    arrives: bool = True

    @property
    def commits(self) -> bool:
        return any(access.unit is Unit.TCGEN05 for _, access in self.uses)

    @property
    def addresses_shared(self) -> bool:
        return any(not access.unit.async_proxy and access.ref.ref.space is not Space.TENSOR for _, access in self.uses)


_Members = dict[Region, _Member]


def ring_uses(kernel: Kernel) -> dict[Value, RingUse]:
    sides = _members(kernel)
    for op, group, _ in ops_by_group(kernel):
        if op.kind is rings.drain and group not in sides[op.operands[0], "filled"]:
            raise KernelError(
                f"Only a group that fills the slots of `{op.operands[0].name}` can drain it.", op.location
            )
    declarations = (op for op in kernel.body.walk() if op.kind is rings.ring)
    return {op.result: _use(op, sides[op.result, "filled"], sides[op.result, "consumed"]) for op in declarations}


def _members(kernel: Kernel) -> dict[tuple[Value, str], _Members]:
    sides: dict[tuple[Value, str], _Members] = defaultdict(dict)
    has_own_work: set[Region] = set()
    for op, group, specialize in ops_by_group(kernel):
        if side := _SIDES.get(op.kind):
            members = sides[op.operands[0], side]
            first = next(iter(members.values()), None)
            if first is not None and first.specialize is not specialize:
                raise KernelError(
                    f"`{op.operands[0].name}` is {side} both by roles and outside them, so their counts would differ.",
                    op.location,
                    related=[(f"It is also {side} here:", first.steps[0].location)],
                    hint="keep each side of a ring inside one `mg.specialize`, or wholly outside.",
                )
            members.setdefault(group, _Member(specialize)).steps.append(op)
        accesses = [effect for effect in op.effects() if isinstance(effect, Access)]
        if any(access.unit is not Unit.TCGEN05 and access.ref.ref.writable for access in accesses):
            has_own_work.add(group)
        for step, access in _slot_uses(op, accesses):
            members = sides[step.operands[0], _SIDES[step.kind]]
            if group not in members and access.unit is Unit.TCGEN05:
                raise KernelError(
                    f"Only the group that takes a slot of `{step.operands[0].name}` can commit this op to the ring.",
                    op.location,
                    related=[("The slot is taken here:", step.location)],
                    hint="take the slot inside the role.",
                )
            members.get(group, members.get(kernel.body, _Member(None))).uses.append((op, access))
    for members in sides.values():
        for group, member in members.items():
            # Among several warps a slow one could miss a phase, and a commit releases no access of the threads.
            member.arrives = not member.commits or group.scope.warps > 1 or group in has_own_work
    return sides


def _slot_uses(op: Op, accesses: list[Access]) -> Iterator[tuple[Op, Access]]:
    """The steps that gave the slots which `op` touches, or on whose barrier it ends."""
    barriers = [operand for operand in op.operands if isinstance(operand.type, BarrierType)]
    for access in accesses:
        for source in (window_of(access.ref).buffer, *barriers):
            if source.op is not None and source.op.kind in _SIDES:
                yield source.op, access


def _use(ring: Op, fillers: _Members, consumers: _Members) -> RingUse:
    if not fillers or not consumers:
        raise KernelError(f"Nothing {'consumes' if fillers else 'fills'} the slots of `{ring['name']}`.", ring.location)
    cluster, collective = ring.scope.launch.cluster, [_collective_use(ring, side) for side in (fillers, consumers)]
    filling = [op for member in fillers.values() for op, _ in member.uses]
    if collective[1] is not None:
        _check_reach_peer(ring, filling, collective[1])
    # A slot is free only once every block that a multicast fills has released it.
    axes = {op["multicast"] for op in filling if op.kind is tma.load and peers.multicasts(op)}
    paired = any(collective)
    teams = Team.along(cluster, (), paired=paired), Team.along(cluster, axes, paired=paired)

    def side(members: _Members, team: Team, own: Op | None, other: Op | None, *, by_lanes: bool = False) -> Side:
        # A ring made inside a role is private to each copy.
        copies = {group: 1 if group.scope.role is ring.scope.role else group.scope.copies for group in members}
        lanes = WARP_LANES if by_lanes else 1
        each = sum((m.arrives * group.scope.warps * lanes + m.commits) * copies[group] for group, m in members.items())
        by_threads = paired and any(member.addresses_shared for member in members.values())
        arrivals = each * math.prod(team.extents) // (1 if own is None else 2)
        return Side(arrivals, own is not None, replace(team, leaders=other is not None), by_threads, by_lanes)

    members = (*fillers.values(), *consumers.values())
    signals = [(op, member) for member in members for op in member.steps if op.kind in (rings.commit, rings.release)]
    return RingUse(
        side(fillers, teams[0], *collective),
        side(consumers, teams[1], collective[1], collective[0], by_lanes=teams[1].is_alone and _has_bulk_load(filling)),
        frozenset(op for op, member in signals if member.arrives),
        frozenset(op for op, member in signals if member.commits),
    )


def _has_bulk_load(ops: list[Op]) -> bool:
    """compute-sanitizer watches these, and does not follow a lane's reads through the arrival of another."""
    return any(op.kind is tma.load and op["bulk"] for op in ops)


def _collective_use(ring: Op, members: _Members) -> Op | None:
    """One collective op of a side, if it has any. The odd block then never waits, so it can do nothing else."""
    ops = [op for member in members.values() for op, _ in member.uses]
    collective = next(filter(peers.is_collective, ops), None)
    if collective is not None and (other := next((op for op in ops if not peers.is_collective(op)), None)):
        raise KernelError(
            f"On this side of `{ring['name']}` only the even block of a pair waits, so only collective ops can use "
            "its slots.",
            other.location,
            related=[("That is because of this op:", collective.location)],
            hint="give this data a ring of its own.",
        )
    return collective


def _check_reach_peer(ring: Op, filling: list[Op], collective: Op) -> None:
    for op in filling:
        ends_on_barrier = any(isinstance(operand.type, BarrierType) for operand in op.operands)
        if ends_on_barrier and tma.tensor_copy(op) is None:
            raise KernelError(
                f"The slots of `{ring['name']}` are awaited by the even block of a pair, and only a tensor copy can "
                "end on the barrier of another block.",
                op.location,
                related=[("That is because of this op:", collective.location)],
                hint="use `mg.tma.load` without `bulk`, or wait for this copy before the slot's `with` block ends.",
            )
