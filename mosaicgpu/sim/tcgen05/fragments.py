"""Which cell of tensor memory each register of each thread meets in a `tcgen05.ld` or `tcgen05.st`."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mosaicgpu.sim.lanes import WARP_SIZE, Array
from mosaicgpu.sim.tcgen05.areas import COLUMNS
from mosaicgpu.sim.tcgen05.memory import UPPER_POISON

SPLIT_SHAPE = "16x32bx2"
REGISTERS_PER_REPEAT = {"32x32b": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4, SPLIT_SHAPE: 1}
MAX_REGISTERS = 128


class Fragment(NamedTuple):
    """All is relative to the instruction's address. A `packed` register has the lower halves of two cells."""

    cells: Array  # Indexed [register, thread], in row-major order.
    lanes: int  # How many.
    columns: int  # A mask.
    packed: bool

    def read(self, memory: Array, lane: int, column: int) -> Array:
        cells = memory.reshape(-1)[lane * COLUMNS + column :]
        if self.packed:
            return cells.take(self.cells) & 0xFFFF | cells[1:].take(self.cells) << 16
        return cells.take(self.cells)

    def write(self, memory: Array, lane: int, column: int, registers: Array) -> None:
        cells = memory.reshape(-1)[lane * COLUMNS + column :]
        if self.packed:
            cells[self.cells] = registers & 0xFFFF | UPPER_POISON
            cells[1:][self.cells] = registers >> 16 | UPPER_POISON
        else:
            cells[self.cells] = registers


@lru_cache(maxsize=256)
def fragment_of(shape: str, registers: int, split: int, *, packed: bool) -> Fragment:
    """The upper half of the warp lies `split` columns further on."""
    j, t = np.mgrid[:registers, :WARP_SIZE]
    lanes, columns = {
        "32x32b": (t, j),
        "16x64b": (t // 4 + 8 * (t % 2), t // 2 % 2 + 2 * j),
        "16x128b": (t // 4 + 8 * (j % 2), t % 4 + 4 * (j // 2)),
        "16x256b": (t // 4 + 8 * (j // 2 % 2), 2 * (t % 4) + j % 2 + 8 * (j // 4)),
        SPLIT_SHAPE: (t % 16, j),
    }[shape]
    columns = columns * (1 + packed) + t // 16 * split
    mask = sum(1 << column for column in np.unique([columns, columns + packed]).tolist())
    return Fragment(lanes * COLUMNS + columns, int(lanes.max()) + 1, mask, packed)
