"""The layouts in which `mma.sync` takes its operands, which follow from that of its result."""

from __future__ import annotations

import functools

from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import power_of_two_factor
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.register import Layout, extents

INSTRUCTION = ROWS, COLUMNS, DEPTH = 16, 8, 16
_PAIRS = ((0, 1), (8, 0))  # The register bases of one instruction's result, and of A.


def left_offsets(row: int, k: int, itemsize: int) -> list[gf2.Coord]:
    """A thread's elements of A for one instruction, in the order of its registers, which wgmma shares."""
    run = 4 // itemsize
    return [(row + down, k + half + i) for half in (0, 4 * run) for down in (0, 8) for i in range(run)]


@functools.lru_cache(maxsize=256)
def operand_layouts(result: Layout) -> tuple[Layout, Layout]:
    """Each warp needs the rows of A and the columns of B of the 16x8 tiles that it holds, wherever those lie."""
    one_warp = Layout.mma((1, 1))
    tiles = [basis for basis in result.registers if basis not in _PAIRS]
    if result.lanes != one_warp.lanes or any(row % ROWS or column % COLUMNS for row, column in (*tiles, *result.warps)):
        raise LayoutError(
            f"mma.sync gives each warp whole tiles of {ROWS}x{COLUMNS}, unlike {result}.",
            hint="use `mg.Layout.mma(warps)`.",
        )
    right = Layout.mma_right((1, 1))
    a, b = (
        Layout(
            registers=[*registers, *(gf2.masked(basis, kept) for basis in tiles)],
            lanes=lanes,
            warps=[gf2.masked(basis, kept) for basis in result.warps],
        )
        for registers, lanes, kept in ((_PAIRS, one_warp.lanes, (-1, 0)), (right.registers, right.lanes, (0, -1)))
    )
    return a, b


def result_layout(rows: int, columns: int, warps: int, left: Layout | None, right: Layout | None) -> Layout:
    """The warps stand as they do in the operands that have a layout. Those still free take rows, and then columns."""
    left = left if left and left.lanes == Layout.mma_left((1, 1)).lanes else None  # Others are refused later.
    right = right if right and right.lanes == Layout.mma_right((1, 1)).lanes else None
    count = power_of_two_factor(warps).bit_length() - 1
    free = [
        *([] if left else gf2.units(2, 0, ROWS, power_of_two_factor(rows))),
        *([] if right else gf2.units(2, 1, COLUMNS, power_of_two_factor(columns))),
    ]
    of_left, of_right = ([*(layout.warps if layout else ()), *[(0, 0)] * count][:count] for layout in (left, right))
    stated = [(row, column) for (row, _), (_, column) in zip(of_left, of_right, strict=True)]
    bases = [basis if any(basis) or not free else free.pop(0) for basis in stated]
    one_warp = Layout.mma((1, 1))
    spread = gf2.Subspace([*_PAIRS, *one_warp.lanes, *bases])
    limits = extents(2, bases)
    held = [unit for axis, limit in enumerate(limits) for unit in gf2.units(2, axis, 1, limit) if spread.add(unit)]
    return Layout(registers=[*_PAIRS, *held], lanes=one_warp.lanes, warps=bases)
