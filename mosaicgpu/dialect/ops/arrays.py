"""Ops that give a value its shape and layout, or change them."""

from __future__ import annotations

from collections.abc import Iterator

from mosaicgpu.dialect.effects import Effect, Scratch
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.types import ArrayType, array_type
from mosaicgpu.dtypes import DType, describe, is_integer
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import Buffer, Layout
from mosaicgpu.layouts.exchange import exchange_buffer, plan_reduction, reduced_shape
from mosaicgpu.layouts.register import insert_axes, normalize_axes
from mosaicgpu.layouts.transforms import memory_layout

COMBINERS = ("add", "minimum", "maximum")


@define("mg.iota", pure=True)
def iota(scope: Scope, *, shape: tuple[int, ...], dtype: DType, axis: int, layout: Layout) -> ArrayType:
    if not is_integer(dtype) or not 0 <= axis < len(shape):
        raise KernelError(f"There is no iota of {describe(dtype, shape)} along axis {axis}.")
    return array_type(shape, dtype, layout, scope.warps)


@define("mg.broadcast", pure=True)
def broadcast(scope: Scope, value: Value, *, shape: tuple[int, ...], layout: Layout) -> ArrayType:
    """Stretches a scalar, or axes of extent 1. No data moves, so the operand must already be where it is needed."""
    source, result = value.array, array_type(shape, value.array.dtype, layout, scope.warps)
    if source.shape:
        if len(source.shape) != len(shape) or any(n not in (1, m) for n, m in zip(source.shape, shape, strict=True)):
            raise KernelError(f"{source} does not broadcast to the shape {shape}.")
        if result.layout.fit(source.shape) != source.layout:
            raise LayoutError(f"{source} with {source.layout} does not broadcast to {result.layout}.")
    return result


@define("mg.expand", pure=True)
def expand(scope: Scope, value: Value, *, axes: tuple[int, ...]) -> ArrayType:
    source = value.array
    return ArrayType(insert_axes(source.shape, axes, 1), source.dtype, source.layout.expand(axes))


@define("mg.extract", pure=True)
def extract(scope: Scope, value: Value, *, starts: tuple[int, ...], sizes: tuple[int, ...]) -> ArrayType:
    """A slice that each thread can take from its own registers."""
    source = value.array
    for axis, (start, size, extent, tile) in enumerate(
        zip(starts, sizes, source.shape, source.layout.tile, strict=True)
    ):
        if start < 0 or size < 1 or start + size > extent:
            raise KernelError(f"The slice {start}:{start + size} is empty or outside axis {axis} of {source}.")
        if start % tile or size % tile:
            raise LayoutError(
                f"The slice {start}:{start + size} along axis {axis} of {source} would move data between threads: "
                f"its layout repeats every {tile} along that axis.",
                hint=f"slice at multiples of {tile}, or slice the ref before loading it.",
            )
    return ArrayType(sizes, source.dtype, source.layout)


@define("mg.reduce", pure=True)
def reduce(scope: Scope, value: Value, *, combiner: str, axes: tuple[int, ...]) -> ArrayType:
    source = value.array
    if combiner not in COMBINERS or axes != normalize_axes(axes, len(source.shape)):
        raise KernelError(f"There is no reduction by {combiner!r} over the axes {axes}.")
    shape = tuple(extent for axis, extent in enumerate(source.shape) if axis not in axes)
    return ArrayType(shape, source.dtype, source.layout.reduce(axes))


@define("mg.to_layout", pure=True)
def to_layout(scope: Scope, value: Value, *, layout: Layout) -> ArrayType:
    return array_type(value.array.shape, value.array.dtype, layout, scope.warps)


def scratch_buffer(op: Op) -> Buffer | None:
    """The shared memory through which the warps of a reduction or conversion exchange data, if they do."""
    source = op.operands[0].array
    if op.kind is to_layout:
        return exchange_buffer(source.shape, source.dtype)
    partials = plan_reduction(source.layout, op["axes"]).partials
    return Buffer((partials, *reduced_shape(source.shape, op["axes"])), source.dtype) if partials > 1 else None


def _uses_scratch(op: Op) -> Iterator[Effect]:
    if buffer := scratch_buffer(op):
        yield Scratch(memory_layout(buffer).nbytes)


reduce.effects(_uses_scratch)
to_layout.effects(_uses_scratch)
