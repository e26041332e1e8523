"""Goes forward from a role's MMAs, to find the values that exist only in parts and the ops that must take them so."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from mosaicgpu.dialect.ir import Kernel, Op, Region, Value
from mosaicgpu.dialect.ops import control, memory, mma, rings, wgmma
from mosaicgpu.dialect.passes.partition.carries import Carry, carries_of
from mosaicgpu.dialect.splitting import Dimension, shape_of
from mosaicgpu.dialect.types import AccumulatorType, RefType, Space
from mosaicgpu.errors import KernelError

PRODUCTS = (wgmma.mma, mma.mma)


class TooSmall(KernelError):
    """An axis of an MMA does not have a whole number of the group's tiles for each group."""


class Split:
    """The role that is being split, and where each value of its kernel goes."""

    def __init__(self, kernel: Kernel, body: Region) -> None:
        assert body.scope.role is not None
        self.kernel, self.body, self.role, self.groups = kernel, body, body.scope.role, body.scope.role.groups
        self.ops = list(kernel.body.walk())
        self.specialize = next(op for op in kernel.body.ops if body in op.regions)
        self.uses: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
        self.carries = {op: carries_of(op) for op in self.ops if op.kind in control.CARRYING}
        self.carried_by: dict[Value, list[Carry]] = defaultdict(list)
        self.roots: dict[object, list[Value]] = defaultdict(list)  # The refs to each whole buffer in shared memory.
        for op in self.ops:
            for position, operand in enumerate(() if op.kind in control.CARRYING else op.operands):
                self.uses[operand].append((op, position))
            for carry in self.carries.get(op, ()):
                for source in carry.sources:
                    self.carried_by[source].append(carry)
            for result in op.results if op.kind in (memory.smem, rings.produce, rings.acquire) else ():
                if isinstance(result.type, RefType) and result.type.space is Space.SHARED:
                    self.roots[rings.storage_of(result)].append(result)

    def owns(self, op: Op) -> bool:
        return op.scope.role is self.role


@dataclass
class Cuts:
    split: Split
    axes: dict[Value, int] = field(default_factory=dict)
    ops: dict[Op, Dimension] = field(default_factory=dict)
    buffers: dict[object, int] = field(default_factory=dict)  # By storage, those that become one for each group.
    _pending: list[Value] = field(default_factory=list)

    @staticmethod
    def of_products(split: Split, axis: int) -> Cuts:
        """Cuts each MMA along `axis` of its result, unless it takes parts from an earlier one."""
        cuts, products = Cuts(split), [op for op in split.body.walk() if op.kind in PRODUCTS]
        if not products:
            raise KernelError("it has no wgmma or `mg.mma` to take the dimension from.", split.specialize.location)
        for op in products:
            if op not in cuts.ops:
                cuts._cut_op(op, list(op.kind.splitting.dimensions(op))[axis])
                cuts._spread()
        return cuts

    def with_buffer(self, storage: object, axis: int) -> Cuts:
        """These cuts and those that follow if a buffer is divided, in every role that fills or reads it."""
        cuts = Cuts(self.split, dict(self.axes), dict(self.ops), {**self.buffers, storage: axis})
        for root in self.split.roots[storage]:
            assert root.op is not None
            cuts._cut_value(root, axis, root.op)
        cuts._spread()
        return cuts

    def _spread(self) -> None:
        while self._pending:
            value = self._pending.pop()
            for op, position in self.split.uses[value]:
                self._reach(op, position, self.axes[value])
            for carry in self.split.carried_by[value]:
                for target in carry.targets:
                    self._cut_value(target, self.axes[value], carry.op)

    def _reach(self, op: Op, position: int, axis: int) -> None:
        splitting, operand = op.kind.splitting, op.operands[position]
        dimension = next((d for d in splitting.dimensions(op) if d.operands[position] == axis), None)
        if dimension is None:
            raise KernelError(
                f"axis {axis} of a {operand.type} is split, but this {op.kind.name} {splitting.obstacle}.",
                op.location,
                hint="store the value to shared memory and load it back, which gives every group all of it.",
            )
        if op not in self.ops:
            self._cut_op(op, dimension)
        elif self.ops[op] != dimension:
            raise _two_axes(op)

    def _cut_op(self, op: Op, dimension: Dimension) -> None:
        groups = self.split.groups
        if op.kind in (*PRODUCTS, wgmma.write) and not self.split.owns(op):
            raise KernelError(f"this {op.kind.name} of another role would be split too.", op.location)
        if op.kind in PRODUCTS:
            _check_enough(op, dimension, groups)
        for value, axis in dimension.members(op):
            if shape_of(value)[axis] % groups:
                problem = f"axis {axis} of the {value.type} of this {op.kind.name} does not have {groups} equal parts."
                raise KernelError(problem, op.location)
        self.ops[op] = dimension
        for value, axis in dimension.members(op):
            # An accumulator is updated in place, so unlike other operands it cannot be made both whole and in parts.
            if value.op is op or isinstance(value.type, AccumulatorType):
                self._cut_value(value, axis, op)

    def _cut_value(self, value: Value, axis: int, by: Op) -> None:
        if value not in self.axes:
            self.axes[value] = axis
            self._pending.append(value)
            if isinstance(value.type, AccumulatorType) and value.op is not None:
                self.ops[value.op] = Dimension((), (axis,))
        elif self.axes[value] != axis:
            raise _two_axes(by)


def _check_enough(product: Op, dimension: Dimension, groups: int) -> None:
    position = 0 if product.kind is wgmma.mma else 2
    type, axis = product.operands[position].type, dimension.operands[position]
    result = type.array if isinstance(type, AccumulatorType) else product.result.array
    assert axis is not None
    if result.shape[axis] % (groups * (step := result.layout.tile[axis])):
        raise TooSmall(
            f"the {result} of this {product.kind.name} has {result.shape[axis]} {('rows', 'columns')[axis]}, "
            f"and each group needs a multiple of {step}.",
            product.location,
            hint="use a larger tile, or fewer groups.",
        )


def _two_axes(op: Op) -> KernelError:
    return KernelError(
        f"this {op.kind.name} would be split along two axes at once, so a group would need the parts of others.",
        op.location,
        hint="store one operand to shared memory and load it back, which gives every group all of it.",
    )
