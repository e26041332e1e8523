"""Plans a TMA copy as boxes: the rectangles that the hardware lays out densely in shared memory."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import ceil_div, round_up
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import MemoryLayout
from mosaicgpu.layouts.transforms import TMA_ALIGNMENT

MAX_BOX_EXTENT = 256
MAX_BOXES = 512
PREFETCH_BOX_BYTES = 64 * 1024  # The driver refuses a box that shared memory could not hold.
GRANULE = 16  # The bytes that divide a box's row, and each stride and innermost offset in global memory.


@dataclass(frozen=True)
class Boxes:
    box: Coord
    corners: tuple[Coord, ...]


@functools.lru_cache(maxsize=256)
def plan_boxes(memory: MemoryLayout, shares: int = 1) -> Boxes:
    """Covers a shared ref, whose axes are in the global array's order, with the largest boxes that it allows.

    The tensor map keeps the array's own rank, with one box for each swizzle-wide panel, because only then does the
    hardware clip ragged edges and take any row offset. Where it can, the count is made a multiple of `shares`.
    """
    box = _largest_box(memory)
    count = math.prod(memory.shape) // math.prod(box)
    if count > MAX_BOXES:
        raise LayoutError(
            f"This copy would take {count} TMA instructions, each of a {box} box; the limit is {MAX_BOXES}.",
            hint="use taller tiles, such as those of `mg.Buffer.swizzled`.",
        )
    candidates, parts = [box], shares // math.gcd(shares, count)
    outermost = next((axis for axis, extent in enumerate(box) if extent > 1), 0)
    if box[outermost] % parts == 0 and not (memory.swizzle and outermost == len(box) - 1):
        candidates.insert(0, (*box[:outermost], box[outermost] // parts, *box[outermost + 1 :]))
    for candidate in candidates:
        corners = tuple(itertools.product(*(range(0, n, b) for n, b in zip(memory.shape, candidate, strict=True))))
        alignment = math.gcd(memory.alignment, *map(memory.offset, corners))
        if alignment % TMA_ALIGNMENT == 0:
            return Boxes(candidate, corners)
    raise LayoutError(
        f"TMA needs each {box} box at a multiple of {TMA_ALIGNMENT} bytes in shared memory, "
        f"but here they are only known to lie at multiples of {alignment}.",
        hint="copy whole tiles, or start the slice further along (`mg.multiple_of` asserts an alignment).",
    )


def _largest_box(memory: MemoryLayout) -> Coord:
    box: list[int] = []
    dense_bytes = memory.itemsize
    for extent, (digit, *_) in zip(memory.shape[::-1], memory.digits[::-1], strict=True):
        run = math.gcd(extent, digit.size) if digit.stride == dense_bytes else 1
        if not box:
            _check_row(memory, run * memory.itemsize)
            if memory.swizzle:
                run = memory.swizzle // memory.itemsize
        if run > MAX_BOX_EXTENT:
            fits = [n for n in range(MAX_BOX_EXTENT, 0, -1) if run % n == 0]
            run = next((n for n in fits if n * dense_bytes % TMA_ALIGNMENT == 0), fits[0])
        box.append(run)
        dense_bytes *= run
    return tuple(box[::-1])


def _check_row(memory: MemoryLayout, row_bytes: int) -> None:
    needed = memory.swizzle or GRANULE
    if row_bytes % needed:
        raise LayoutError(
            f"TMA moves {'whole swizzled rows' if memory.swizzle else 'runs'} of {needed} bytes along the array's last "
            f"axis, but along that axis this shared ref is contiguous for {row_bytes} bytes.",
            hint="store the buffer with the same last axis as the array, and take `.T` of it where it is used.",
        )


def covering_boxes(shape: Coord, itemsize: int, box: Coord | None = None) -> Boxes:
    """Boxes for a prefetch, which has no shared end to fit, and so may reach a little past `shape`."""
    if box is None:
        inner_first, room = list[int](), PREFETCH_BOX_BYTES // itemsize
        for extent in shape[::-1]:
            size = ceil_div(extent, ceil_div(extent, min(MAX_BOX_EXTENT, room)))
            inner_first.append(size if inner_first else round_up(size, GRANULE // itemsize))
            room //= inner_first[-1]
        box = tuple(inner_first[::-1])
    steps = [range(0, extent, size) for extent, size in zip(shape, box, strict=True)]
    if (count := math.prod(map(len, steps))) > MAX_BOXES:
        raise LayoutError(f"This prefetch would take {count} TMA instructions; the limit is {MAX_BOXES}.")
    return Boxes(box, tuple(itertools.product(*steps)))
