"""Derives who takes part in each ring, and checks that each group can make the waits that it is asked to."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from mosaicgpu.dialect.effects import Access, Commit, Retire, Unit
from mosaicgpu.dialect.ir import Kernel, Op, Region, Value
from mosaicgpu.dialect.ops import barriers, peers, rings, roles
from mosaicgpu.errors import KernelError


@dataclass(frozen=True)
class RingUse:
    """Each warp arrives for itself, so that no group has to meet to fill or free a slot."""

    producer_warps: int
    consumer_warps: int
    multicast_axes: tuple[int, ...]  # A slot is free only once every block along these has released it.
    blocks: int


def _ops_by_group(kernel: Kernel) -> Iterator[tuple[Op, Region, Op | None]]:
    """Each op, with the body of the group that runs it and the `specialize` that it is in."""
    for top in kernel.body.ops:
        yield top, kernel.body, None
        for region in top.regions:
            for op in region.walk():
                yield (op, region, top) if top.kind is roles.specialize else (op, kernel.body, None)


def ring_uses(kernel: Kernel) -> dict[Value, RingUse]:
    sides: dict[tuple[Value, str], dict[Region, tuple[Op, Op | None]]] = defaultdict(dict)
    axes: dict[Value, set[int]] = defaultdict(set)
    for op, group, specialize in _ops_by_group(kernel):
        if op.kind in (rings.produce, rings.commit, rings.acquire, rings.release):
            side = "filled" if op.kind in (rings.produce, rings.commit) else "consumed"
            groups = sides[op.operands[0], side]
            first, first_specialize = next(iter(groups.values()), (op, specialize))
            if first_specialize is not specialize:
                raise KernelError(
                    f"`{op.operands[0].name}` is {side} both by roles and outside them, so their counts would differ.",
                    op.location,
                    related=[(f"It is also {side} here:", first.location)],
                    hint="keep each side of a ring inside one `mg.specialize`, or wholly outside.",
                )
            groups.setdefault(group, (op, specialize))
        elif peers.multicasts(op):
            source = op.operands[2].op
            if source is not None and source.kind is rings.produce:
                axes[source.operands[0]].add(op["multicast"])

    def warps(ring: Value, side: str) -> int:
        # A ring made inside a role is private to each copy.
        scopes = [group.scope for group in sides[ring, side]]
        return sum(s.warps * (s.role.copies if s.role and s.role is not ring.region.scope.role else 1) for s in scopes)

    uses = {}
    for op in kernel.body.walk():
        if op.kind is rings.ring:
            ring = op.result
            if not warps(ring, "filled") or not warps(ring, "consumed"):
                missing = "consumes" if warps(ring, "filled") else "fills"
                raise KernelError(f"Nothing {missing} the slots of `{ring.name}`.", op.location)
            blocks = math.prod(kernel.launch.cluster[axis] for axis in axes[ring])
            uses[ring] = RingUse(warps(ring, "filled"), warps(ring, "consumed"), tuple(sorted(axes[ring])), blocks)
    return uses


def check_barrier_waits(kernel: Kernel) -> None:
    """Each thread counts the phases that it has waited for, so roles that wait leave the block's counts unequal."""
    waited_in_roles: dict[Value, tuple[Op, Op]] = {}
    for op, _, specialize in _ops_by_group(kernel):
        if op.kind is not barriers.wait:
            continue
        barrier, states_parity = barriers.declaration_of(op.operands[0]), len(op.operands) > 1
        earlier, earlier_specialize = waited_in_roles.get(barrier, (op, specialize))
        if earlier_specialize is not specialize and not states_parity:
            raise KernelError(
                f"`{op.operands[0].name}` is waited for after roles that waited for it, so its phase is not known.",
                op.location,
                related=[("A role waits for it here:", earlier.location)],
                hint="state its `parity=`, or use a new barrier after `mg.specialize`.",
            )
        if specialize is not None:
            waited_in_roles[barrier] = op, specialize


def check_copy_waits(kernel: Kernel) -> None:
    """A thread can only wait for the copies that it issued, and that it has made a commit group of."""
    listed = [(effect, op, group, inside) for op, group, inside in _ops_by_group(kernel) for effect in op.effects()]
    for unit, copy in ((Unit.TMA_STORE, "TMA store"), (Unit.CP_ASYNC, "cp.async")):
        issuing = {group: op for e, op, group, _ in listed if isinstance(e, Access) and e.unit is unit}
        committing = {group for effect, _, group, _ in listed if effect == Commit(unit)}
        for effect, op, group, inside in listed:
            if isinstance(effect, Retire) and effect.unit is unit and inside and issuing and group not in issuing:
                raise KernelError(
                    f"This role makes no {copy}, and cannot wait for those of others.",
                    op.location,
                    hint="wait where the copy is made, and then signal this role through an `mg.Barrier`.",
                )
        for group, op in issuing.items():
            if group not in committing:
                raise KernelError(
                    f"Nothing commits this {copy}, so no wait can cover it.",
                    op.location,
                    hint="leave out `commit=False` on the last copy of a group.",
                )
