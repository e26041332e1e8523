"""Plans a copy from shared to tensor memory, which reads its source as the tensor cores read a K-major operand."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts.memory import Digit, MemoryLayout
from mosaicgpu.layouts.operands import Operand, plan_operand
from mosaicgpu.layouts.tensor_memory import CELL_BYTES, LANES, QUARTER, TensorLayout
from mosaicgpu.layouts.views import bitcast_view, reshaped_view

NARROW_BYTES, WIDE_BYTES = 16, 32  # What one instruction puts in a lane.

# By the lanes that get the source's rows, and the bits of a lane's number that choose a copy.
_MULTICASTS = {
    (tuple(range(LANES)), 0): "",
    (tuple(range(64)), 64): ".warpx2::02_13",
    ((*range(QUARTER), *range(64, 64 + QUARTER)), QUARTER): ".warpx2::01_23",
    (tuple(range(QUARTER)), LANES - QUARTER): ".warpx4",
}


@dataclass(frozen=True)
class TensorCopy:
    shape: str
    source: Operand
    starts: tuple[tuple[int, int], ...]  # For each instruction: its byte of the source and column of the destination.


@functools.lru_cache(maxsize=256)
def plan_tensor_copy(source: MemoryLayout, destination: TensorLayout, name: str) -> TensorCopy:
    """Views both ends as [lane, byte], and cuts that into instructions."""
    if not destination.packed:
        raise LayoutError("A copy fills whole cells, but the destination is not packed.")
    source, cells = (_by_lane(memory, destination) for memory in (source, destination))
    rows, width = cells.shape
    multicast = _MULTICASTS.get((tuple(cells.axis_offsets(0) // cells.row_pitch), destination.copies))
    if multicast is None:
        raise LayoutError(
            f"A copy fills all {LANES} lanes, with 128 rows, or with copies of 64 or 32.",
            hint="store other layouts from registers.",
        )
    run = math.gcd(cells.digits[1][0].size, width)
    step = WIDE_BYTES if rows == LANES and run % WIDE_BYTES == 0 else NARROW_BYTES
    if run % step or not destination.starts_at(lanes=LANES, columns=NARROW_BYTES // CELL_BYTES):
        raise LayoutError(
            f"A copy fills each lane in aligned runs of {NARROW_BYTES} bytes.",
            hint="copy more columns. Scales take a multiple of 128 rows for each part of their `split`.",
        )
    operand = plan_operand(source, rows, name, step)
    starts = ((source.offset((0, at)), cells.offset((0, at)) // CELL_BYTES) for at in range(0, width, step))
    return TensorCopy(f"{rows}x{8 * step}b{multicast}", operand, tuple(starts))


def _by_lane(memory: MemoryLayout, destination: TensorLayout) -> MemoryLayout:
    """The bytes of `memory`, in the order that its elements have in `destination`."""
    digits = [digit for axis in destination.digits for digit in reversed(axis)] or [Digit(1, 0)]
    if math.prod(digit.size for digit in digits) != math.prod(destination.shape):
        raise LayoutError("The destination ends inside a part of its layout.")
    order = sorted(range(len(digits)), key=lambda position: -digits[position].stride)
    rows = math.prod(size for size, stride in digits if stride >= destination.row_pitch)
    ordered = reshaped_view(memory, tuple(digit.size for digit in digits)).transpose(order)
    matrix = reshaped_view(ordered, (rows, math.prod(memory.shape) // rows))
    if matrix.digits[1][0].stride != matrix.itemsize:
        raise LayoutError(
            "What lies side by side in a lane must do so in the source, and fill whole cells.",
            hint="allocate the source as `mg.Buffer.swizzled`, or for scales as `mg.Buffer.scales`.",
        )
    return bitcast_view(matrix, 8)
