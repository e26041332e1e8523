"""Makes one part of an op, a value or a buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mosaicgpu.dialect.builder import make_op
from mosaicgpu.dialect.ir import Op, OpKind, Region, Value
from mosaicgpu.dialect.ops import arithmetic, arrays, cp_async, debug, descriptors, memory, tma
from mosaicgpu.dialect.splitting import Dimension, is_descriptor, shape_of
from mosaicgpu.dialect.types import RefType
from mosaicgpu.dtypes import I32, I64, bit_width, integer_range
from mosaicgpu.errors import KernelError, Location
from mosaicgpu.layouts import Buffer, Swizzle, Tile, Transpose
from mosaicgpu.layouts.register import restricted
from mosaicgpu.layouts.transforms import SWIZZLES, Transform


@dataclass(frozen=True)
class Part:
    """One of `count` equal, consecutive parts of an axis."""

    index: int
    count: int

    def start(self, extent: int) -> int:
        return self.index * extent // self.count

    def shape(self, whole: Sequence[int], axis: int) -> tuple[int, ...]:
        return (*whole[:axis], whole[axis] // self.count, *whole[axis + 1 :])


@dataclass(frozen=True)
class Site:
    """The end of a new region, and the author's line that the ops made there come from."""

    region: Region
    location: Location | None

    def emit(self, kind: OpKind, /, *operands: Value, regions: Sequence[Region] = (), **attributes: Any) -> Op:
        try:
            self.region.ops.append(make_op(self.region, kind, operands, attributes, regions, self.location))
        except KernelError as error:
            message = f"this {kind.name} is illegal after the split. {error.message}"
            raise type(error)(message, self.location, related=error.related, hint=error.hint) from None
        return self.region.ops[-1]

    def plus(self, value: Value, amount: int) -> Value:
        """An integer scalar or array, with `amount` added in its own type."""
        if not amount:
            return value
        type, numbers = value.array, integer_range(value.array.dtype)
        wrapped = (amount - numbers.start) % (numbers.stop - numbers.start) + numbers.start
        addend = self.emit(arithmetic.constant, value=wrapped, dtype=type.dtype).result
        if type.shape:
            addend = self.emit(arrays.broadcast, addend, shape=type.shape, layout=type.layout).result
        return self.emit(arithmetic.add, value, addend).result

    def moved(self, index: Value, amount: int) -> Value:
        """An index that is `amount` further on, which a narrow or unsigned type might not hold."""
        fits = index.array.dtype in (I32, I64) or not amount
        return self.plus(index if fits else self.emit(arithmetic.cast, index, dtype=I64).result, amount)


def slice_part(site: Site, whole: Value, axis: int, part: Part) -> Value:
    shape = whole.ref.shape if isinstance(whole.type, RefType) else whole.array.shape
    starts = tuple(part.start(extent) if d == axis else 0 for d, extent in enumerate(shape))
    if isinstance(whole.type, RefType):
        return site.emit(memory.slice_, whole, starts=starts, sizes=part.shape(shape, axis)).result
    return site.emit(arrays.slice_, whole, starts=starts, sizes=part.shape(shape, axis), steps=(1,) * len(shape)).result


def emit_part(
    site: Site,
    op: Op,
    dimension: Dimension,
    part: Part,
    operands: list[Value],
    attributes: dict[str, Any],
    regions: Sequence[Region],
) -> Sequence[Value]:
    """`operands` are parts already. A part has as much of the whole's layout as its shape allows, so values that
    agreed in layout still do."""
    *_, (last, axis) = dimension.members(op)  # The result, or else what is moved.
    shape, start = part.shape(shape_of(last), axis), part.start(shape_of(last)[axis])
    for position, along in enumerate(dimension.operands):
        # A descriptor's parts differ from it only in their block. One that is a single block is used with no slice.
        if along is not None and is_descriptor(op.operands[position]) and op.kind is not memory.slice_:
            operands[position] = slice_part(site, operands[position], along, part)
    if op.kind is memory.slice_:
        _narrow_window(site, op, dimension, part, operands, attributes)
    elif op.kind is descriptors.descriptor:
        attributes["block"] = buffer_part(op["block"], axis, part.count)
    elif op.kind is tma.store and len(operands) == 4 and axis == 0:
        # `rows` may end before or beyond the part, and must not wrap.
        zero = site.emit(arithmetic.constant, value=0, dtype=operands[3].array.dtype).result
        operands[3] = site.moved(site.emit(arithmetic.maximum, operands[3], zero).result, -start)
    elif op.kind is debug.assert_ and start:
        attributes["message"] += f" (add {start} to the index along axis {axis})"
    else:
        attributes |= {key: shape for key in ("shape", "sizes") if key in attributes}
        if "layout" in attributes:
            whole = cp_async.moved_type(op) if op.kind is cp_async.load else last.array
            attributes["layout"] = restricted(whole.layout, shape)
    made = site.emit(op.kind, *operands, regions=regions, **attributes)
    return [site.plus(made.result, start)] if op.kind is arrays.iota and op["axis"] == axis else made.results


def _narrow_window(
    site: Site, op: Op, dimension: Dimension, part: Part, operands: list[Value], attributes: dict[str, Any]
) -> None:
    starts, sizes, (kept,) = list(op["starts"]), list(op["sizes"]), dimension.results
    assert kept is not None
    axis = [d for d, size in enumerate(sizes) if size is not None][kept]
    if dimension.operands[0] is None or is_descriptor(op.operands[0]):  # Otherwise the ref starts at the part.
        if starts[axis] is None:
            position = 1 + starts[:axis].count(None)
            operands[position] = site.moved(operands[position], part.start(sizes[axis]))
        else:
            starts[axis] += part.start(sizes[axis])
    sizes[axis] //= part.count
    attributes |= {"starts": tuple(starts), "sizes": tuple(sizes)}


def buffer_part(buffer: Buffer, axis: int, count: int) -> Buffer:
    """Tiles shrink until they divide the part, and a swizzle narrows with the rows that it permutes."""
    shape = Part(0, count).shape(buffer.shape, axis)
    stored, transforms = list(shape), list[Transform]()
    for transform in buffer.transforms:
        if isinstance(transform, Tile):
            kept = len(stored) - len(transform.shape)
            tile = list(map(math.gcd, stored[kept:], transform.shape))
            stored[kept:] = [*(extent // size for extent, size in zip(stored[kept:], tile, strict=True)), *tile]
            transforms.append(Tile(*tile))
        elif isinstance(transform, Transpose):
            stored = [stored[d] for d in transform.axes]
            transforms.append(transform)
        elif (row := stored[-1] * bit_width(buffer.dtype) // 8) in SWIZZLES:
            transforms.append(transform if row == transform.width else Swizzle(row))
    return Buffer(shape, buffer.dtype, transforms)
