"""One block's two passes over its part of a tile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.rows.ops import Inputs, RowOp, Summary
from mosaicgpu.kernels.rows.pieces import Piece, first_row, pieces_of, rows_inside
from mosaicgpu.kernels.rows.plans import Plan

BATCH = 2  # The vectors that a thread takes from shared memory at a time.
EARLY_WEIGHT_BYTES = 128  # What a thread loads of the weight while shared memory fills.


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
        # The weight of a long row comes from L2, and ptxas would leave the second pass waiting for each load in turn.
        is_waiting = slot is not None and not op.sums_columns
        early = EARLY_WEIGHT_BYTES // (plan.vector * self._weights[0].dtype.itemsize) if self._weights else 0
        self._early_weights = [self._load_weights(piece, "bypass_l1") for piece in self._pieces[: early * is_waiting]]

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
        numbers = range(len(self._pieces))
        size = BATCH if self._plan.holding == "shared" else len(numbers)
        for first in numbers[::size]:
            yield [(self._pieces[number], self._inputs(number)) for number in numbers[first : first + size]]

    def _load_weights(self, piece: Piece, cache: str | None = None) -> list[mg.Value]:
        return [piece.load_one_row(weight, self._row % weight.shape[0], cache) for weight in self._weights]

    def _inputs(self, number: int) -> Inputs:
        piece = self._pieces[number]
        operands = [x if isinstance(x, mg.Value) else piece.load_copy(x, self._op.fill) for x in self._held[number]]
        weights = self._early_weights[number] if number < len(self._early_weights) else self._load_weights(piece)
        if self._plan.groups:  # Or LLVM would widen them before the loop, into twice the registers.
            weights = mg.optimization_barrier(weights)
        return [x.astype(jnp.float32) for x in (*operands, *weights)]
