"""Reductions, whose combiner is a region."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mosaicgpu.dialect.effects import Effect, Scratch
from mosaicgpu.dialect.ir import Op, Region, Scope, Value, define
from mosaicgpu.dialect.ops import arrays, control, custom
from mosaicgpu.dialect.ops.checks import common_type
from mosaicgpu.dialect.splitting import Dimension, shape_of
from mosaicgpu.dialect.types import ArrayType, scalar_type
from mosaicgpu.errors import KernelError, Location
from mosaicgpu.layouts.axes import normalize_axes
from mosaicgpu.layouts.reduction import plan_reduction, reduced_shape


def _combines_nothing(op: Op) -> bool:
    return all(op.operands[0].array.shape[axis] == 1 for axis in op["axes"])


@define("mg.reduce", pure=True, keeps_registers=_combines_nothing)
def reduce(
    scope: Scope, first: Value, *others: Value, axes: tuple[int, ...], regions: tuple[Region]
) -> list[ArrayType]:
    """The region takes one element of each operand, then another of each, and yields what the two sets combine to."""
    source, operands, (combiner,) = common_type(first, *others, dtypes=False), (first, *others), regions
    if axes != normalize_axes(axes, len(source.shape)):
        raise KernelError(f"The axes of a reduction must be listed in order, but they are {axes}.")
    check_combiner(operands, combiner)
    shape = tuple(extent for axis, extent in enumerate(source.shape) if axis not in axes)
    return [ArrayType(shape, operand.array.dtype, source.layout.reduce(axes)) for operand in operands]


def check_combiner(operands: Sequence[Value], combiner: Region) -> None:
    expected = [scalar_type(operand.array.dtype) for operand in operands]
    if (found := [value.type for value in combiner.yields]) != expected:
        raise KernelError(
            f"The combiner must return ({', '.join(map(str, expected))}), but returns ({', '.join(map(str, found))})."
        )
    for op in combiner.ops:
        # Its scalars differ from thread to thread, which only pure arithmetic can bear.
        on_scalars = all(isinstance(v.type, ArrayType) and not v.type.shape for v in (*op.operands, *op.results))
        if not op.pure or not on_scalars or op.kind is custom.custom:
            raise KernelError("A combiner can only compute with scalars.", op.location, hint="choose with `mg.where`.")


@reduce.regions
def _(parent: Region, position: int, location: Location | None, *operands: Value, axes: tuple[int, ...]) -> Region:
    combiner = control.nested_region(parent)
    for operand in operands * 2:
        combiner.add_argument(scalar_type(operand.array.dtype), location)
    return combiner


def partial_results(operand: ArrayType, axes: tuple[int, ...]) -> ArrayType | None:
    """What the warps hold before they exchange, along a new first axis, if more than one has a part of a result."""
    plan = plan_reduction(operand.layout, axes)
    shape = (plan.partials, *reduced_shape(operand.shape, axes))
    return ArrayType(shape, operand.dtype, plan.scattered) if plan.partials > 1 else None


@reduce.effects
def _(op: Op) -> Iterator[Effect]:
    for operand in op.operands:
        if parts := partial_results(operand.array, op["axes"]):
            yield Scratch(arrays.exchange_for(parts, plan_reduction(operand.array.layout, op["axes"]).gathered).nbytes)


def _kept_axes(op: Op) -> Iterator[Dimension]:
    kept = (axis for axis in range(len(shape_of(op.operands[0]))) if axis not in op["axes"])
    return (Dimension((old,) * len(op.operands), (new,) * len(op.results)) for new, old in enumerate(kept))


reduce.splits(_kept_axes, obstacle="combines the elements along that axis, which lie in different groups")
