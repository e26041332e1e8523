"""The registers of one warp's wgmmas in flight.

Issuing a product gives its accumulator registers fresh arrays full of poison, which are filled in when it retires.
A `mov` shares such an array and so acts as a rename; any other use sees the poison.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mosaicgpu.sim.checks.accesses import Actor, Site
from mosaicgpu.sim.dot_products import ACCUMULATOR_DTYPES
from mosaicgpu.sim.lanes import POISON, WARP_SIZE, Array

if TYPE_CHECKING:
    from mosaicgpu.sim.wgmma_queue import Product

ROWS_PER_WARP = 16


def are_same(these: tuple[Array, ...], those: tuple[Array, ...]) -> bool:
    """Tuples compare their items by identity first, and fast. Two distinct registers have no single answer."""
    try:
        return these[0] is those[0] and these == those
    except ValueError:
        return False


class Accumulator:
    """One warp's 16 rows of D, from the first product issued into them until the warp has waited for the last."""

    def __init__(self, initial: tuple[Array, ...], d_type: str, site: Site, previous: Accumulator | None) -> None:
        self.d_type = d_type
        self.site = site  # Of the latest product into it,
        self.until = 0  # and how many the warp had issued with that.
        self.storage = np.full((len(initial), WARP_SIZE), POISON << 16 | POISON, np.uint32)
        self.registers = tuple(self.storage)
        self._initial = initial
        carries_on = previous is not None and previous.d_type == d_type and are_same(previous.registers, initial)
        self._matrix: Array | None = previous._matrix if previous is not None and carries_on else None
        # A lane holds two adjacent columns in rows g and g + 8 of each block of 8 columns. With axes named (block,
        # half, g, lane % 4, column), a pair of f16 shares a register and wider types take one each.
        self._dtype = ACCUMULATOR_DTYPES[d_type]
        if d_type == "f16":
            self._register_shape, self._to_matrix = (-1, 2, 8, 4, 2), (1, 2, 0, 3, 4)
        else:
            self._register_shape, self._to_matrix = (-1, 2, 2, 8, 4), (1, 3, 0, 4, 2)

    def matrix(self, columns: int, *, keeps: bool) -> Array:
        if not keeps:
            return np.zeros((ROWS_PER_WARP, columns), self._dtype)
        if self._matrix is None:
            self._matrix = self._as_matrix(np.concatenate(self._initial)).reshape(ROWS_PER_WARP, -1)
        return self._matrix

    def update(self, matrix: Array, retired: int) -> None:
        self._matrix = matrix
        if retired >= self.until:
            self._as_matrix(self.storage)[...] = matrix.reshape(2, 8, -1, 4, 2)

    def _as_matrix(self, registers: Array) -> Array:
        return registers.view(self._dtype).reshape(self._register_shape).transpose(self._to_matrix)


class WarpQueue:
    """One warp's view of its warpgroup's products."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.issued = self.waited = 0
        self.latest: Product | None = None
        self.commits: deque[Product | None] = deque()  # The latest product at each commit that is yet to be waited for.
        self.accumulators: list[Accumulator] = []  # Those in flight.
        self.is_fenced = False  # Whether a `wgmma.fence` has come since the last commit,
        self.at_commit: Sequence[Array] = ()  # the products' registers as they were at that commit,
        self.read_since_commit: set[int] = set()  # and the ids of the accumulators' values that have been read since.
        self._finished: Accumulator | None = None
        self._operands: dict[int, tuple[int, Site]] = {}  # For each slot, the latest product that took A from it.
        # By the id of the first item. The last is a product that writes one of the inputs.
        self._copies: dict[int, tuple[Array, Callable[..., Array], Sequence[Array], Site]] = {}

    def in_flight(self, registers: tuple[Array, ...], d_type: str) -> Accumulator | None:
        for found in self.accumulators:
            if found.d_type == d_type and are_same(found.registers, registers):
                return found
        return None

    def may_continue(self, count: int, d_type: str) -> bool:
        """Products of one shape take their turns at an accumulator, however its registers have been moved about."""
        return any((found.d_type, len(found.registers)) == (d_type, count) for found in self.accumulators)

    def start(self, registers: tuple[Array, ...], d_type: str, site: Site) -> Accumulator:
        self.accumulators.append(Accumulator(registers, d_type, site, self._finished))
        return self.accumulators[-1]

    def lend(self, slots: Sequence[int], site: Site) -> None:
        self._operands.update(dict.fromkeys(slots, (self.issued, site)))

    def finish(self, count: int) -> None:
        """The warp has waited for its first `count` products."""
        self.waited = count
        finished = [accumulator for accumulator in self.accumulators if accumulator.until <= count]
        if not finished:
            return
        self._finished = finished[-1]
        self.accumulators = [accumulator for accumulator in self.accumulators if accumulator.until > count]
        copies, self._copies = self._copies, {}
        for result, rearrange, inputs, _ in copies.values():
            self._remember(result, rearrange, inputs)

    def refresh_copies(self) -> None:
        for result, rearrange, inputs, _ in self._copies.values():
            result[...] = rearrange(*inputs)

    def rename(self, rearrange: Callable[..., Array], *inputs: Array) -> Array:
        """`rearrange(*inputs)` for a `mov` that has to copy: one that packs, unpacks or runs in only some lanes.

        If an input is in flight, the copy is made again when it has arrived.
        """
        result = rearrange(*inputs)
        if self.accumulators:
            self._remember(result, rearrange, inputs)
        return result

    def product_into(self, value: Array) -> Site | None:
        """A product in flight on which a register's value depends."""
        for found in self.accumulators:
            if value.base is found.storage:
                return found.site
        return self._copies[id(value)][3] if id(value) in self._copies else None

    def product_from(self, slot: int) -> Site | None:
        """A product in flight that takes A from a register."""
        count, site = self._operands.get(slot, (0, None))
        return site if count > self.waited else None

    def copied(self, value: Array) -> bool:
        return any(value is item for _, _, inputs, _ in self._copies.values() for item in inputs)

    def _remember(self, result: Array, rearrange: Callable[..., Array], inputs: Sequence[Array]) -> None:
        if site := next(filter(None, map(self.product_into, inputs)), None):
            self._copies[id(result)] = (result, rearrange, inputs, site)
