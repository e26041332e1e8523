"""One block's two passes over its part of a tile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.rows.ops import Inputs, RowOp, Summary
from mosaicgpu.kernels.rows.pieces import Index, Piece, pieces_of, rows_inside
from mosaicgpu.kernels.rows.plans import Plan


class Sources(NamedTuple):
    operands: Sequence[mg.Ref]  # Each is [rows, length].
    weights: Sequence[mg.Ref]  # Each is [period, length], so that one of its copies lies as any row does.


def first_row(plan: Plan, array: mg.Ref, tile: mg.Value) -> mg.Value:
    """In a type that holds the offsets of all elements, and of those that masks leave out past the end."""
    rows, length = array.shape
    return (tile.astype(jnp.int64) if rows * length > 2**29 else tile) * plan.rows


class Tile:
    """Making it starts all loads of the operands, before anything waits for one."""

    def __init__(self, op: RowOp, plan: Plan, sources: Sources, number: mg.Value, part: Index) -> None:
        self._op, self._plan, self._weights = op, plan, sources.weights
        self._row = first_row(plan, sources.operands[0], number)
        self._pieces = pieces_of(plan, sources.operands[0].shape[1], self._row, part)
        self._held = [[self._start_load(piece, x) for x in sources.operands] for piece in self._pieces]
        if plan.holding == "shared":
            mg.cp_async.commit()
            mg.cp_async.wait()

    def summarise(self, summary: Summary) -> Summary:
        """Each thread's own."""
        for batch in self._batches():
            summary = self._op.extend(summary, [inputs for _, inputs in batch])
        return summary

    def finish(self, out: mg.Ref, own: Summary, whole: Summary) -> list[mg.Value]:
        """Stores the result, and gives the terms of the column sums in each piece."""
        terms, rows = [], rows_inside(self._plan, out, self._row)
        for batch in self._batches():
            for piece, inputs in batch:
                result, *others = self._op.finish(inputs, own, whole)
                piece.store(out, self._row, result.astype(out.dtype))
                terms += [x if rows is None else mg.where(rows, x, 0) for x in others]
        return terms

    def _start_load(self, piece: Piece, operand: mg.Ref) -> mg.Value | mg.Ref:
        if self._plan.holding == "shared" and piece.elements > 1:  # cp.async moves at least 4 bytes.
            return piece.start_copy(operand, self._row)
        return piece.load(operand, self._row, self._op.fill)

    def _batches(self) -> Iterator[list[tuple[Piece, Inputs]]]:
        pairs = list(zip(self._pieces, self._held, strict=True))
        size = self._plan.batch if self._plan.holding == "shared" else len(pairs)
        for first in range(0, len(pairs), size):
            yield [(piece, self._inputs(piece, held)) for piece, held in pairs[first : first + size]]

    def _inputs(self, piece: Piece, held: Sequence[mg.Value | mg.Ref]) -> Inputs:
        operands = [x if isinstance(x, mg.Value) else piece.load_copy(x, self._op.fill) for x in held]
        weights = [piece.load_one_row(weight, self._row % weight.shape[0]) for weight in self._weights]
        return [x.astype(jnp.float32) for x in (*operands, *weights)]
