"""Shared memory that holds a block's part of a tile. Each thread reads only what it has copied itself."""

from __future__ import annotations

from collections.abc import Sequence

import mosaicgpu as mg
from mosaicgpu.kernels.rows.pieces import Index, first_row, pieces_of
from mosaicgpu.kernels.rows.plans import Plan


class Staging:
    """For a block that takes tiles `first`, `first + step` and so on."""

    def __init__(self, plan: Plan, operands: Sequence[mg.Ref], first: mg.Value, step: int, part: mg.Value) -> None:
        self._plan, self._operands, self._first, self._step, self._part = plan, operands, first, step, part
        vectors, piece = plan.vectors(operands[0].shape[1]), plan.rows * plan.threads * plan.vector
        self._slots = mg.smem(mg.Buffer((plan.stages, vectors, len(operands), piece), operands[0].dtype), name="rows")
        for turn in range(plan.stages - 1):
            self._fetch(turn)

    def advance(self, turn: Index) -> mg.Ref:
        """Starts to fill the slot that is free, and gives this turn's, as [pieces, operands, elements]."""
        self._fetch(turn + self._plan.stages - 1)
        return self._slots.at[turn % self._plan.stages]

    def wait(self) -> None:
        """For this turn's slot."""
        mg.cp_async.wait(self._plan.stages - 1)

    def _fetch(self, turn: Index) -> None:
        plan, (rows, length) = self._plan, self._operands[0].shape
        row, slot = first_row(plan, self._operands[0], self._first + turn * self._step), turn % plan.stages

        def copy() -> None:
            for number, piece in enumerate(pieces_of(plan, length, row, self._part)[: plan.vectors(length)]):
                for position, operand in enumerate(self._operands):
                    piece.start_copy(operand, row, self._slots.at[slot, number, position])

        if plan.stages > 1:
            mg.when(row < rows)(copy)
        else:
            copy()
        mg.cp_async.commit()
