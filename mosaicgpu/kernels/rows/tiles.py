"""One block's two passes over its part of a tile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.rows.ops import Inputs, RowOp, Summary
from mosaicgpu.kernels.rows.pieces import Piece, first_row, pieces_of, rows_inside
from mosaicgpu.kernels.rows.plans import Plan


class Sources(NamedTuple):
    """Arrays outside a kernel, and refs inside it."""

    operands: Sequence[Any]  # Each is [rows, length].
    weights: Sequence[Any]  # Each is [copies, length], so that for every row there is a copy that lies alike.


class Tile:
    """Making it starts the loads of all pieces that are not in `slot`, before anything waits for one."""

    def __init__(
        self, op: RowOp, plan: Plan, sources: Sources, number: mg.Value, part: mg.Value, slot: mg.Ref | None = None
    ) -> None:
        self._op, self._plan, self._weights = op, plan, sources.weights
        self._row = first_row(plan, sources.operands[0], number)
        self._pieces = pieces_of(plan, sources.operands[0].shape[1], self._row, part)
        self._held: list[Sequence[mg.Value | mg.Ref]] = []
        if slot is not None:
            self._held += [[slot.at[piece, i] for i in range(op.operands)] for piece in range(slot.shape[0])]
        for piece in self._pieces[len(self._held) :]:
            self._held.append([piece.load(x, self._row, op.fill) for x in sources.operands])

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

    def _batches(self) -> Iterator[list[tuple[Piece, Inputs]]]:
        pairs = list(zip(self._pieces, self._held, strict=True))
        size = self._plan.batch if self._plan.holding == "shared" else len(pairs)
        for first in range(0, len(pairs), size):
            yield [(piece, self._inputs(piece, held)) for piece, held in pairs[first : first + size]]

    def _inputs(self, piece: Piece, held: Sequence[mg.Value | mg.Ref]) -> Inputs:
        operands = [x if isinstance(x, mg.Value) else piece.load_copy(x, self._op.fill) for x in held]
        weights = [piece.load_one_row(weight, self._row % weight.shape[0]) for weight in self._weights]
        if self._plan.groups:  # Or LLVM would widen them before the loop, into twice the registers.
            weights = mg.optimization_barrier(weights)
        return [x.astype(jnp.float32) for x in (*operands, *weights)]
