"""Refuses to touch registers that the tensor cores may still be using: an accumulator, or the operand A."""

from __future__ import annotations

import functools
from typing import NamedTuple

from mosaicgpu.dialect.ir import Kernel, Op, Value
from mosaicgpu.dialect.ops import wgmma
from mosaicgpu.dialect.passes.dataflow import ForwardFlow
from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.errors import KernelError


class _InFlight(NamedTuple):
    mma: Op
    younger: int  # Commit groups since. `wait(n)` ends it if there are at least n.


class _Flow(ForwardFlow[_InFlight]):
    def __init__(self, deepest_wait: int) -> None:
        super().__init__()
        self._deepest_wait = deepest_wait
        self._sources = functools.cache(_sources_of_a)

    def step(self, op: Op, facts: frozenset[_InFlight]) -> frozenset[_InFlight]:
        self._check_redefinition(op, facts, [*op.results, *(a for region in op.regions for a in region.arguments)])
        if op.kind is wgmma.mma:
            # Groups end in order, so the newest on an accumulator stands for all that hold no other registers.
            others = (f for f in facts if f.mma.operands[0] is not op.operands[0] or self._sources(f.mma))
            aged = (_InFlight(fact.mma, min(fact.younger + 1, self._deepest_wait)) for fact in others)
            return frozenset([*aged, _InFlight(op, 0)])
        if op.kind is wgmma.wait:
            return frozenset(fact for fact in facts if fact.younger < op["pending"])
        if op.kind is wgmma.accumulator:
            return frozenset(fact for fact in facts if fact.mma.operands[0] is not op.result)
        for operand in op.operands:
            if unfinished := [fact for fact in facts if fact.mma.operands[0] is operand]:
                touch = "read" if op.pure else "written"
                problem = f"`{operand.name}` is {touch} while the tensor cores may still be writing it."
                raise _too_early(op, problem, unfinished)
        return facts

    def repeat(self, loop: Op, facts: frozenset[_InFlight]) -> frozenset[_InFlight]:
        self._check_redefinition(loop, facts, [argument for region in loop.regions for argument in region.arguments])
        return facts

    def _check_redefinition(self, op: Op, facts: frozenset[_InFlight], defined: list[Value]) -> None:
        """A value has the same registers on every trip of its loop, and ptxas does not guard them across trips."""
        if unfinished := [fact for fact in facts if not self._sources(fact.mma).isdisjoint(defined)]:
            problem = "This overwrites an earlier trip's operand while the tensor cores may still be reading it."
            raise _too_early(op, problem, unfinished)


def _sources_of_a(mma: Op) -> set[Value]:
    """The values inside loops whose registers `mma` may read."""
    sources, pending = set[Value](), [mma.operands[1]]
    while pending:
        value = pending.pop()
        if isinstance(value.type, ArrayType) and value.type.shape and value not in sources:
            sources.add(value)
            if value.op is not None and (value.op.keeps_registers or (value.op.regions and not value.op.pure)):
                pending += [*value.op.operands, *(v for region in value.op.regions for v in region.yields)]
    return {value for value in sources if value.region.scope.depth}


def _too_early(op: Op, problem: str, unfinished: list[_InFlight]) -> KernelError:
    youngest = min(unfinished, key=lambda fact: (fact.younger, str(fact.mma.location)))
    return KernelError(
        problem,
        op.location,
        related=[("No wait covers this MMA on every path:", youngest.mma.location)],
        hint=f"call `mg.wgmma.wait({youngest.younger})` first.",
    )


def check_accumulators(kernel: Kernel) -> None:
    _Flow(max((op["pending"] for op in kernel.body.walk() if op.kind is wgmma.wait), default=0)).run(kernel)
