"""How a persistent matmul cuts up its result, and in which order its clusters take the tiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import mosaicgpu as mg


@dataclass(frozen=True)
class Tiling:
    m: int
    n: int
    k: int
    stages: int
    cluster: int  # Blocks, one above the other, that share each tile of b.
    band: int  # Rows of clusters that sweep the columns together, so that their operands stay in L2.
    blocks: int  # The most that run at once.


class Sweep:
    """Cluster c takes the tiles c, c + `clusters` and so on. A tile here is that of a whole cluster."""

    def __init__(self, m: int, n: int, tile: Tiling) -> None:
        self._tile, self._rows, self._cols = tile, mg.cdiv(m, tile.m * tile.cluster), mg.cdiv(n, tile.n)
        self.tiles = self._rows * self._cols
        # As few clusters as finish in the least number of rounds: more would only compete for memory and power.
        self.clusters = mg.cdiv(self.tiles, mg.cdiv(self.tiles, tile.blocks // tile.cluster))

    def corner(self, index: mg.Value) -> tuple[mg.Value, mg.Value]:
        """The first row and column of this block's part of a tile."""
        tile = self._tile
        band, within = divmod(index, tile.band * self._cols)
        col, row = divmod(within, mg.minimum(tile.band, self._rows - band * tile.band))
        return ((band * tile.band + row) * tile.cluster + mg.index_in_cluster(0)) * tile.m, col * tile.n


def operand_buffer(rows: int, cols: int, dtype: Any, transposed: bool) -> mg.Buffer:
    return mg.Buffer.swizzled((cols, rows) if transposed else (rows, cols), dtype)


def panel_width(dtype: Any) -> int:
    """The elements of one swizzled row, which is also how much of the result is staged at a time."""
    return 128 // np.dtype(dtype).itemsize


def logical(ref: mg.Ref, transposed: bool) -> mg.Ref:
    return ref.T if transposed else ref
