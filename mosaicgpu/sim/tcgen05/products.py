"""`tcgen05.mma`. A lane of D is computed from the A and the scales that lie in its own lane and quarter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mosaicgpu.sim.checks.accesses import Site
from mosaicgpu.sim.checks.tensor_order import Knowledge, Use
from mosaicgpu.sim.descriptors import K_BYTES
from mosaicgpu.sim.dot_products import ACCUMULATOR_DTYPES, multiply_add
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import ALL_LANES, WARP_SIZE, Array, flags_of
from mosaicgpu.sim.memory import Region
from mosaicgpu.sim.tcgen05.areas import ALL_ROWS, LANES, QUARTERS, Area, in_each_quarter, lane_and_column, span
from mosaicgpu.sim.tcgen05.elements import SCALE_VALUES, element_values
from mosaicgpu.sim.tcgen05.forms import Form
from mosaicgpu.sim.tcgen05.memory import UPPER_POISON, TensorMemory
from mosaicgpu.sim.tcgen05.pipeline import Member, Operation
from mosaicgpu.sim.tcgen05.sources import Source

_A_COLUMNS = K_BYTES // 4


class Target(NamedTuple):
    """All that successive steps along K have in common."""

    form: Form
    address: int
    disabled: int  # A mask of the lanes that stay as they are, in one block after the other.
    scales: tuple[int, ...]  # The addresses of A's and B's, if there are any.

    def area(self, member: int) -> Area:
        lane, column = lane_and_column(self.address)
        return Area(self.form.lanes_from(lane) & ~(self.disabled >> LANES * member), span(column, self.form.width))

    def operand_areas(self, member: int, a: int) -> Iterator[Area]:
        """What one step reads in tensor memory, apart from D."""
        form = self.form
        if form.variant.a_in_tensor_memory:
            lane, column = lane_and_column(a)
            if lane != self.address >> 16:
                raise Fault(f"the address of A has lane {lane}, and must have the accumulator's, {self.address >> 16}")
            yield Area(self.area(member).lanes, span(column, _A_COLUMNS))
        if self.scales:
            if lane := max(self.scales) >> 16:
                raise Fault(f"the address of block scales has lane {lane}, and must have 0")
            for quarter, column in enumerate(self.a_scale_columns()):
                yield Area(span(quarter * WARP_SIZE, WARP_SIZE), 1 << column)
            whole, rest = divmod(form.width, WARP_SIZE)
            if whole:
                yield Area(ALL_ROWS, span(self.scales[1], whole))
            if rest:
                yield Area(in_each_quarter(span(0, rest)), 1 << self.scales[1] + whole)

    def a_scale_columns(self) -> list[int]:
        """A column has the scales of 32 rows, and each quarter reads that of the rows that it computes."""
        return [self.scales[0] + quarter % (self.form.rows // WARP_SIZE) for quarter in range(QUARTERS)]


class Product(Operation):
    """One or more instructions, each of which adds a step along K to the last."""

    def __init__(self, use: Use, reading: Site, knowledge: Knowledge, target: Target) -> None:
        super().__init__(use, reading, knowledge)
        self.target = target
        self.a: list[int] = []  # For each step, a descriptor or an address.
        self.b: list[int] = []

    def execute(self, members: Sequence[Member]) -> None:
        form = self.target.form
        # Each block brings its part of B, and all use the whole.
        b = np.concatenate([self._from_shared(form.b, self.b, shared) for shared, _ in members], axis=1)
        b = b.reshape(len(self.b), form.folds, form.width, -1)
        for index, (shared, tensor) in enumerate(members):
            if form.variant.a_in_tensor_memory:
                cells = np.array([self._cells(tensor, address, _A_COLUMNS) for address in self.a])
                a = element_values(cells.view(np.uint8).ravel(), form.a.element)
            else:
                a = self._from_shared(form.a, self.a, shared)
                a = np.concatenate([a] * form.folds, axis=1) if form.folds > 1 else a
            a = (-a if form.negated else a).reshape(len(self.a), form.folds, -1, b.shape[-1])
            left, right = (a, b) if form.scaling is None else self._scaled(a, b, tensor)
            self._accumulate(left, right, tensor, self.target.disabled >> LANES * index & ALL_ROWS)

    def _from_shared(self, source: Source, descriptors: Sequence[int], shared: Region) -> Array:
        values = element_values(self.fetch(source, descriptors, shared), source.element)
        return source.layout.matrices(values, len(descriptors))

    def _cells(self, tensor: TensorMemory, address: int, columns: int) -> Array:
        lane, column = lane_and_column(address)
        return tensor.quarters[:, lane : lane + self.target.form.height, column : column + columns]

    def _scaled(self, a: Array, b: Array, tensor: TensorMemory) -> tuple[Array, Array]:
        """Both by quarter, and in float64, since one operand's scale may make up for the other's."""
        form, cells = self.target.form, tensor.quarters
        assert form.scaling is not None
        table, count, rows = SCALE_VALUES[form.scaling.element], form.variant.scales, np.arange(form.width)

        def scaled(values: Array, words: Array, first: int) -> Array:
            scales = table.take(words[..., None] >> 8 * np.arange(first, first + count) & 0xFF)
            blocks = values.reshape(len(values), *words.shape, count, -1) * scales[..., None]
            return blocks.reshape(len(values), *words.shape, -1)

        a_words = cells[range(QUARTERS), :, self.target.a_scale_columns()]
        b_words = cells[:, rows % WARP_SIZE, self.target.scales[1] + rows // WARP_SIZE]
        b = b.repeat(QUARTERS // form.folds, axis=1)
        return scaled(a, a_words, form.scaling.a_byte), scaled(b, b_words, form.scaling.b_byte)

    def _accumulate(self, a: Array, b: Array, tensor: TensorMemory, disabled: int) -> None:
        """The operands are indexed [step, group of lanes, row, k]."""
        form = self.target.form
        cells, dtype = self._cells(tensor, self.target.address, form.width), ACCUMULATOR_DTYPES[form.d_type]
        if self.use.site.reads:
            d = cells.astype(np.uint16 if form.d_type == "f16" else np.uint32).view(dtype)
        else:
            d = np.zeros(cells.shape, dtype)
        d = d.reshape(*a.shape[1:3], form.width)
        for left, right in zip(a, b, strict=True):
            if form.variant.d_shift:
                d = (left @ right.mT + d * np.float32(2.0**-form.variant.d_shift)).astype(dtype)
            elif form.d_type == "f32":
                d += left @ right.mT
            else:
                d = multiply_add(left, right, d, saturates=form.saturates)
        result = (d.view(np.uint16) | UPPER_POISON if form.d_type == "f16" else d.view(np.uint32)).reshape(cells.shape)
        if disabled:
            kept = np.array([flags_of(disabled >> first & ALL_LANES) for first in range(0, LANES, WARP_SIZE)])
            lane = self.target.address >> 16
            result = np.where(kept[:, lane : lane + form.height, None], cells, result)
        cells[...] = result
