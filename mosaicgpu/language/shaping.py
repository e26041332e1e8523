"""Changes of shape and layout, built from the dialect's ops so that as little as possible moves between threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mosaicgpu.dialect.ops import arithmetic, arrays
from mosaicgpu.dialect.types import fit_layout
from mosaicgpu.dtypes import I32, DType, bit_width
from mosaicgpu.errors import KernelError
from mosaicgpu.integers import is_power_of_two
from mosaicgpu.language.recipes import Recipe, Traced, apply, cook
from mosaicgpu.language.tracing import emit, scope
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.derived import default_layout, in_registers, reshaped
from mosaicgpu.static import static_ints


def indices(shape: tuple[int, ...], axis: int, layout: Layout | None = None) -> Traced:
    recipe = Recipe([], lambda layout: emit(arrays.iota, shape=shape, dtype=I32, axis=axis, layout=layout).result)
    return cook(recipe, shape, layout)


def convert(traced: Traced, layout: Layout, at_most: str = arrays.COSTS[-1]) -> Traced:
    layout = fit_layout(layout, traced.shape)
    value = traced.adapted_if_free(layout)
    if value.array.layout == layout and at_most in arrays.COSTS:
        return Traced(value)
    return Traced(emit(arrays.to_layout, value, layout=layout, at_most=at_most).result)


def transpose(traced: Traced, axes: tuple[int, ...]) -> Traced:
    if axes == tuple(sorted(axes)):
        return traced
    inverse = [axes.index(axis) for axis in range(len(axes))]
    recipe = Recipe([traced], lambda _, x: emit(arrays.transpose, x, axes=axes).result, lambda x: x.transpose(inverse))
    return Traced(recipe.build(None, traced.value), traced.recipe and recipe)


def resolved_shape(arguments: Sequence[Any], old: tuple[int, ...]) -> tuple[int, ...]:
    """The arguments of a `reshape` method: one tuple or several integers, of which one may be -1."""
    given = static_ints(arguments[0] if len(arguments) == 1 else tuple(arguments), "the shape", -1)
    known = math.prod(extent for extent in given if extent != -1)
    shape = tuple(math.prod(old) // max(known, 1) if extent == -1 else extent for extent in given)
    if given.count(-1) > 1 or math.prod(shape) != math.prod(old):
        raise KernelError(f"The shape {old} cannot be reshaped to {given}.")
    return shape


def reshape(traced: Traced, shape: tuple[int, ...], layout: Layout | None = None) -> Traced:
    if shape == traced.shape:
        return traced if layout is None else convert(traced, layout)
    recipe = Recipe(
        [traced],
        lambda layout, x: emit(arrays.reshape, x, shape=shape, layout=layout).result,
        lambda layout: reshaped(layout, shape, traced.shape) or traced.layout,
    )
    chosen = reshaped(traced.layout, traced.shape, shape) or layout or default_layout(shape, scope().warps)
    result = Traced(recipe.build(chosen, traced.value), traced.recipe and recipe)
    return result if layout is None else convert(result, layout)


def split_axis(traced: Traced, axis: int, inner: int) -> Traced:
    shape = traced.shape
    return reshape(traced, (*shape[:axis], shape[axis] // inner, inner, *shape[axis + 1 :]))


def take(traced: Traced, ranges: Sequence[range]) -> Traced:
    """The elements at a range of indices along each axis."""
    if not all(ranges):
        raise KernelError(f"This slice of a {traced.value.type} is empty.")
    ranges = [range(r[0], r[0] + 1) if len(r) == 1 else r for r in ranges]
    sizes = tuple(map(len, ranges))
    for axis, span in enumerate(ranges):
        if span.step > 1 and is_power_of_two(span.step) and traced.shape[axis] % span.step == 0:
            first, phase = divmod(span.start, span.step)
            parts = [*ranges[:axis], range(first, first + len(span)), range(phase, phase + 1), *ranges[axis + 1 :]]
            return reshape(take(split_axis(traced, axis, span.step), parts), sizes)
    # The whole tiles around the slice are free to take, and leave less to move.
    tiles = zip(ranges, traced.layout.tile, strict=True)
    hull = [range(min(r) - min(r) % tile, max(r) - max(r) % tile + tile) for r, tile in tiles]
    inside = [range(r.start - h.start, r.stop - h.start, r.step) for r, h in zip(ranges, hull, strict=True)]
    for spans in (hull, inside):
        if spans != list(map(range, traced.shape)):
            starts, steps = tuple(r.start for r in spans), tuple(r.step for r in spans)
            traced = Traced(
                emit(arrays.slice_, traced.value, starts=starts, sizes=tuple(map(len, spans)), steps=steps).result
            )
    return traced


def bitcast(traced: Traced, dtype: DType) -> Traced:
    source = traced.value.array
    old, new = bit_width(source.dtype), bit_width(dtype)
    if old == new:
        return traced if dtype == source.dtype else apply(arithmetic.bitcast, traced, dtype=dtype)
    *outer, last = source.shape or (1,)
    if last * old % new:
        raise KernelError(f"The last axis of a {source} does not divide into whole elements of {dtype.name}.")
    if new > old:
        pieces = split_axis(traced, len(outer), new // old)
        traced = convert(pieces, in_registers(pieces.layout, -1))
    return reshape(Traced(emit(arithmetic.bitcast, traced.value, dtype=dtype).result), (*outer, last * old // new))
