"""Forward dataflow over structured control flow, with sets of facts that may hold."""

from __future__ import annotations

import abc
from typing import Generic, TypeVar

from mosaicgpu.dialect.ir import Kernel, Op, Region
from mosaicgpu.dialect.ops import control, roles

Fact = TypeVar("Fact")


class ForwardFlow(abc.ABC, Generic[Fact]):
    """Sweeps a kernel until the facts at each loop's head stop growing. The last sweep sees every path."""

    def __init__(self) -> None:
        self._at_head: dict[Op, frozenset[Fact]] = {}
        self._grew = True

    @abc.abstractmethod
    def step(self, op: Op, facts: frozenset[Fact]) -> frozenset[Fact]:
        """The facts after `op` itself. For an op with regions, these are the facts with which its regions start."""

    def repeat(self, loop: Op, facts: frozenset[Fact]) -> frozenset[Fact]:
        """What the facts at the end of one trip mean at the start of the next."""
        return facts

    def rejoin(self, facts: frozenset[Fact]) -> frozenset[Fact]:
        """The facts once the block has met after its roles, given those with which each of its warps arrives."""
        return facts

    def run(self, kernel: Kernel, initial: frozenset[Fact] = frozenset()) -> frozenset[Fact]:
        """Gives the facts at the kernel's end."""
        while True:
            self._grew = False
            final = self._region(kernel.body, initial)
            if not self._grew:
                return final

    def _region(self, region: Region, facts: frozenset[Fact]) -> frozenset[Fact]:
        for op in region.ops:
            facts = self.step(op, facts)
            if op.kind in (control.for_, control.while_):
                facts = self._loop(op, facts)
            elif op.regions:
                before, facts = facts, frozenset().union(*(self._region(inner, facts) for inner in op.regions))
                if op.kind is roles.specialize:
                    some_idle = sum(role.warps * role.seats for role in op["roles"]) < op.scope.warps
                    facts = self.rejoin(facts | before if some_idle else facts)
        return facts

    def _loop(self, op: Op, before: frozenset[Fact]) -> frozenset[Fact]:
        head = before | self._at_head.get(op, frozenset())
        first = self._region(op.regions[0], head)
        end = first if op.kind is control.for_ else self._region(op.regions[1], first)
        trips = control.trip_count(*op.operands[:3]) if op.kind is control.for_ else None
        if trips != 1:
            self._at_head[op] = head | self.repeat(op, end)
            self._grew |= self._at_head[op] != head
        return first if op.kind is control.while_ or trips else before | end
