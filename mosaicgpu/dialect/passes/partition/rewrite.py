"""Builds the kernel that a plan describes. The old one is left as it is, so that another plan can be tried."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from mosaicgpu.dialect.effects import Access, Commit, Retire, Unit
from mosaicgpu.dialect.ir import Op, Region, Value
from mosaicgpu.dialect.ops import barriers, cp_async, memory, rings, tma
from mosaicgpu.dialect.passes.partition.carries import takes_carries, yields_carries
from mosaicgpu.dialect.passes.partition.counts import Counts, arrival_of
from mosaicgpu.dialect.passes.partition.meetings import find_meetings
from mosaicgpu.dialect.passes.partition.parts import Part, Site, buffer_part, emit_part, slice_part
from mosaicgpu.dialect.passes.partition.plan import WHOLE, Form, Plan
from mosaicgpu.dialect.splitting import Dimension, Duty

_COMMITS = {Unit.TMA_STORE: tma.commit, Unit.CP_ASYNC: cp_async.commit}

_Key = tuple[Value, Form, Part | None]  # An old value, whole or one part of it.


def rewrite(plan: Plan) -> Region:
    return _Rewriter(plan).body()


def _key(value: Value, form: Form = WHOLE, part: Part | None = None) -> _Key:
    return value, form, None if form is WHOLE else part


class _Rewriter:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._split = plan, plan.split
        self._counts, self._meetings = Counts(plan), find_meetings(plan)
        self._all_parts = [Part(index, plan.split.groups) for index in range(plan.split.groups)]
        self._group: Part | None = None  # That whose role is being built.
        self._made: dict[_Key, Value] = {}
        self._gate: Value | None = None  # Where the groups meet.
        # The units with commit groups that have no copy in parts, so that only the first group uses them.
        effects = (effect for op in plan.cuts.ops if plan.split.owns(op) for effect in op.effects())
        self._first_only = set(_COMMITS) - {effect.unit for effect in effects if isinstance(effect, Access)}

    @property
    def _parts(self) -> list[Part]:
        """A group makes its own part of a value, and any other role makes them all."""
        return self._all_parts if self._group is None else [self._group]

    def body(self) -> Region:
        kernel = self._split.kernel
        body = Region(kernel.body.scope)
        for old in kernel.body.arguments:
            self._made[_key(old)] = body.add_argument(old.type, old.location, old.name)
        self._slice(Site(body, self._split.specialize.location), kernel.body.arguments)
        self._fill(kernel.body, body)
        return body

    def _fill(self, old: Region, new: Region) -> None:
        for op in old.ops:
            site = Site(new, op.location)
            if op in self._meetings.before:
                self._meet(site)
            if self._group is None or op.kind.splitting.duty is not Duty.BLOCK:
                self._op(site, op)
            if op in self._meetings.after:
                self._meet(site)

    def _meet(self, site: Site) -> None:
        assert self._gate is not None
        site.emit(barriers.named_wait, self._gate)

    def _op(self, site: Site, op: Op) -> None:
        if op is self._split.specialize:
            self._specialize(site, op)
        elif op in self._split.carries:
            self._control(site, op)
        else:
            for dimension in self._plan.runs[op]:
                if dimension is not None:
                    self._in_parts(site, op, dimension)
                elif op.kind in (memory.smem, rings.ring, rings.produce, rings.acquire):
                    self._storage(site, op)
                elif self._leaves_to_first(op):
                    self._stand_in(site, op)
                else:
                    self._whole(site, op)
        self._slice(site, op.results)

    def _slice(self, site: Site, values: Sequence[Value]) -> None:
        for value in values:
            for axis in self._plan.sliced.get(value, ()):
                for part in self._parts:
                    self._made[value, axis, part] = slice_part(site, self._made[_key(value)], axis, part)

    def _specialize(self, site: Site, op: Op) -> None:
        role, body = self._split.role, self._split.body
        for declaration in body.walk():
            if declaration.kind.splitting.duty is Duty.BLOCK:
                self._op(Site(site.region, declaration.location), declaration)
        if self._meetings.before or self._meetings.after:
            self._gate = site.emit(barriers.named_barrier, warps=role.warps * role.groups, name=role.name).result
        seats = [(old, part) for old in op.regions for part in (self._all_parts if old is body else [None])]
        roles = tuple(
            old.scope.role if part is None else replace(role, name=f"{role.name}[{part.index}]", groups=1)
            for old, part in seats
        )
        regions = []
        for position, (old, self._group) in enumerate(seats):
            regions.append(self._region(site, op, old, position, [], {"roles": roles}))
        self._group = None
        site.emit(op.kind, regions=regions, roles=roles)

    def _region(
        self, site: Site, op: Op, old: Region, position: int, operands: Sequence[Value], attributes: dict[str, Any]
    ) -> Region:
        assert op.kind.open_region is not None
        new = op.kind.open_region(site.region, position, op.location, *operands, **attributes)
        self._bind(self._keys(op, old.arguments, takes_carries(op)), new.arguments)
        self._fill(old, new)
        new.yields = self._find(self._keys(op, old.yields, yields_carries(op, old)))
        return new

    def _regions(self, site: Site, op: Op, operands: Sequence[Value]) -> list[Region]:
        return [self._region(site, op, old, i, operands, dict(op.attributes)) for i, old in enumerate(op.regions)]

    def _keys(self, op: Op, values: Sequence[Value], carried: bool = False) -> Iterator[_Key]:
        """If the last of `values` are `carried` to the results of `op`, each comes in every form that those have."""
        first = len(values) - len(op.results) * carried
        yield from map(_key, values[:first])
        for value, result in zip(values[first:], op.results, strict=False):
            for form in self._plan.forms[result]:
                yield from [_key(value)] if form is WHOLE else ((value, form, part) for part in self._parts)

    def _find(self, keys: Iterator[_Key]) -> list[Value]:
        return [self._made[key] for key in keys]

    def _bind(self, keys: Iterator[_Key], values: Sequence[Value]) -> None:
        self._made.update(zip(keys, values, strict=True))

    def _control(self, site: Site, op: Op) -> None:
        operands = self._find(self._keys(op, op.operands, takes_carries(op)))
        made = site.emit(op.kind, *operands, regions=self._regions(site, op, operands), **op.attributes)
        self._bind(self._keys(op, op.results, carried=True), made.results)

    def _in_parts(self, site: Site, op: Op, dimension: Dimension) -> None:
        for part in self._parts:
            operands = self._find(_key(v, form, part) for v, form in zip(op.operands, dimension.operands, strict=True))
            attributes = dict(op.attributes)
            if "commit" in op.kind.defaults and part != self._parts[-1]:
                attributes["commit"] = False  # Waits count commit groups, so the parts of a copy share one.
            results = emit_part(site, op, dimension, part, operands, attributes, self._regions(site, op, operands))
            self._bind((_key(v, form, part) for v, form in zip(op.results, dimension.results, strict=True)), results)

    def _whole(self, site: Site, op: Op) -> None:
        operands = self._find(self._keys(op, op.operands))
        attributes = {**op.attributes, **self._counts.changed.get(op, {})}
        made = site.emit(op.kind, *operands, regions=self._regions(site, op, operands), **attributes)
        self._bind(self._keys(op, op.results), made.results)
        if op in self._counts.light:
            self._arrive(site, op, self._split.groups - 1)

    def _leaves_to_first(self, op: Op) -> bool:
        if self._group is None or self._group.index == 0:
            return False
        waits_for_first = any(isinstance(e, Retire) and e.unit in self._first_only for e in op.effects())
        return waits_for_first or op.kind.splitting.duty is Duty.FIRST

    def _stand_in(self, site: Site, op: Op) -> None:
        """A group that leaves a copy to the first still counts its commit group, and its arrival."""
        for effect in op.effects():
            if isinstance(effect, Commit) and effect.unit not in self._first_only:
                site.emit(_COMMITS[effect.unit])
        self._arrive(site, op, 1)

    def _arrive(self, site: Site, copy: Op, count: int) -> None:
        if (barrier := arrival_of(copy)) is not None:
            site.emit(barriers.arrive, self._made[_key(barrier)], count=count)

    def _storage(self, site: Site, op: Op) -> None:
        """A divided buffer becomes one for each group, which in a ring stand side by side in every slot."""
        cuts, groups = self._plan.cuts, self._split.groups
        if op.kind is rings.ring:
            buffers = []
            for position, buffer in enumerate(op["buffers"]):
                axis = cuts.buffers.get((op.result, position))
                buffers += [buffer] if axis is None else [buffer_part(buffer, axis, groups)] * groups
            self._made[_key(op.result)] = site.emit(op.kind, **{**op.attributes, "buffers": tuple(buffers)}).result
        elif op.kind is not memory.smem:
            keys = (_key(v, cuts.axes.get(v), part) for v in op.results for part in self._all_parts)
            made = site.emit(op.kind, self._made[_key(op.operands[0])], **op.attributes)
            self._bind(iter(dict.fromkeys(keys)), made.results)
        elif (axis := cuts.axes.get(op.result)) is not None:
            for part in self._all_parts:
                own = {"buffer": buffer_part(op["buffer"], axis, groups), "name": f"{op['name']}[{part.index}]"}
                self._made[op.result, axis, part] = site.emit(op.kind, **{**op.attributes, **own}).result
        else:
            self._whole(site, op)
