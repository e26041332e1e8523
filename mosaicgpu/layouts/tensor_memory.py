"""Blackwell's tensor memory: 128 lanes of 512 columns of 32-bit cells, and which cell holds each element of a ref."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mosaicgpu.dtypes import DType, bit_width, element_type, short_name
from mosaicgpu.errors import LayoutError, ResourceError
from mosaicgpu.integers import ceil_div, round_up
from mosaicgpu.layouts.memory import Digit, MemoryLayout, Start, merged_digits
from mosaicgpu.layouts.notebooks import ShownAsPicture
from mosaicgpu.static import static_bool, static_int, static_ints

LANES, COLUMNS, CELL_BYTES = 128, 512, 4
QUARTER = 32  # The lanes that one warp can reach.
HALF_QUARTER = 16
LANE_BYTES = CELL_BYTES << 16  # The hardware's address has the lane above 16 bits of column.
COLUMN_ALIGNMENT = 8  # Of every matrix. It is what one instruction reads of A, and the least that it writes.
SCALE_ROWS = 128  # Those whose scales fill the 16 bytes that a copy puts in a lane.


@dataclass(frozen=True)
class TensorLayout(MemoryLayout):
    """A memory layout whose rows are lanes, `LANE_BYTES` apart, so that every view of a ref works on it too."""

    copies: int = 0  # The bits of a lane's number that choose among copies of the ref.
    packed: bool = True  # If not, a 16-bit element has a cell to itself, and a store spoils the other half.
    column_alignment: int = COLUMN_ALIGNMENT  # A power of two that divides the first column, wherever in it one starts.

    @property
    def row_pitch(self) -> int:
        return LANE_BYTES * self.per_byte

    @property
    def cell(self) -> int:
        """The addresses in a cell."""
        return CELL_BYTES * self.per_byte

    def starts_at(self, *, lanes: int, columns: int) -> bool:
        """Whether the first element is known to start a cell, at a multiple of these."""
        return self.row_alignment % (lanes * self.row_pitch) == 0 and self.alignment % (columns * self.cell) == 0

    def window(self, axis: int, start: Start, size: int) -> Self:
        within_cell = {stride for count, stride in self.digits[axis] if count * stride <= self.cell}
        moves = (moved for stride, moved in self._moves(axis, start) if stride not in within_cell)
        known = math.gcd(self.column_alignment * self.cell, *moves)
        return replace(super().window(axis, start, size), column_alignment=max(1, known // self.cell))

    def __str__(self) -> str:
        def step(stride: int) -> str:
            lanes = stride // self.row_pitch
            return f"{lanes} lanes" if lanes else f"{stride / self.cell:g} columns"

        copies = f", in {1 << self.copies.bit_count()} copies" * bool(self.copies)
        return f"{self._steps(step)}{copies}, from a multiple of {self.column_alignment} columns"

    def cells(self) -> np.ndarray:
        """The hardware's address of every cell in use, from the first."""
        own = np.unique(self.offset(np.indices(self.shape, sparse=True)) // self.cell)
        return np.concatenate([own + (lane << 16) for lane in range(LANES) if lane & self.copies == lane])


@dataclass(frozen=True, init=False, repr=False)
class TensorBuffer(ShownAsPicture):
    """The type of a buffer in tensor memory: matrices of [M,N], one after the other along any leading axes.

    Each row has a lane. M is 128, or 64, which takes the first 16 lanes of each quarter. A matrix of 64 or 32 rows can
    fill all lanes in two ways: `split` in 2 or 4 parts along N, or in as many `copies`. Narrow elements share cells,
    unless a 16-bit type is not `packed`.
    """

    shape: tuple[int, ...]
    dtype: DType
    split: int
    copies: int
    packed: bool
    holds_scales: bool

    def __init__(
        self, shape: Sequence[int], dtype: Any, *, split: int = 1, copies: int = 1, packed: bool = True
    ) -> None:
        self._set(shape, dtype, split, copies, static_bool(packed, "packed"), holds_scales=False)

    @staticmethod
    def scales(shape: Sequence[int], dtype: Any, *, split: int = 1) -> TensorBuffer:
        """The scales of a block-scaled product, as [M or N, blocks along K]. Each quarter of the lanes has a copy.

        Those of B are `split` in 2 where the accumulator is.
        """
        buffer = object.__new__(TensorBuffer)
        if static_int(split, "`split`") not in (1, 2):
            raise LayoutError(f"Scales have a `split` of 1 or 2, not {split}.")
        buffer._set(shape, dtype, split, LANES // QUARTER // split, True, holds_scales=True)
        return buffer

    def _set(self, shape: Any, dtype: Any, split: Any, copies: Any, packed: bool, *, holds_scales: bool) -> None:
        vars(self).update(
            shape=static_ints(shape, "a buffer's shape", 1),
            dtype=element_type(dtype),
            split=static_int(split, "`split`", 1),
            copies=static_int(copies, "`copies`", 1),
            packed=packed,
            holds_scales=holds_scales,
        )
        tensor_layout(self)

    @property
    def columns(self) -> int:
        """How many of a block's 512 it takes."""
        return math.prod(self.shape[:-2]) * _matrix_columns(self)

    def __repr__(self) -> str:
        copies = self.copies > 1 and not self.holds_scales
        stated = {"split": self.split > 1, "copies": copies, "packed": not self.packed}
        options = "".join(f", {name}={getattr(self, name)}" for name, shown in stated.items() if shown)
        return f"TensorBuffer{'.scales' * self.holds_scales}({self.shape}, {short_name(self.dtype)}{options})"


@functools.lru_cache(maxsize=256)
def tensor_layout(buffer: TensorBuffer) -> TensorLayout:
    bits = bit_width(buffer.dtype)
    if len(buffer.shape) < 2 or bits > 32:
        raise LayoutError(f"Tensor memory holds matrices of elements of up to 32 bits, unlike {buffer!r}.")
    if buffer.columns > COLUMNS:
        raise ResourceError(f"{buffer!r} takes {buffer.columns:,} columns, but tensor memory has {COLUMNS}.")
    per_byte, stack = 8 // min(bits, 8), buffer.shape[:-2]
    rows, columns, copies = (_scale_digits if buffer.holds_scales else _matrix_digits)(buffer, per_byte)
    pitch = _matrix_columns(buffer) * CELL_BYTES * per_byte
    leading = [[Digit(size, pitch * math.prod(stack[axis + 1 :]))] for axis, size in enumerate(stack)]
    return TensorLayout(
        buffer.shape,
        tuple(map(merged_digits, (*leading, rows, columns))),
        bits,
        swizzle=0,
        alignment=COLUMN_ALIGNMENT * CELL_BYTES * per_byte,
        row_alignment=LANES * LANE_BYTES * per_byte,
        copies=copies,
        packed=buffer.packed or bits == 32,
    )


def _matrix_digits(buffer: TensorBuffer, per_byte: int) -> tuple[list[Digit], list[Digit], int]:
    (m, n), bits, lane = buffer.shape[-2:], bit_width(buffer.dtype), LANE_BYTES * per_byte
    if not buffer.packed and bits < 16:
        raise LayoutError(f"Elements under 16 bits are always packed in tensor memory, unlike those of {buffer!r}.")
    if n * bits % (32 * buffer.split):
        multiple = 32 // bits * buffer.split
        raise LayoutError(f"Lanes are read 32 bits at a time, so N must be a multiple of {multiple} in {buffer!r}.")
    step = buffer.dtype.itemsize if buffer.packed else CELL_BYTES
    columns = [Digit(n // buffer.split, step), Digit(buffer.split, m * lane)]
    if (m, buffer.split, buffer.copies) == (LANES // 2, 1, 1):
        return [Digit(HALF_QUARTER, lane), Digit(LANES // QUARTER, QUARTER * lane)], columns, 0
    if m < QUARTER or m * buffer.split * buffer.copies != LANES:
        raise LayoutError(
            f"{buffer!r} does not fit the {LANES} lanes of tensor memory.",
            hint="M is 128 or 64, or else 64 or 32 with a `split` or `copies` that makes 128. "
            "Stack taller matrices along a leading axis.",
        )
    return [Digit(m, lane)], columns, LANES - m * buffer.split


def _scale_digits(buffer: TensorBuffer, per_byte: int) -> tuple[list[Digit], list[Digit], int]:
    (rows, blocks), split = buffer.shape[-2:], buffer.split
    if bit_width(buffer.dtype) != 8 or rows % (QUARTER * split) or blocks % CELL_BYTES:
        raise LayoutError(
            f"Scales are bytes, in a multiple of {QUARTER} rows for each part and of {CELL_BYTES} blocks "
            f"along K, unlike {buffer!r}.",
            hint="allocate more, and pass a slice to the product. With a `split`, the rows must be exactly N.",
        )
    down = [Digit(QUARTER, LANE_BYTES), Digit(rows // split // QUARTER, CELL_BYTES), Digit(split, 64 * LANE_BYTES)]
    along = [Digit(CELL_BYTES, 1), Digit(blocks // CELL_BYTES, _scale_columns(buffer) * CELL_BYTES)]
    return down, along, LANES // split - QUARTER


def _scale_columns(buffer: TensorBuffer) -> int:
    """Those that hold four scales of every row."""
    return round_up(ceil_div(buffer.shape[-2], buffer.split), SCALE_ROWS) // QUARTER


def _matrix_columns(buffer: TensorBuffer) -> int:
    n, bits = buffer.shape[-1], bit_width(buffer.dtype) if buffer.packed else 32
    used = n // CELL_BYTES * _scale_columns(buffer) if buffer.holds_scales else n // buffer.split * bits // 32
    return round_up(used, COLUMN_ALIGNMENT)


def overlaid_cells(memory: TensorLayout, other: MemoryLayout) -> TensorLayout:
    """The layout `other`, starting at the first cell of `memory` and staying within its cells."""
    assert isinstance(other, TensorLayout)
    if not memory.starts_at(lanes=1, columns=1):
        raise LayoutError("It is not known to start at the first byte of a cell.")
    if not np.isin(other.cells(), memory.cells()).all():
        raise LayoutError("That would take lanes or columns which are not its own.")
    alignment, row_alignment = (n * other.per_byte // memory.per_byte for n in (memory.alignment, memory.row_alignment))
    return replace(other, alignment=alignment, row_alignment=row_alignment, column_alignment=memory.column_alignment)
