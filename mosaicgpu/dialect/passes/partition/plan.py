"""Goes backward from the ops that have effects, to find the forms in which each value is needed.

A form is the whole value, or its parts along one axis. What does not come from an MMA can be made in several: an iota
may number both the rows and the columns of a tile. Where an op cannot make parts, they are slices of its whole result.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import TypeAlias

from mosaicgpu.dialect.ir import Op, Value
from mosaicgpu.dialect.ops import memory, rings, wgmma
from mosaicgpu.dialect.passes.partition.carries import takes_carries, yields_carries
from mosaicgpu.dialect.passes.partition.cuts import PRODUCTS, Cuts, Split
from mosaicgpu.dialect.splitting import Dimension
from mosaicgpu.errors import KernelError

Form: TypeAlias = int | None
WHOLE = None


class Plan:
    def __init__(self, cuts: Cuts) -> None:
        self.cuts, self.split = cuts, cuts.split
        self.forms: dict[Value, list[Form]] = defaultdict(list)
        self.runs: dict[Op, list[Dimension | None]] = defaultdict(list)  # An op that is not listed is dropped.
        self.sliced: dict[Value, list[int]] = defaultdict(list)  # The axes whose parts are slices of the whole.
        self._carry_of = {v: carry for each in self.split.carries.values() for carry in each for v in carry.targets}
        self._pending: list[tuple[Value, Form]] = []
        for op in self.split.ops:
            self._start(op)
        self._settle()
        for value in self._carry_of:  # Even what nothing uses is carried, as the author asked.
            if not self.forms[value]:
                self._pending.append((value, cuts.axes.get(value, WHOLE)))
                self._settle()

    def _start(self, op: Op) -> None:
        self._pending += [(value, WHOLE) for r in op.regions if not yields_carries(op, r) for value in r.yields]
        if op in self.split.carries:
            selectors = op.operands[: len(op.operands) - len(op.results) * takes_carries(op)]
            self._pending += [(value, WHOLE) for value in selectors]
        elif not op.pure:
            self._run(op, self.cuts.ops.get(op))

    def _run(self, op: Op, dimension: Dimension | None) -> None:
        if dimension not in self.runs[op]:
            self.runs[op].append(dimension)
            self._pending += zip(op.operands, forms_of(op, dimension)[0], strict=True)

    def _settle(self) -> None:
        while self._pending:
            value, form = self._pending.pop()
            if form not in self.forms[value]:
                self.forms[value].append(form)
                self._make(value, form)

    def _make(self, value: Value, form: Form) -> None:
        op = value.op
        if carry := self._carry_of.get(value):
            self._pending += [(each, form) for each in (*carry.sources, *carry.targets)]
        elif form is WHOLE or value in self.cuts.axes:
            if op is not None:
                self._run(op, self.cuts.ops.get(op))
        elif op is not None and (dimension := self._dimension(op, op.results.index(value), form)):
            self._run(op, dimension)
        else:
            self.sliced[value].append(form)
            self._pending.append((value, WHOLE))

    def _dimension(self, op: Op, position: int, axis: int) -> Dimension | None:
        if not op.pure or op.kind in (*PRODUCTS, wgmma.read):
            return None  # An effect happens as written, and the MMAs of other roles keep their shapes.
        if op.kind in (memory.reshape, memory.bitcast) and not op.result.ref.space.on_chip:
            return None  # TMA takes a slice of a reshaped array, but no reshaped slice.
        found = (d for d in op.kind.splitting.dimensions(op) if d.results[position] == axis)
        return next((dimension for dimension in found if dimension.divides(op, self.split.groups)), None)


def forms_of(op: Op, dimension: Dimension | None) -> tuple[tuple[Form, ...], tuple[Form, ...]]:
    """Those of the operands and of the results, where `op` runs along `dimension` or else whole."""
    if dimension is None:
        return (WHOLE,) * len(op.operands), (WHOLE,) * len(op.results)
    return dimension.operands, dimension.results


def plan_split(split: Split, axis: int, *, divide: bool) -> Plan:
    """With `divide`, a buffer of which the groups use parts is divided if all its uses allow that. Otherwise they take
    slices of it."""
    plan, tried = Plan(Cuts.of_products(split, axis)), set[object]()
    while divide and (wanted := _wanted_buffers(plan, tried)):
        cuts = plan.cuts
        for storage, along in wanted.items():
            with contextlib.suppress(KernelError):
                cuts = cuts.with_buffer(storage, along)
        tried.update(wanted)
        plan = Plan(cuts)
    for op in split.body.walk():
        if None in plan.runs[op] and (reason := op.kind.splitting.never_whole(op)):
            raise KernelError(
                f"this {op.kind.name} {reason}.",
                op.location,
                hint="move it to another role, and pass on what it gives through a ring.",
            )
    return plan


def _wanted_buffers(plan: Plan, tried: set[object]) -> dict[object, int]:
    sliced = {rings.storage_of(value): axes[0] for value, axes in plan.sliced.items()}
    return {storage: axis for storage, axis in sliced.items() if storage in plan.split.roots and storage not in tried}
