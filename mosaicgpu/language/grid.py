"""A block's place in the grid."""

from __future__ import annotations

from typing import TypeVar

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import grid
from mosaicgpu.errors import KernelError
from mosaicgpu.language.tracing import Step, current, emit, scope
from mosaicgpu.language.values import Value
from mosaicgpu.static import static_int

Index = TypeVar("Index", int, Value)


def _place(kind: ir.OpKind, axis: int) -> Value:
    if (step := current().step) is None:
        return Value(emit(kind, axis=static_int(axis, "The axis")).result)
    if kind is not grid.block_index:
        raise KernelError("The points of a block call's grid have no clusters.", hint="use `mg.block_index`.")
    return step.place[_step_axis(step, axis)]


def _step_axis(step: Step, axis: int) -> int:
    if static_int(axis, "The axis") not in range(len(step.grid)):
        raise KernelError(f"The grid {step.grid} has no axis {axis}.")
    return axis


def block_index(axis: int) -> Value:
    """This block's index along an axis of the grid."""
    return _place(grid.block_index, axis)


def cluster_index(axis: int) -> Value:
    """The index of this block's cluster along an axis of the grid."""
    return _place(grid.cluster_index, axis)


def index_in_cluster(axis: int) -> Value:
    """This block's index along an axis of its cluster."""
    return _place(grid.index_in_cluster, axis)


def grid_size(axis: int) -> int:
    """The blocks along an axis of the grid, which is how a kernel with `grid="resident"` learns it."""
    if (step := current().step) is not None:
        return step.grid[_step_axis(step, axis)]
    return scope().launch.grid[grid.check_axis(static_int(axis, "The axis"))]


def cdiv(a: Index, b: int) -> Index:
    """The quotient, rounded up."""
    return a // b + (a % b != 0)  # Negating `a`, or adding to it, could wrap around.
