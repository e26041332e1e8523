"""Corrects the counts of an author's barriers. Those of rings are derived later, from the roles that use them.

Where one arrival on an mbarrier becomes G, by G groups or G parts of a copy, every arrival on it is made to weigh G.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from mosaicgpu.dialect.effects import Advance
from mosaicgpu.dialect.ir import Op, Region, Value
from mosaicgpu.dialect.ops import barriers, roles, tcgen05, tma
from mosaicgpu.dialect.passes.partition.cuts import Split
from mosaicgpu.dialect.passes.partition.plan import Plan
from mosaicgpu.dialect.types import BarrierType
from mosaicgpu.errors import KernelError


def arrival_of(op: Op) -> Value | None:
    """The author's mbarrier on which `op` arrives."""
    if (op.kind is tma.load and not op["arrive"]) or not any(isinstance(e, Advance) for e in op.effects()):
        return None
    return next(operand for operand in op.operands if isinstance(operand.type, BarrierType))


class Counts:
    def __init__(self, plan: Plan) -> None:
        split, self.changed = plan.split, dict[Op, dict[str, Any]]()  # The attributes that ops get anew.
        self.light: set[Op] = set()  # Whole copies of other roles, which arrive only once by themselves.
        arrivals = {op: barriers.declaration_of(barrier) for op in split.ops if (barrier := arrival_of(op))}
        multiplied = {op for op in arrivals if split.owns(op) or op in plan.cuts.ops}
        weighted = {arrivals[op] for op in multiplied}
        for op, barrier in arrivals.items():
            assert barrier.op is not None
            if barrier in weighted:
                self.changed[barrier.op] = {"arrivals": barrier.op["arrivals"] * split.groups}
                if op not in multiplied:
                    self._weigh(op, barrier, split.groups)
        self._count_warps(split)

    def _weigh(self, op: Op, barrier: Value, groups: int) -> None:
        if op.kind is barriers.arrive:
            self.changed[op] = {"count": op["count"] * groups}
        elif op.kind is tcgen05.commit:
            raise KernelError(
                f"each arrival on `{barrier.name}` must count {groups} times, which this {op.kind.name} cannot.",
                op.location,
                hint="give the commit a barrier of its own.",
            )
        else:
            self.light.add(op)

    def _count_warps(self, split: Split) -> None:
        users = defaultdict[Value, set[Region]](set)
        for op, group, _ in roles.ops_by_group(split.kernel):
            if op.kind in (barriers.named_arrive, barriers.named_wait):
                users[barriers.declaration_of(op.operands[0])].add(group)
        for barrier, groups in users.items():
            assert barrier.op is not None
            if split.body not in groups:
                continue
            # A role that comes to only some openings would need a count for those, and another for the rest.
            if (total := sum(g.scope.warps * g.scope.copies for g in groups)) != barrier.op["warps"]:
                raise KernelError(
                    f"`{barrier.name}` counts {barrier.op['warps']} warps and is used by {total}, so it is not known "
                    "when the groups take part.",
                    barrier.op.location,
                    hint="count the role as one group, and use a barrier for each set of roles that meet.",
                )
            self.changed[barrier.op] = {"warps": total + (split.groups - 1) * split.role.warps}
