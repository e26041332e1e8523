"""Refuses a read or write of an accumulator that the tensor cores may still be writing."""

from __future__ import annotations

from typing import NamedTuple

from mosaicgpu.dialect.ir import Kernel, Op
from mosaicgpu.dialect.ops import wgmma
from mosaicgpu.dialect.passes.dataflow import ForwardFlow
from mosaicgpu.errors import KernelError


class _InFlight(NamedTuple):
    mma: Op
    younger: int  # Commit groups since. `wait(n)` ends it if there are at least n.


class _Flow(ForwardFlow[_InFlight]):
    def __init__(self, deepest_wait: int) -> None:
        super().__init__()
        self._deepest_wait = deepest_wait

    def step(self, op: Op, facts: frozenset[_InFlight]) -> frozenset[_InFlight]:
        if op.kind is wgmma.mma:
            # Groups end in order, so the newest on an accumulator stands for all.
            others = (fact for fact in facts if fact.mma.operands[0] is not op.operands[0])
            aged = (_InFlight(fact.mma, min(fact.younger + 1, self._deepest_wait)) for fact in others)
            return frozenset([*aged, _InFlight(op, 0)])
        if op.kind is wgmma.wait:
            return frozenset(fact for fact in facts if fact.younger < op["pending"])
        if op.kind is wgmma.accumulator:
            return frozenset(fact for fact in facts if fact.mma.operands[0] is not op.result)
        touch = {wgmma.read: "read", wgmma.write: "written"}.get(op.kind)
        if touch and (unfinished := [fact for fact in facts if fact.mma.operands[0] is op.operands[0]]):
            youngest = min(unfinished, key=lambda fact: (fact.younger, str(fact.mma.location)))
            raise KernelError(
                f"`{op.operands[0].name}` is {touch} while the tensor cores may still be writing it.",
                op.location,
                related=[("No wait covers this MMA on every path:", youngest.mma.location)],
                hint=f"call `mg.wgmma.wait({youngest.younger})` first.",
            )
        return facts


def check_accumulators(kernel: Kernel) -> None:
    _Flow(max((op["pending"] for op in kernel.body.walk() if op.kind is wgmma.wait), default=0)).run(kernel)
