"""The bounds that tracing could not prove, as checks for the simulator. A GPU pays nothing for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from llvmlite import ir

from mosaicgpu.dialect.ir import Value
from mosaicgpu.dialect.windows import surely_inside, window_of
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.lowering.addresses import Address
from mosaicgpu.lowering.context import Context
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.masks import predicate_at
from mosaicgpu.nvvm.words import Integer


def check_slice(context: Context, ref: Value, axis: int, start: Integer, size: int | None) -> None:
    """With no `size`, `start` is a single index."""
    inside, outside = _inside(context, start, ref.ref.shape[axis] - (size or 1)), _outside(ref, axis)
    if size is None:
        context.check(inside, "The index ", start, f"{outside} A run-time index does not wrap around.")
    else:
        context.check(inside, "The slice ", start, ":", start + size, outside)


def in_range(context: Context, scalar: FragmentedArray, what: str, most: int) -> Integer:
    index = context.index(scalar)
    context.check(_inside(context, index, most), f"{what} must be from 0 to {most}, but it is ", index, ".")
    return index.resized(32)


def unproven_axes(ref: Value, address: Address) -> Sequence[int]:
    """The axes of a global ref's root along which it may cross the edge."""
    window = window_of(ref)
    extents = zip(address.starts, window.sizes, window.root.ref.shape, strict=False)
    return [d for d, (_, size, extent) in enumerate(extents) if not surely_inside(window.start(d), size, extent)]


def check_window(context: Context, ref: Value, address: Address) -> None:
    window = window_of(ref)
    for axis in unproven_axes(ref, address):
        size = window.sizes[axis] if axis in window.axes else None
        check_slice(context, window.root, axis, address.starts[axis], size)


def check_elements(
    context: Context, ref: Value, axis: int, indices: Mapping[Coord, Integer], mask: FragmentedArray | None
) -> None:
    """`indices` has, for each register, its element's index along an axis of `ref`."""
    builder, cases = context.emitter.builder, []
    for index, active in dict.fromkeys((index, predicate_at(mask, offset)) for offset, index in indices.items()):
        inside = _inside(context, index, ref.ref.shape[axis] - 1)
        cases.append((inside if active is None else builder.or_(inside, builder.not_(active)), [index]))
    holds, (index,) = context.first_failure(cases)
    context.check(holds, "The index ", index, _outside(ref, axis))


def _inside(context: Context, index: Integer, last: int) -> ir.Value:
    e = context.emitter
    return e.builder.and_(e.compare(index, ">=", 0), e.compare(index, "<=", last))


def _outside(ref: Value, axis: int) -> str:
    return f" is outside axis {axis} of {window_of(ref).name}, {ref.type}."
