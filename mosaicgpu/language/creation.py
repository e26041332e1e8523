"""Functions that make arrays: from numbers, from indices, and from smaller arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import arrays
from mosaicgpu.dialect.types import fit_layout
from mosaicgpu.dtypes import F32, I32, element_type
from mosaicgpu.errors import KernelError
from mosaicgpu.language import shaping
from mosaicgpu.language.recipes import Recipe, Traced, broadcast, with_new_axes
from mosaicgpu.language.tracing import emit
from mosaicgpu.language.values import Value, as_value, is_weak, promoted, traced_of
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.axes import normalize_axes
from mosaicgpu.layouts.register import restricted
from mosaicgpu.static import static_int, static_ints


def broadcast_to(value: Any, shape: int | Sequence[int], *, layout: Layout | None = None) -> Value:
    """Repeats `value` to fill `shape`. With no `layout`, it takes that of what it meets, if no data must move."""
    source = as_value(value)
    return Value(broadcast(traced_of(source), static_ints(shape, "the shape", 1), layout), weak=is_weak(source))


def broadcast_in_dim(
    value: Any, shape: int | Sequence[int], dimensions: Sequence[int], *, layout: Layout | None = None
) -> Value:
    """As `broadcast_to`, with axis i of `value` becoming axis `dimensions[i]` of the result."""
    source, rank = as_value(value), len(static_ints(shape, "the shape", 1))
    placed = static_ints(dimensions, "the dimensions", 0)
    if len(normalize_axes(placed, rank)) != source.ndim:
        raise KernelError(f"The dimensions {placed} do not name one axis for each of a value of shape {source.shape}.")
    in_order = traced_of(source.transpose(sorted(range(source.ndim), key=placed.__getitem__)))
    new_axes = tuple(axis for axis in range(rank) if axis not in placed and placed)
    return broadcast_to(Value(with_new_axes(in_order, new_axes), weak=is_weak(source)), shape, layout=layout)


def full(shape: int | Sequence[int], fill_value: Any, dtype: Any = None, *, layout: Layout | None = None) -> Value:
    """An array of `fill_value`. With no `layout`, it takes that of what it meets."""
    value = as_value(fill_value) if dtype is None else as_value(fill_value, element_type(dtype)).astype(dtype)
    return broadcast_to(value, shape, layout=layout)


def zeros(
    shape: int | Sequence[int] | None = None,
    dtype: Any = None,
    *,
    layout: Layout | None = None,
    like: Value | None = None,
) -> Value:
    """An array of zeros, float32 unless stated. `like` supplies whichever of shape, type and layout are left out."""
    if like is not None:
        like = as_value(like)
        shape, layout = like.shape if shape is None else shape, layout or like.layout
    if shape is None:
        raise KernelError("`mg.zeros` needs a shape, or `like=`.")
    return full(shape, 0, dtype if dtype is not None else F32 if like is None else like.dtype, layout=layout)


def iota(
    shape: int | Sequence[int], axis: int | None = None, dtype: Any = I32, *, layout: Layout | None = None
) -> Value:
    """Each element's index along `axis`, which a vector may leave out.

    With no `layout`, it takes that of what it meets.
    """
    if isinstance(shape, type | np.dtype):
        raise KernelError("`mg.iota` takes the shape first.", hint="write `mg.iota(shape, axis, dtype)`.")
    extents = static_ints(shape, "the shape", 1)
    if axis is None and len(extents) > 1:
        raise KernelError(f"An iota of shape {extents} needs the axis along which it counts.")
    (along,) = normalize_axes(0 if axis is None else static_int(axis, "The axis"), len(extents))
    return Value(shaping.indices(extents, along, layout)).astype(dtype)


def concatenate(values: Sequence[Any], axis: int = 0, *, layout: Layout | None = None) -> Value:
    """Joins values along `axis`. They must agree in layout, as far as their shapes allow, unless `layout` is given."""
    parts = list(map(traced_of, _joinable(values, "concatenate")))
    (along,) = normalize_axes(static_int(axis, "The axis"), len(parts[0].shape))
    shape = arrays.joined_shape([part.value for part in parts], along)

    def build(layout: Layout, *operands: ir.Value) -> ir.Value:
        # Parts in one layout join for free, and where that has copies, each thread then picks its own.
        alike = len({operand.array.layout for operand in operands}) == 1
        joined = emit(arrays.concatenate, *operands, axis=along, layout=operands[0].array.layout if alike else layout)
        return shaping.convert(Traced(joined.result), layout).value

    if layout is not None:
        layout = fit_layout(layout, shape)
        return Value(build(layout, *(part.adapted_if_free(restricted(layout, part.shape)) for part in parts)))
    widest, recipe = max(parts, key=lambda part: (part.firmness, part.layout.tile[along])), Recipe(parts, build)
    operands = [part.laid_out(restricted(widest.layout, part.shape), widest.value) for part in parts]
    return Value(Traced(build(restricted(widest.layout, shape), *operands), recipe))


def stack(values: Sequence[Any], axis: int = 0, *, layout: Layout | None = None) -> Value:
    """Joins values of one shape along a new axis. With no `layout`, it lies in each thread's own registers."""
    parts = _joinable(values, "stack")
    if len({part.shape for part in parts}) > 1:
        raise KernelError(f"`mg.stack` takes values of one shape, but got {', '.join(map(repr, parts))}.")
    new = normalize_axes(static_int(axis, "The axis"), parts[0].ndim + 1)
    return concatenate([Value(with_new_axes(traced_of(part), new)) for part in parts], new[0], layout=layout)


def _joinable(values: Any, function: str) -> list[Value]:
    if not isinstance(values, tuple | list) or not values:
        raise KernelError(f"`mg.{function}` takes a list of one or more values, but got {values!r}.")
    return promoted(*values)
