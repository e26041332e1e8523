"""Shared-memory buffers, and the transforms that decide where their bytes lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from mosaicgpu.dtypes import DType, bit_width, describe, element_type
from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts.memory import SWIZZLE_ROWS, SWIZZLE_UNIT, WIDE_UNIT, MemoryLayout, merged_digits
from mosaicgpu.layouts.notebooks import ShownAsPicture
from mosaicgpu.static import static_int, static_ints

SWIZZLES = (128, 64, 32)
TMA_ALIGNMENT = 128  # Of a box in shared memory.
MAX_ALIGNMENT = SWIZZLE_ROWS * max(SWIZZLES)


@dataclass(frozen=True, init=False, repr=False)
class Tile(ShownAsPicture):
    """Stores the trailing axes tile by tile: `Tile(r, c)` lays [R, C] out as [R/r, C/c, r, c]."""

    shape: tuple[int, ...]

    def __init__(self, *shape: int) -> None:
        object.__setattr__(self, "shape", static_ints(shape, "a tile's shape", 1))

    def __repr__(self) -> str:
        return f"Tile({', '.join(map(str, self.shape))})"


@dataclass(frozen=True, init=False, repr=False)
class Transpose(ShownAsPicture):
    """Stores the axes, as earlier transforms left them, in another order: stored axis i is `axes[i]`."""

    axes: tuple[int, ...]

    def __init__(self, *axes: int) -> None:
        object.__setattr__(self, "axes", static_ints(axes, "a transpose's axes"))

    def __repr__(self) -> str:
        return f"Transpose({', '.join(map(str, self.axes))})"


@dataclass(frozen=True, repr=False)
class Swizzle(ShownAsPicture):
    """Permutes the 16-byte units of each stored row of `width` bytes, so that a column spreads over all banks.

    A `unit` of 32 is for rows of 128 bytes on Blackwell, whose tensor cores read transposed float32 only in that form.
    """

    width: int
    unit: int = field(default=SWIZZLE_UNIT, kw_only=True)

    def __post_init__(self) -> None:
        if static_int(self.width, "A swizzle's width") not in SWIZZLES:
            raise LayoutError(f"A swizzle is 32, 64 or 128 bytes wide, not {self.width}.")
        if static_int(self.unit, "A swizzle's unit") != SWIZZLE_UNIT and (self.width, self.unit) != (128, WIDE_UNIT):
            raise LayoutError(f"A swizzle has units of 16 bytes, or of 32 in rows of 128, unlike {self!r}.")

    def __repr__(self) -> str:
        return f"Swizzle({self.width}{f', unit={self.unit}' * (self.unit != SWIZZLE_UNIT)})"


Transform: TypeAlias = Tile | Transpose | Swizzle


@dataclass(frozen=True, init=False, repr=False)
class Buffer(ShownAsPicture):
    """The type of a shared-memory buffer. Transforms apply in order, and never change its logical shape."""

    shape: tuple[int, ...]
    dtype: DType
    transforms: tuple[Transform, ...]

    def __init__(self, shape: int | Sequence[int], dtype: Any, transforms: Sequence[Transform] = ()) -> None:
        if not isinstance(transforms, tuple | list) or not all(isinstance(t, Transform) for t in transforms):
            raise LayoutError(f"`transforms` must be a tuple of Tile, Transpose and Swizzle, but it is {transforms!r}.")
        object.__setattr__(self, "shape", static_ints(shape, "a buffer's shape", 1))
        object.__setattr__(self, "dtype", element_type(dtype))
        object.__setattr__(self, "transforms", tuple(transforms))
        memory_layout(self)

    @staticmethod
    def swizzled(shape: Sequence[int], dtype: Any, *, unit: int = SWIZZLE_UNIT) -> Buffer:
        """A matrix in full-height panels with the widest swizzle that its rows allow: best for TMA and MMAs."""
        plain = Buffer(shape, dtype)
        width = widest_swizzle(plain)
        if width is None:
            raise LayoutError(
                f"{plain!r} cannot be swizzled: that needs a matrix whose rows are a multiple of 32 bytes."
            )
        panels = Tile(plain.shape[-2], 8 * width // bit_width(plain.dtype))
        return Buffer(shape, dtype, (panels, Swizzle(width, unit=unit)))

    @staticmethod
    def scales(shape: Sequence[int], dtype: Any) -> Buffer:
        """Scales as [M or N, blocks along K], in the 512-byte pieces that `mg.tcgen05.copy` takes to tensor memory."""
        plain = Buffer(shape, dtype)
        if len(plain.shape) < 2 or bit_width(plain.dtype) != 8 or plain.shape[-2] % 128 or plain.shape[-1] % 4:
            raise LayoutError(f"Scales are copied as bytes, 128 rows by 4 blocks at a time, which {plain!r} is not.")
        kept = len(plain.shape) - 2
        order = Transpose(*range(kept), *(kept + axis for axis in (1, 0, 4, 2, 3, 5)))
        return Buffer(shape, dtype, (Tile(128, 4), Tile(32, 4), order))

    def __repr__(self) -> str:
        return describe(self.dtype, self.shape) + "".join(f" {transform!r}" for transform in self.transforms)


def widest_swizzle(buffer: Buffer) -> int | None:
    if len(buffer.shape) < 2:
        return None
    return next((width for width in SWIZZLES if buffer.shape[-1] * bit_width(buffer.dtype) % (8 * width) == 0), None)


class _StoredAxis(NamedTuple):
    axis: int  # The logical axis of which this is a digit.
    size: int
    weight: int  # The logical elements that one step covers.


def memory_layout(buffer: Buffer) -> MemoryLayout:
    """Where the elements of `buffer` lie, given an address aligned for TMA and for its swizzle."""
    stored = [_StoredAxis(axis, size, 1) for axis, size in enumerate(buffer.shape)]
    bits, swizzle, unit = bit_width(buffer.dtype), 0, SWIZZLE_UNIT
    for transform in buffer.transforms:
        if swizzle:
            raise LayoutError(f"In {buffer!r}, the swizzle must be the last transform.")
        if isinstance(transform, Tile):
            stored = _tiled(stored, transform)
        elif isinstance(transform, Transpose):
            if sorted(transform.axes) != list(range(len(stored))):
                raise LayoutError(f"{transform!r} is no permutation of the stored axes {[s.size for s in stored]}.")
            stored = [stored[axis] for axis in transform.axes]
        else:
            swizzle, unit, row = transform.width, transform.unit, bits * (stored[-1].size if stored else 1) / 8
            if row != swizzle:
                raise LayoutError(
                    f"{transform!r} needs stored rows of {swizzle} bytes, but those of {buffer!r} have {row:g}.",
                    hint=f"put `mg.Tile(rows, {8 * swizzle // bits})` before it, or use `mg.Buffer.swizzled`.",
                )
    alignment = max(TMA_ALIGNMENT, SWIZZLE_ROWS * swizzle)
    strided = MemoryLayout.row_major(tuple(s.size for s in stored), buffer.dtype, alignment)
    by_weight = sorted(zip(stored, strided.digits, strict=True), key=lambda pair: pair[0].weight)
    digits = (merged_digits([d for s, (d,) in by_weight if s.axis == axis]) for axis in range(len(buffer.shape)))
    return replace(strided, shape=buffer.shape, digits=tuple(digits), swizzle=swizzle, swizzle_unit=unit)


def _tiled(stored: list[_StoredAxis], tile: Tile) -> list[_StoredAxis]:
    kept = len(stored) - len(tile.shape)
    if kept < 0 or any(s.size % n for s, n in zip(stored[kept:], tile.shape, strict=True)):
        raise LayoutError(f"{tile!r} does not divide the stored shape {tuple(s.size for s in stored)}.")
    pairs = list(zip(stored[kept:], tile.shape, strict=True))
    outer = [_StoredAxis(s.axis, s.size // n, s.weight * n) for s, n in pairs]
    return stored[:kept] + outer + [s._replace(size=n) for s, n in pairs]
