"""Adds up the parts of a product that was split along K, always in the same order, and applies its epilogue."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import jax

import mosaicgpu as mg
from mosaicgpu.kernels.gemm.results import Epilogue
from mosaicgpu.kernels.gemm.work import Place

TILE = 4, 128  # One vector of each part in each thread, so that even a small result spreads over many blocks.


def sum_splits(parts: jax.Array, out_shape: jax.ShapeDtypeStruct, epilogue: Epilogue, arch: str | None) -> jax.Array:
    """`parts` has the matrices of `out_shape` for one part after another, and may have more columns."""
    items, m, n = out_shape.shape
    rows, cols = mg.cdiv(m, TILE[0]), mg.cdiv(n, TILE[1])

    @mg.kernel(out_shape=out_shape, grid=items * rows * cols, arch=arch)
    def sum_splits(parts: mg.Ref, epilogue_args: Sequence[mg.Ref], out: mg.Ref) -> None:
        item, within = divmod(mg.block_index(0), rows * cols)
        row, col = within // cols * TILE[0], within % cols * TILE[1]
        window, layout = (mg.ds(row, TILE[0]), mg.ds(col, TILE[1])), mg.Layout.strided(TILE, vector=4)
        inside = (row + mg.iota(TILE, 0, layout=layout) < m) & (col + mg.iota(TILE, 1) < n)
        each = [parts.at[first + item, *window].load(mask=inside) for first in range(0, parts.shape[0], items)]
        finish = epilogue.on(epilogue_args, out.dtype, TILE)
        out.at[item, *window].store(finish(functools.reduce(operator.add, each), Place(item, row, col)), mask=inside)

    return sum_splits(parts, epilogue.operands)
