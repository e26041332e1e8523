"""Counts the slots of each ring that a group holds, and refuses what is wrong on every path."""

from __future__ import annotations

from typing import NamedTuple

from mosaicgpu.dialect.effects import Access
from mosaicgpu.dialect.ir import Kernel, Op, Value
from mosaicgpu.dialect.ops import rings
from mosaicgpu.dialect.passes.dataflow import ForwardFlow
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.errors import KernelError

MANY = 4  # This count stands for all larger ones too.


class _Held(NamedTuple):
    ring: Value
    slots: int


class _Flow(ForwardFlow[_Held]):
    def __init__(self) -> None:
        super().__init__()
        self.counts: dict[tuple[Op, Value], set[int]] = {}  # What an op that takes, frees or uses a slot may find.

    def step(self, op: Op, facts: frozenset[_Held]) -> frozenset[_Held]:
        for ring in _rings_of(op):
            self.counts[op, ring] = {fact.slots for fact in facts if fact.ring is ring}
        if op.kind is rings.ring:
            return facts | {_Held(op.result, 0)}
        if op.kind not in (rings.acquire, rings.release):
            return facts
        ring = op.operands[0]
        before = self.counts[op, ring]
        after = {n + (1 if op.kind is rings.acquire else -1) for n in before} | before & {MANY}
        return frozenset(
            [*(f for f in facts if f.ring is not ring), *(_Held(ring, min(max(n, 0), MANY)) for n in after)]
        )


def _rings_of(op: Op) -> list[Value]:
    sources = [window_of(effect.ref).buffer.op for effect in op.effects() if isinstance(effect, Access)]
    taken = [source.operands[0] for source in sources if source is not None and source.kind is rings.acquire]
    return [op.operands[0]] if op.kind in (rings.acquire, rings.release) else taken


def check_held_slots(kernel: Kernel) -> None:
    flow = _Flow()
    flow.run(kernel)
    for (op, ring), counts in flow.counts.items():
        if op.kind is rings.acquire and op["scoped"] and 0 not in counts:
            raise KernelError(
                f"A slot of `{ring.name}` is still held here, so the end of this block would free that one.",
                op.location,
                hint="slots are freed oldest first. To hold several, use `acquire()` and `release()`.",
            )
        if op.kind is not rings.acquire and counts == {0} and op.scope.certain:
            what = "releases" if op.kind is rings.release else "uses"
            raise KernelError(f"This {what} a slot of `{ring.name}`, but none is held here.", op.location)
