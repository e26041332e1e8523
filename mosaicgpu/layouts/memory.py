"""Memory layouts: at which byte each element of a ref lies."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from mosaicgpu.dtypes import DType, bit_width
from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import ceil_div, is_power_of_two
from mosaicgpu.layouts.gf2 import Coord

SWIZZLE_UNIT = 16  # Bytes that a swizzle keeps together.
WIDE_UNIT = 32  # Those of the swizzle in which Blackwell reads transposed tf32.
SWIZZLE_ROWS = 8  # Rows after which its pattern repeats.

# Address arithmetic serves Python integers, NumPy arrays and integers in emitted code alike.
Number = TypeVar("Number", bound=Any)


class Digit(NamedTuple):
    """One digit of an index written in mixed radix: how many values it takes, and what each step adds to an address."""

    size: int
    stride: int


class Swizzling(NamedTuple):
    """The bytes of a swizzled row, or 0, and those of the units that are permuted in it."""

    width: int = 0
    unit: int = SWIZZLE_UNIT


class Start(NamedTuple):
    """What is known of where a slice starts: at `constant` plus some multiple of `step`. A static start has step 0."""

    constant: int
    step: int = 0


@dataclass(frozen=True)
class MemoryLayout:
    """An element lies at the ref's address, plus each digit of its index times that digit's stride, then swizzled.

    The swizzle acts on the whole address, as the hardware's does, so a slice is a layout of the same kind. Addresses,
    strides and alignments count bytes, or for 4-bit elements, half bytes.
    """

    shape: Coord
    digits: tuple[tuple[Digit, ...], ...]  # For each axis, from the least significant. The last one has no bound.
    bits: int  # Of an element.
    swizzle: int  # The bytes of a swizzled row, or 0.
    alignment: int  # A power of two that divides the ref's address.
    row_alignment: int  # The same for the address of the swizzled row in which the ref starts.
    swizzle_unit: int = SWIZZLE_UNIT

    @staticmethod
    def row_major(shape: Coord, dtype: DType, aligned_bytes: int) -> MemoryLayout:
        bits = bit_width(dtype)
        digits = tuple((Digit(size, dtype.itemsize * math.prod(shape[d + 1 :])),) for d, size in enumerate(shape))
        alignment = aligned_bytes * 8 // min(bits, 8)
        return MemoryLayout(shape, digits, bits, 0, alignment, alignment)

    @property
    def per_byte(self) -> int:
        """The addresses in a byte."""
        return 8 // min(self.bits, 8)

    @property
    def itemsize(self) -> int:
        """The addresses that an element takes."""
        return self.bits * self.per_byte // 8

    @property
    def row_pitch(self) -> int:
        """The addresses in the rows that `row_alignment` speaks of."""
        return self.swizzle * self.per_byte

    @property
    def swizzling(self) -> Swizzling:
        return Swizzling(self.swizzle, self.swizzle_unit)

    @property
    def nbytes(self) -> int:
        return ceil_div(math.prod(self.shape) * self.bits, 8)

    @functools.cached_property
    def reach(self) -> int:
        """A bound on how far from the first element any other lies."""
        return sum((size - 1) * abs(stride) for digits in self.digits for size, stride in digits)

    def axis_offset(self, axis: int, index: Number) -> Number:
        """What `index` along `axis` adds to an address, before the swizzle."""
        *inner, outermost = self.digits[axis]
        offset = index * 0
        for size, stride in inner:
            offset, index = offset + index % size * stride, index // size
        return offset + index * outermost.stride

    def axis_offsets(self, axis: int) -> np.ndarray:
        return self.axis_offset(axis, np.arange(self.shape[axis], dtype=np.int64))

    def offset(self, coord: Sequence[Any]) -> Any:
        return sum(self.axis_offset(axis, index) for axis, index in enumerate(coord))

    def swizzled(self, address: Number) -> Number:
        """XORs the number of a unit in its row with as many bits of the number of its 128-byte line."""
        shift, mask = 8 - self.swizzle_unit.bit_length(), (self.swizzle - self.swizzle_unit) * self.per_byte
        return address ^ (address >> shift & mask) if self.swizzle else address

    def boundaries(self, axis: int) -> list[int]:
        """The extents of the nested tiles along `axis`."""
        return list(itertools.accumulate((digit.size for digit in self.digits[axis][:-1]), operator.mul))

    def transpose(self, axes: Sequence[int]) -> MemoryLayout:
        """The view whose axis i is `axes[i]`. An axis left out is fixed at 0."""
        return replace(self, shape=tuple(self.shape[d] for d in axes), digits=tuple(self.digits[d] for d in axes))

    def window(self, axis: int, start: Start, size: int) -> Self:
        """The view of `size` elements along `axis`. Its address is this one's plus `axis_offset` of its start."""
        for tile in self.boundaries(axis):
            known = math.gcd(start.step, tile)
            phase = start.constant % known
            if (known, phase) != (tile, 0) and phase + size > known:
                where = f"{start.constant}" + (f" plus a multiple of {start.step}" if start.step else "")
                raise LayoutError(
                    f"A slice of {size} from {where} cuts across the tiles of {tile} along axis {axis}.",
                    hint=f"start at a multiple of {tile} (`mg.multiple_of` asserts one), or stay inside one tile.",
                )
        moves, row = self._moves(axis, start), self.row_pitch
        return replace(
            self,
            shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]),
            digits=(*self.digits[:axis], _truncated(self.digits[axis], size), *self.digits[axis + 1 :]),
            alignment=math.gcd(self.alignment, *(moved for _, moved in moves)),
            row_alignment=math.gcd(self.row_alignment, *(moved for stride, moved in moves if stride >= row)),
        )

    def gathered(self, axes: Sequence[int], shape: Coord) -> MemoryLayout:
        """The view in which index arrays of `shape` replace consecutive `axes`. What they add to addresses is apart."""
        anywhere = self
        for axis in axes:
            anywhere = anywhere.window(axis, Start(0, 1), 1)
        first, end = axes[0], axes[-1] + 1
        digits = (*self.digits[:first], *((Digit(size, 0),) for size in shape), *self.digits[end:])
        return replace(anywhere, shape=(*self.shape[:first], *shape, *self.shape[end:]), digits=digits)

    def is_additive(self, axis: int, extent: int) -> bool:
        """Whether offsets add when an index below `extent` is added to one that shares no bit with it."""
        return all(is_power_of_two(tile) or tile % extent == 0 for tile in self.boundaries(axis))

    def __str__(self) -> str:
        def in_bytes(addresses: int) -> str:
            return f"{addresses / self.per_byte:.15g} B"

        swizzle = f", swizzled in rows of {self.swizzle} B" if self.swizzle else ""
        swizzle += f" by units of {WIDE_UNIT} B" * (self.swizzle_unit == WIDE_UNIT)
        return f"{self._steps(in_bytes)}{swizzle}, from a multiple of {in_bytes(self.alignment)}"

    def _steps(self, distance: Callable[[int], str]) -> str:
        axes = (" then ".join(f"{size} x {distance(stride)}" for size, stride in digits) for digits in self.digits)
        return f"steps of [{', '.join(axes)}]"

    def _moves(self, axis: int, start: Start) -> list[tuple[int, int]]:
        """For each digit of a slice's start: its stride, and a divisor of what it adds to the address."""
        moves, multiple = [], math.gcd(*start)
        for position, (size, stride) in enumerate(self.digits[axis], start=1):
            bounded = position < len(self.digits[axis])
            if not bounded:
                moves.append((stride, stride * multiple))
            elif multiple % size:
                moves.append((stride, stride * math.gcd(multiple, size)))
            multiple = multiple // size if multiple % size == 0 or not start.step else 1
        return moves


def merged_digits(digits: Sequence[Digit]) -> tuple[Digit, ...]:
    """Joins digits that continue one another, so that a tile boundary with no effect on addresses limits no slice."""
    merged: list[Digit] = []
    for digit in digits:
        if merged and digit.stride == merged[-1].size * merged[-1].stride:
            merged[-1] = Digit(merged[-1].size * digit.size, merged[-1].stride)
        elif digit.size > 1:
            merged.append(digit)
    return tuple(merged or digits[:1])


def _truncated(digits: tuple[Digit, ...], size: int) -> tuple[Digit, ...]:
    first, *rest = digits
    if size <= first.size or not rest:
        return (Digit(size, first.stride),)
    return (first, *_truncated(tuple(rest), ceil_div(size, first.size)))
