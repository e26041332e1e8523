"""Views that give the bytes of a ref another shape or element type."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import SWIZZLE_ROWS, SWIZZLE_UNIT, Digit, MemoryLayout, merged_digits


def reshaped_view(memory: MemoryLayout, shape: Coord) -> MemoryLayout:
    """The same elements in row-major order. Each new axis must be made of whole digits, or divide one."""
    digits: dict[int, tuple[Digit, ...]] = dict.fromkeys(range(len(shape)), (Digit(1, memory.itemsize),))
    for old_axes, new_axes in _groups(memory.shape, shape):
        if len(old_axes) == len(new_axes) == 1:
            digits[new_axes[0]] = memory.digits[old_axes[0]]
            continue
        pool = list(merged_digits([digit for axis in old_axes for digit in _whole_digits(memory, axis)]))
        for axis in new_axes:
            digits[axis] = _take(pool, shape[axis])
    for axis in reversed(range(len(shape) - 1)):
        if shape[axis] == 1:  # It steps over all of the next axis, so a run-time index along it costs no alignment.
            size, stride = digits[axis + 1][-1]
            digits[axis] = (Digit(1, size * stride),)
    return replace(memory, shape=shape, digits=tuple(digits.values()))


def bitcast_view(memory: MemoryLayout, bits: int) -> MemoryLayout:
    """The same bits as elements of another width. The last axis grows or shrinks to match."""
    if bits == memory.bits:
        return memory
    if not memory.shape:
        raise LayoutError("It has no last axis along which elements could be split or joined.")
    result = replace(memory, bits=bits)
    old, new = 8 // memory.per_byte, 8 // result.per_byte  # The bits at one address.
    (size, stride), *outer = memory.digits[-1]
    if size > 1 and stride != memory.itemsize:
        raise LayoutError("Neighbours along its last axis do not lie side by side in memory.")
    if size * memory.bits % bits or memory.shape[-1] * memory.bits % bits:
        raise LayoutError(f"Its last axis does not divide into whole elements of {bits} bits.")
    steps = (digit.stride for digits in (*memory.digits[:-1], outer) for digit in digits if digit.size > 1)
    if math.gcd(memory.alignment, *steps) * old % bits:
        raise LayoutError(f"Its rows are not known to start at multiples of {bits} bits.")

    def rescaled(digits: Sequence[Digit]) -> tuple[Digit, ...]:
        return tuple(Digit(digit.size, digit.stride * old // new) for digit in digits)

    last = merged_digits((Digit(size * memory.bits // bits, result.itemsize), *rescaled(outer)))
    return replace(
        result,
        shape=(*memory.shape[:-1], memory.shape[-1] * memory.bits // bits),
        digits=(*map(rescaled, memory.digits[:-1]), last),
        alignment=memory.alignment * old // new,
        row_alignment=memory.row_alignment * old // new,
    )


def padded_bytes_view(memory: MemoryLayout) -> MemoryLayout:
    """A matrix of 4-bit elements in which every 16 along a row take the first half of 16 bytes, as one of bytes."""
    across, (run, *outer) = memory.digits
    strides = (digit.stride for digit in (*across, *outer))
    if run != Digit(SWIZZLE_UNIT, 1) or math.gcd(memory.alignment, *strides) % (2 * SWIZZLE_UNIT):
        raise LayoutError(
            f"Beside an 8-bit operand, every {SWIZZLE_UNIT} elements along K must be followed by as many unused.",
            hint="allocate twice the K, and pass `ref.reshape(rows, -1, 2, 16).at[:, :, 0].reshape(rows, -1)`.",
        )
    rows, columns = ([Digit(size, stride // 2) for size, stride in digits] for digits in (across, outer))
    halved = replace(memory, bits=8, alignment=memory.alignment // 2, row_alignment=memory.row_alignment // 2)
    return replace(halved, digits=(tuple(rows), merged_digits([run, *columns])))


def overlaid_view(memory: MemoryLayout, other: MemoryLayout) -> MemoryLayout:
    """The layout `other`, starting at the first byte of `memory`, which must be one unbroken range."""
    digits = [digit for axis in range(len(memory.shape)) for digit in _whole_digits(memory, axis) if digit.size > 1]
    by_stride = merged_digits([Digit(1, memory.itemsize), *sorted(digits, key=lambda digit: digit.stride)])
    aligned_bytes = memory.alignment // memory.per_byte
    in_whole_rows = not memory.swizzle or math.gcd(aligned_bytes, memory.nbytes) % memory.swizzle == 0
    if by_stride != (Digit(math.prod(memory.shape), memory.itemsize),) or not in_whole_rows:
        raise LayoutError("Its bytes are not one unbroken range.")
    if other.nbytes * 8 > math.prod(memory.shape) * memory.bits:
        raise LayoutError(f"It has {math.prod(memory.shape) * memory.bits / 8:g} bytes, not {other.nbytes}.")
    if aligned_bytes < (needed := max(SWIZZLE_ROWS * other.swizzle, other.bits // 8, 1)):
        raise LayoutError(f"It would have to start at a multiple of {needed} bytes, and that is not known.")
    alignment = aligned_bytes * other.per_byte
    return replace(other, alignment=alignment, row_alignment=alignment)


def _groups(old: Coord, new: Coord) -> Iterator[tuple[list[int], list[int]]]:
    """The fewest consecutive axes of each shape that hold equally many elements, from the last axis."""
    pending = [[axis for axis, extent in enumerate(shape) if extent > 1] for shape in (old, new)]
    while pending[0]:
        taken = [pending[0].pop()], [pending[1].pop()]
        while gap := math.prod(old[d] for d in taken[0]) - math.prod(new[d] for d in taken[1]):
            taken[gap > 0].append(pending[gap > 0].pop())
        yield taken


def _whole_digits(memory: MemoryLayout, axis: int) -> tuple[Digit, ...]:
    if math.prod(digit.size for digit in memory.digits[axis]) != memory.shape[axis]:
        raise LayoutError(f"Its axis {axis} ends inside a tile.")
    return memory.digits[axis]


def _take(pool: list[Digit], extent: int) -> tuple[Digit, ...]:
    """Removes from the low end of `pool` the digits of an axis of `extent` elements."""
    taken, left = [], extent
    while left > 1:
        size, stride = pool.pop(0)
        if size % left and left % size:
            raise LayoutError(f"An axis of {extent} would cut across runs of {size} elements that lie apart.")
        if size > left:
            pool.insert(0, Digit(size // left, stride * left))
        taken.append(Digit(min(size, left), stride))
        left //= taken[-1].size
    return tuple(taken)
