"""Derives who takes part in each ring."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from mosaicgpu.dialect.ir import Kernel, Op, Region, Value
from mosaicgpu.dialect.ops import peers, rings
from mosaicgpu.dialect.ops.roles import ops_by_group
from mosaicgpu.errors import KernelError


@dataclass(frozen=True)
class RingUse:
    """Each warp arrives for itself, so that no group has to meet to fill or free a slot."""

    producer_warps: int
    consumer_warps: int
    multicast_axes: tuple[int, ...]  # A slot is free only once every block along these has released it.
    blocks: int


def ring_uses(kernel: Kernel) -> dict[Value, RingUse]:
    sides: dict[tuple[Value, str], dict[Region, tuple[Op, Op | None]]] = defaultdict(dict)
    axes: dict[Value, set[int]] = defaultdict(set)
    for op, group, specialize in ops_by_group(kernel):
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
