"""Plans a bulk copy as runs: ranges of bytes that are unbroken, and in the same order, at both ends."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts.boxes import GRANULE, MAX_BOXES
from mosaicgpu.layouts.memory import SWIZZLE_ROWS, MemoryLayout


@dataclass(frozen=True)
class Runs:
    nbytes: int  # Of each.
    offsets: tuple[tuple[int, int], ...]  # In bytes, from the source's address and from the destination's.


@functools.lru_cache(maxsize=256)
def plan_runs(source: MemoryLayout, destination: MemoryLayout, shares: int = 1) -> Runs:
    """The longest runs. Where it can, their count is made a multiple of `shares`."""
    ends, per_byte = (source, destination), source.per_byte
    if source.swizzling != destination.swizzling:
        raise LayoutError("A bulk copy cannot swizzle.", hint="use a tensor copy: `mg.tma.load` or `mg.tma.store`.")
    box = _common_box(source, destination)
    length, count = math.prod(box) * source.itemsize, math.prod(source.shape) // math.prod(box)
    if count > MAX_BOXES:
        raise LayoutError(
            f"This copy would take {count} runs of {length / per_byte:g} bytes; the limit is {MAX_BOXES}."
        )
    corners = itertools.product(*(range(0, extent, size) for extent, size in zip(source.shape, box, strict=True)))
    starts = [(source.offset(corner), destination.offset(corner)) for corner in corners]
    # A swizzle follows the address, so only whole periods of it look alike at both ends.
    unit = (SWIZZLE_ROWS * source.swizzle or GRANULE) * per_byte
    known = math.gcd(length, *(end.alignment for end in ends), *itertools.chain(*starts))
    if known % unit:
        raise LayoutError(
            f"A bulk copy moves runs whose starts and lengths are multiples of {unit // per_byte} bytes, but these "
            f"runs of {length / per_byte:g} are only known to be at multiples of {known / per_byte:g}.",
            hint="give both refs the same last axis, and assert a start's alignment with `mg.multiple_of`.",
        )
    parts = shares // math.gcd(shares, count)
    piece = length // parts if length % (parts * unit) == 0 else length
    offsets = (((a + at) // per_byte, (b + at) // per_byte) for a, b in starts for at in range(0, length, piece))
    return Runs(piece // per_byte, tuple(offsets))


def _common_box(*ends: MemoryLayout) -> list[int]:
    """Grows a box, axis by axis in the order in which they are stored, for as long as it stays dense."""
    shape, box, grew = ends[0].shape, [1] * len(ends[0].shape), True
    while grew:
        grew = False
        for axis in range(len(shape)):
            dense = math.prod(box) * ends[0].itemsize
            steps = np.stack([np.diff(end.axis_offsets(axis)[:: box[axis]]) for end in ends])
            breaks = np.flatnonzero((steps != dense).any(axis=0)) + 1
            factor = math.gcd(shape[axis] // box[axis], *map(int, breaks))
            box[axis], grew = box[axis] * factor, grew or factor > 1
    return box
