"""Where a block's part of a tile lies. It is cut into pieces, each of which is one access for each thread and row.

The parts take the row's pieces in turn, so only a block's last ones can cross the end. A row whose length is no
multiple of the vector is *shifted*: its vectors start at its first aligned element, and one more piece has the elements
that are left at both ends.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.rows.plans import LANES, Plan

Index: TypeAlias = mg.Value | int


def tile_layout(plan: Plan) -> mg.Layout:
    """For [rows, threads, elements]."""
    lanes, warps = min(plan.threads, LANES), mg.cdiv(plan.threads, LANES)
    return mg.Layout.blocked((1, 1, plan.vector), (LANES // lanes, lanes, 1), (plan.warps // warps, warps, 1))


@dataclass(frozen=True)
class Piece:
    """Its methods take an array of [rows, length], and the row of it at which the tile starts."""

    plan: Plan
    elements: int  # Of each thread, in each row.
    locate: Callable[[mg.Ref, mg.Value, int], mg.Ref]  # Also takes the count of rows. The result may be flat.
    inside: mg.Value | None  # The threads that have elements, if some may not.

    def zeros(self) -> mg.Value:
        shape = self._shape(self.plan.rows)
        return mg.zeros(shape, layout=tile_layout(self.plan).fit(shape))

    def load(self, array: mg.Ref, row: mg.Value, fill: float) -> mg.Value:
        source = self.locate(array, row, self.plan.rows)
        return self._load(source, self.plan.rows, self._mask(array, row), fill)

    def load_one_row(self, array: mg.Ref, row: mg.Value, cache: str | None) -> mg.Value:
        return self._load(self.locate(array, row, 1), 1, self.inside, 0, cache)

    def store(self, array: mg.Ref, row: mg.Value, value: mg.Value) -> None:
        target = self.locate(array, row, self.plan.rows)
        mask = self._mask_for(target, self.plan.rows, self._mask(array, row))
        target.store(value.reshape(target.shape), mask=mask)

    def start_copy(self, array: mg.Ref, row: mg.Value, held: mg.Ref) -> None:
        """To flat shared memory, in the present commit group."""
        source = self.locate(array, row, self.plan.rows)
        mask = self._mask_for(source, self.plan.rows, self._mask(array, row))
        mg.cp_async.load(source, held.reshape(source.shape), mask=mask, layout=self._layout_for(source), commit=False)

    def load_copy(self, held: mg.Ref, fill: float) -> mg.Value:
        """Where cp.async was masked, it has left zeros."""
        rows = self.plan.rows
        return self._load(held.reshape(self._shape(rows)), rows, self.inside if fill else None, fill)

    def _shape(self, rows: int) -> tuple[int, int, int]:
        return rows, self.plan.threads, self.elements

    def _load(self, ref: mg.Ref, rows: int, mask: mg.Value | None, fill: float, cache: str | None = None) -> mg.Value:
        options = {} if mask is None else {"mask": self._mask_for(ref, rows, mask), "fill_value": fill}
        return ref.load(self._layout_for(ref), cache=cache, **options).reshape(self._shape(rows))

    def _mask(self, array: mg.Ref, row: mg.Value) -> mg.Value | None:
        rows = rows_inside(self.plan, array, row)
        return self.inside if rows is None else rows if self.inside is None else rows & self.inside

    def _mask_for(self, ref: mg.Ref, rows: int, mask: mg.Value | None) -> mg.Value | None:
        if mask is None:
            return None
        shape = self._shape(rows)
        return mg.broadcast_to(mask, shape, layout=tile_layout(self.plan).fit(shape)).reshape(ref.shape)

    def _layout_for(self, ref: mg.Ref) -> mg.Layout:
        if ref.ndim == 1:
            return mg.Layout.strided(ref.shape, self.elements, self.plan.warps)
        return tile_layout(self.plan).fit(ref.shape)


def first_row(plan: Plan, array: mg.Ref, tile: mg.Value) -> mg.Value:
    """In a type that holds the offsets of all elements, and of those that masks leave out past the end."""
    rows, length = array.shape
    return (tile.astype(jnp.int64) if rows * length > 2**29 else tile) * plan.rows


def rows_inside(plan: Plan, array: mg.Ref, first: mg.Value) -> mg.Value | None:
    """Those of the tile that starts at row `first`, if the last tile crosses the array's end."""
    if not array.shape[0] % plan.rows:
        return None
    shape = plan.rows, 1, 1
    return mg.iota(shape, 0, first.dtype, layout=tile_layout(plan).fit(shape)) < array.shape[0] - first


def pieces_of(plan: Plan, length: int, row: mg.Value, part: mg.Value) -> list[Piece]:
    """They serve `row`, and in any array every row that is a multiple of the plan's period away from it."""
    vector, threads, is_shifted = plan.vector, plan.threads, plan.period(length) > 1
    thread = mg.iota((1, threads, 1), 1, layout=tile_layout(plan).fit((1, threads, 1)))
    head = row.astype(jnp.int32) % vector * (-length % vector) % vector if is_shifted else 0
    count, fewest = (length - head) // vector, (length - is_shifted * (vector - 1)) // vector

    def aligned(first: int, array: mg.Ref, row: mg.Value, rows: int) -> mg.Ref:
        vectors = array.reshape(array.shape[0], -1, vector)
        return vectors.at[mg.ds(row, rows), mg.ds(part * threads + first, threads)]

    def shifted(first: int, array: mg.Ref, row: mg.Value, rows: int) -> mg.Ref:
        start = mg.multiple_of(row * length + head, vector) + part * threads * vector
        return array.reshape(-1).at[mg.ds(start + first * vector, threads * vector)]

    pieces = []
    for first in range(0, length // vector, plan.parts * threads):
        inside = None if first + plan.parts * threads <= fewest else thread < count - part * threads - first
        pieces.append(Piece(plan, vector, functools.partial(shifted if is_shifted else aligned, first), inside))
    if is_shifted:
        column = mg.where(thread < head, thread, thread + count * vector)
        inside = (column < length) & (part == 0)
        pieces.append(Piece(plan, 1, lambda array, row, _: array.reshape(-1).at[row * length + column], inside))
    return pieces
