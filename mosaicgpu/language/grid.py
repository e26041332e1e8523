"""A block's place in the grid."""

from __future__ import annotations

from typing import TypeVar

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import grid
from mosaicgpu.errors import static_int
from mosaicgpu.language.tracing import emit, scope
from mosaicgpu.language.values import Value

Index = TypeVar("Index", int, Value)


def _place(kind: ir.OpKind, axis: int) -> Value:
    return Value(emit(kind, axis=static_int(axis, "The axis")).result)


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
    return scope().launch.grid[grid.check_axis(static_int(axis, "The axis"))]


def cdiv(a: Index, b: int) -> Index:
    """The quotient, rounded up."""
    return a // b + (a % b != 0)  # Negating `a`, or adding to it, could wrap around.
