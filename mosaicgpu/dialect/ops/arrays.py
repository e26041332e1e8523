"""Ops that give a value its shape and layout, or change them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence

from mosaicgpu.dialect.effects import Effect, Scratch
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_choice
from mosaicgpu.dialect.splitting import MERGES, Dimension, aligned, reshaped_axes, shape_of, through, transposed_axes
from mosaicgpu.dialect.types import ArrayType, array_type
from mosaicgpu.dtypes import U8, DType, bit_width, describe, is_integer, is_storage_only
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.axes import insert_axes, normalize_axes
from mosaicgpu.layouts.derived import reshaped
from mosaicgpu.layouts.exchange import Exchange, plan_exchange
from mosaicgpu.layouts.register import restricted
from mosaicgpu.layouts.shuffles import WarpMove, plan_warp_move

COSTS = ("registers", "shuffle", "shared")  # The ways to change a layout, from the cheapest.


@define("mg.iota", pure=True)
def iota(scope: Scope, *, shape: tuple[int, ...], dtype: DType, axis: int, layout: Layout) -> ArrayType:
    if not is_integer(dtype) or is_storage_only(dtype) or not 0 <= axis < len(shape):
        raise KernelError(f"There is no iota of {describe(dtype, shape)} along axis {axis}.")
    return array_type(shape, dtype, layout, scope.warps)


@define("mg.broadcast", pure=True, keeps_registers=True)
def broadcast(scope: Scope, value: Value, *, shape: tuple[int, ...], layout: Layout) -> ArrayType:
    """Stretches a scalar, or axes of extent 1. No data moves, so the operand must already be where it is needed."""
    source, result = value.array, array_type(shape, value.array.dtype, layout, scope.warps)
    if source.shape:
        if len(source.shape) != len(shape) or any(n not in (1, m) for n, m in zip(source.shape, shape, strict=True)):
            raise KernelError(f"{source} does not broadcast to the shape {shape}.")
        if result.layout.fit(source.shape) != source.layout:
            raise LayoutError(f"{source} with {source.layout} does not broadcast to {result.layout}.")
    return result


@define("mg.expand", pure=True, keeps_registers=True)
def expand(scope: Scope, value: Value, *, axes: tuple[int, ...]) -> ArrayType:
    source = value.array
    if axes != normalize_axes(axes, len(source.shape) + len(axes)):
        raise KernelError(f"The new axes must be listed in order, but they are {axes}.")
    return ArrayType(insert_axes(source.shape, axes, 1), source.dtype, source.layout.expand(axes))


@define("mg.transpose", pure=True, keeps_registers=True)
def transpose(scope: Scope, value: Value, *, axes: tuple[int, ...]) -> ArrayType:
    source = value.array
    if sorted(axes) != list(range(len(source.shape))):
        raise KernelError(f"{axes} is no permutation of the axes of {source}.")
    return ArrayType(tuple(source.shape[d] for d in axes), source.dtype, source.layout.transpose(*axes))


@define("mg.reshape", pure=True, keeps_registers=True)
def reshape(scope: Scope, value: Value, *, shape: tuple[int, ...], layout: Layout) -> ArrayType:
    if math.prod(shape) != math.prod(value.array.shape):
        raise KernelError(f"{value.type} does not have the elements of the shape {shape}.")
    return array_type(shape, value.array.dtype, layout, scope.warps)


def reshapes_in_place(op: Op) -> bool:
    source, result = op.operands[0].array, op.result.array
    return reshaped(source.layout, source.shape, result.shape) == result.layout


@define("mg.slice", pure=True, keeps_registers=True)
def slice_(
    scope: Scope, value: Value, *, starts: tuple[int, ...], sizes: tuple[int, ...], steps: tuple[int, ...]
) -> ArrayType:
    """The result has as much of the operand's layout as its shape allows."""
    source = value.array
    if not len(starts) == len(sizes) == len(steps) == len(source.shape):
        raise KernelError(f"A slice of {source} needs a start, a size and a step for each axis.")
    for axis, (start, size, step, extent) in enumerate(zip(starts, sizes, steps, source.shape, strict=True)):
        if size < 1 or not step or not (0 <= start < extent and 0 <= start + (size - 1) * step < extent):
            raise KernelError(f"This slice is empty or outside axis {axis} of {source}.")
    return array_type(sizes, source.dtype, restricted(source.layout, sizes), scope.warps)


def slice_move(op: Op) -> WarpMove | None:
    source, result = op.operands[0].array, op.result.array
    if set(op["steps"]) - {1} or any(map(operator.mod, op["starts"], result.layout.tile)):
        return None
    return plan_warp_move(source.layout, source.shape, result.layout, result.shape, op["starts"])


