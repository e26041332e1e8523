"""How ops fall into parts when a role is split into groups. The partition pass reads this, and lists no ops for it."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mosaicgpu.dialect.types import AccumulatorType, ArrayType, RefType, Space

if TYPE_CHECKING:
    from mosaicgpu.dialect.ir import Op, Value

OPAQUE = "has no known way to fall into parts"
MERGES = "merges that axis into an outer one"
SUMS = "sums over that axis, so each group would have only a part of every sum"


@dataclass(frozen=True)
class Dimension:
    """The axis that it is in each operand and result. Part g of the results needs only part g of these operands, and
    the whole of those with None. A part is the same op, with any `shape`, `sizes` and `layout` cut to fit."""

    operands: tuple[int | None, ...]
    results: tuple[int | None, ...]

    def members(self, op: Op) -> Iterator[tuple[Value, int]]:
        pairs = zip((*op.operands, *op.results), (*self.operands, *self.results), strict=True)
        return ((value, axis) for value, axis in pairs if axis is not None)

    def divides(self, op: Op, groups: int) -> bool:
        return all(shape_of(value)[axis] % groups == 0 for value, axis in self.members(op))


class Duty(enum.Enum):
    """Who runs an op of the split role that does not depend on the dimension."""

    EACH = enum.auto()  # It computes, waits, or speaks for its own group.
    FIRST = enum.auto()  # It changes something, which must happen once.
    BLOCK = enum.auto()  # It declares what the groups share, so it moves out of the role.


@dataclass(frozen=True)
class Splitting:
    dimensions: Callable[[Op], Iterable[Dimension]]
    duty: Duty
    obstacle: str  # Why an axis that is in no dimension cannot be split.
    never_whole: Callable[[Op], str | None]  # Why neither one group nor all can run it whole.


# That of an op which says nothing. A role with groups cannot hold it.
UNSTATED = Splitting(lambda op: (), Duty.EACH, OPAQUE, lambda op: OPAQUE)


def shape_of(value: Value) -> tuple[int, ...]:
    """Of a descriptor, it is the block that gets split."""
    if is_descriptor(value):
        assert value.op is not None
        return tuple(value.op["block"].shape)
    type = value.type.array if isinstance(value.type, AccumulatorType) else value.type
    return type.shape if isinstance(type, ArrayType | RefType) else ()


def is_descriptor(value: Value) -> bool:
    """Whether it is a descriptor itself, and no view of one."""
    described = isinstance(value.type, RefType) and value.type.space is Space.DESCRIBED
    return described and value.op is not None and "block" in value.op.attributes


def through(op: Op, source: int | None, result: int) -> Dimension:
    """That of an op with one result, whose other operands are scalars."""
    return Dimension((source, *[None] * (len(op.operands) - 1))[: len(op.operands)], (result,))


def aligned(op: Op, axes: Iterable[int] | None = None) -> Iterator[Dimension]:
    """Axis i is the same in all that have one, as in an elementwise op."""

    def along(values: Sequence[Value], axis: int) -> tuple[int | None, ...]:
        return tuple(axis if shape_of(value) else None for value in values)

    rank = max((len(shape_of(value)) for value in (*op.operands, *op.results)), default=0)
    return (Dimension(along(op.operands, d), along(op.results, d)) for d in (range(rank) if axes is None else axes))


def transposed_axes(op: Op) -> Iterator[Dimension]:
    return (through(op, source, axis) for axis, source in enumerate(op["axes"]))


def reshaped_axes(op: Op) -> Iterator[Dimension]:
    """Two axes have the same parts if equally many elements' worth of axes come before each."""
    old, new = (
        {math.prod(shape[:axis]): axis for axis, extent in enumerate(shape) if extent > 1}
        for shape in (shape_of(op.operands[0]), op["shape"])
    )
    return (through(op, old[before], axis) for before, axis in new.items() if before in old)