@define("mg.concatenate", pure=True, keeps_registers=True)
def concatenate(scope: Scope, first: Value, *others: Value, axis: int, layout: Layout) -> ArrayType:
    return array_type(joined_shape([first, *others], axis), first.array.dtype, layout, scope.warps)


def joined_shape(parts: Sequence[Value], axis: int) -> tuple[int, ...]:
    first, *others = parts
    shape, dtype = list(first.array.shape), first.array.dtype
    if not 0 <= axis < len(shape):
        raise KernelError(f"{first.type} has no axis {axis} to join along.")
    for other in others:
        across = [[n for d, n in enumerate(v.array.shape) if d != axis] for v in (first, other)]
        if other.array.dtype != dtype or len(other.array.shape) != len(shape) or across[0] != across[1]:
            raise KernelError(f"{first.type} and {other.type} cannot be joined along axis {axis}.")
        shape[axis] += other.array.shape[axis]
    return tuple(shape)


def concatenates_in_place(op: Op) -> bool:
    return all(operand.array.layout == op.result.array.layout for operand in op.operands)


@define("mg.to_layout", pure=True, keeps_registers=True)
def to_layout(scope: Scope, value: Value, *, layout: Layout, at_most: str = COSTS[-1]) -> ArrayType:
    source, result = value.array, array_type(value.array.shape, value.array.dtype, layout, scope.warps)
    check_choice("at_most", at_most, COSTS)
    move = conversion_move(source, result.layout)
    cost = "shared" if move is None else "registers" if move.senders is None else "shuffle"
    if COSTS.index(cost) > COSTS.index(at_most):
        raise LayoutError(
            f"Converting this {source} moves data between {'warps' if move is None else 'lanes'}, which "
            f"`at_most={at_most!r}` forbids.\n  from {source.layout}\n  to   {result.layout}",
            hint=f"allow {cost!r}, or give both layouts the same {'warp' if move is None else 'lane and warp'} bases.",
        )
    return result


def conversion_move(source: ArrayType, layout: Layout) -> WarpMove | None:
    return plan_warp_move(source.layout, source.shape, layout, source.shape, (0,) * layout.rank)


def scratch_type(dtype: DType) -> DType:
    """In scratch memory a 4-bit element has a byte to itself, so that no two threads write one."""
    return U8 if bit_width(dtype) < 8 else dtype


def exchange_for(source: ArrayType, layout: Layout) -> Exchange:
    return plan_exchange(source.layout, layout, source.shape, scratch_type(source.dtype))


def _staging(array: ArrayType, in_place: bool) -> Iterator[Effect]:
    if not in_place:
        yield Scratch(math.prod(array.shape) * array.dtype.itemsize)


reshape.effects(lambda op: _staging(op.result.array, reshapes_in_place(op)))
slice_.effects(lambda op: _staging(op.operands[0].array, slice_move(op) is not None))
concatenate.effects(lambda op: _staging(op.result.array, concatenates_in_place(op)))


@to_layout.effects
def _(op: Op) -> Iterator[Effect]:
    source, layout = op.operands[0].array, op.result.array.layout
    if conversion_move(source, layout) is None:
        yield Scratch(exchange_for(source, layout).nbytes)


@broadcast.splits
def _(op: Op) -> Iterator[Dimension]:
    source = shape_of(op.operands[0])
    for axis, extent in enumerate(op["shape"]):
        yield through(op, axis if source and source[axis] == extent else None, axis)


@expand.splits
def _(op: Op) -> Iterator[Dimension]:
    kept = (axis for axis in range(len(shape_of(op.result))) if axis not in op["axes"])
    return (through(op, source, axis) for source, axis in enumerate(kept))


def _unsliced_axes(op: Op) -> Iterator[Dimension]:
    spans = zip(op["sizes"], op["steps"], shape_of(op.operands[0]), strict=True)
    return aligned(op, (axis for axis, (size, step, extent) in enumerate(spans) if (size, step) == (extent, 1)))


def _unjoined_axes(op: Op) -> Iterator[Dimension]:
    return aligned(op, (axis for axis in range(len(shape_of(op.result))) if axis != op["axis"]))


iota.splits(aligned)
to_layout.splits(aligned)
transpose.splits(transposed_axes)
reshape.splits(reshaped_axes, obstacle=MERGES)
slice_.splits(_unsliced_axes, obstacle="picks elements along that axis, which would move them between groups")
concatenate.splits(_unjoined_axes, obstacle="joins along that axis, which would move elements between groups")
