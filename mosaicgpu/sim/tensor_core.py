"""wgmma in flight: a warpgroup's queue of products, and the accumulators that they will write.

Issuing a product gives its accumulator registers fresh arrays full of poison, which are filled in when it retires.
A `mov` shares such an array and so acts as a rename; any other use sees the poison.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mosaicgpu.sim.descriptors import SharedMatrix
from mosaicgpu.sim.dot_products import (
    ACCUMULATOR_DTYPES,
    FP8_TYPES,
    OPERAND_BITS,
    multiply_add,
    multiply_add_fp8,
    operand_values,
)
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import UNSIGNED, WARP_SIZE, Array, poisoned_bytes
from mosaicgpu.sim.memory import Region

WARPS_PER_GROUP = 4
ROWS_PER_WARP = 16


@dataclass(frozen=True)
class Form:
    """All that a wgmma's opcode and constants say."""

    n: int
    d_type: str
    a_type: str
    b_type: str
    negated: bool
    saturates: bool
    a_mn_major: bool
    b_mn_major: bool


class Accumulator:
    """One warp's 16 rows of D, from the first product issued into them until the last one retires."""

    def __init__(self, initial: Sequence[Array], d_type: str) -> None:
        self.d_type = d_type
        self.unretired = 0
        self.storage = poisoned_bytes(4 * WARP_SIZE * len(initial)).view(np.uint32).reshape(-1, WARP_SIZE).copy()
        self.registers = list(self.storage)
        self._initial = initial
        self._matrix: Array | None = None
        # A lane holds two adjacent columns in rows g and g + 8 of each block of 8 columns. With axes named (block,
        # half, g, lane % 4, column), a pair of f16 shares a register and wider types take one each.
        self._dtype = ACCUMULATOR_DTYPES[d_type]
        if d_type == "f16":
            self._register_shape, self._to_matrix = (-1, 2, 8, 4, 2), (1, 2, 0, 3, 4)
        else:
            self._register_shape, self._to_matrix = (-1, 2, 2, 8, 4), (1, 3, 0, 4, 2)

    def add(self, form: Form, a: Array, b: Array, *, keeps: bool) -> None:
        if not keeps:
            self._matrix = np.zeros((ROWS_PER_WARP, form.n), self._dtype)
        elif self._matrix is None:
            self._matrix = self._as_matrix(np.concatenate(self._initial)).reshape(ROWS_PER_WARP, -1)
        if form.a_type in FP8_TYPES:
            self._matrix = multiply_add_fp8(a, form.a_type, b, form.b_type, self._matrix)
        else:
            self._matrix = multiply_add(a, b, self._matrix, saturates=form.saturates)
        self.unretired -= 1
        if not self.unretired:
            self._as_matrix(self.storage)[...] = self._matrix.reshape(2, 8, -1, 4, 2)

    def _as_matrix(self, registers: Array) -> Array:
        return registers.view(self._dtype).reshape(self._register_shape).transpose(self._to_matrix)


class WarpQueue:
    """One warp's view of its warpgroup's products."""

    def __init__(self) -> None:
        self.issued = 0
        self.commits: deque[int] = deque()  # The value of `issued` at each commit that has not been waited for.
        self._accumulators: list[Accumulator] = []
        self._copies: dict[int, tuple[Array, Callable[..., Array], Sequence[Array]]] = {}  # By the id of the first.

    def accumulator(self, registers: Sequence[Array], d_type: str) -> Accumulator:
        """The accumulator in flight that these registers hold, or else a new one that starts from their values."""
        for found in self._accumulators:
            same_form = found.d_type == d_type and len(found.registers) == len(registers)
            if same_form and all(map(operator.is_, found.registers, registers)):
                break
        else:
            found = Accumulator(registers, d_type)
            self._accumulators.append(found)
        found.unretired += 1
        return found

    def rename(self, rearrange: Callable[..., Array], *inputs: Array) -> Array:
        """`rearrange(*inputs)` for a `mov` that has to copy: one that packs, unpacks or runs in only some lanes.

        If an input is in flight, the copy is made again when it has arrived.
        """
        result = rearrange(*inputs)
        self._remember(result, rearrange, inputs)
        return result

    def forget(self, accumulator: Accumulator) -> None:
        self._accumulators.remove(accumulator)
        copies, self._copies = self._copies, {}
        for result, rearrange, inputs in copies.values():
            result[...] = rearrange(*inputs)
            self._remember(result, rearrange, inputs)

    def _remember(self, result: Array, rearrange: Callable[..., Array], inputs: Sequence[Array]) -> None:
        if self._accumulators and any(map(self._is_in_flight, inputs)):
            self._copies[id(result)] = (result, rearrange, inputs)

    def _is_in_flight(self, value: Array) -> bool:
        return id(value) in self._copies or any(value.base is found.storage for found in self._accumulators)


@dataclass(frozen=True)
class Share:
    """What one warp brings to a product."""

    accumulator: Accumulator
    keeps_accumulator: bool
    a_registers: Sequence[Array]


@dataclass
class Product:
    """One wgmma of a whole warpgroup. `a` is None when A comes from registers."""

    form: Form
    descriptors: tuple[int, ...]
    a: SharedMatrix | None
    b: SharedMatrix
    shares: dict[int, Share] = field(default_factory=dict)  # By the warp's place in the group.

    def operands(self) -> tuple[Array, Array]:
        form = self.form
        raw = UNSIGNED[OPERAND_BITS[form.a_type]]
        a = operand_values(self._a_from_registers() if self.a is None else self.a.read(raw), form.a_type)
        return -a if form.negated else a, operand_values(self.b.read(raw), form.b_type)

    def _a_from_registers(self) -> Array:
        """A lane's four registers lie in rows g and g + 8, first in the lower half of K and then in the upper."""
        words = np.array([self.shares[place].a_registers for place in range(WARPS_PER_GROUP)])
        return words.reshape(WARPS_PER_GROUP, 2, 2, 8, 4).transpose(0, 2, 3, 1, 4).reshape(-1, 8)


class Warpgroup:
    """Four warps that issue the same products in the same order. The first to wait for one retires it for all."""

    def __init__(self) -> None:
        self.queues: list[WarpQueue] = []
        self._products: deque[Product] = deque()
        self._retired = 0

    def add_warp(self) -> WarpQueue:
        self.queues.append(WarpQueue())
        return self.queues[-1]

    def issue(self, place: int, form: Form, descriptors: tuple[int, ...], shared: Region, share: Share) -> None:
        if len(self.queues) != WARPS_PER_GROUP:
            raise Fault(f"wgmma needs a warpgroup of {WARPS_PER_GROUP} warps, and this one has {len(self.queues)}")
        position = self.queues[place].issued - self._retired
        if position == len(self._products):
            rows = WARPS_PER_GROUP * ROWS_PER_WARP
            a = None if share.a_registers else SharedMatrix.at(shared, descriptors[0], rows, form.a_mn_major)
            b = SharedMatrix.at(shared, descriptors[-1], form.n, form.b_mn_major)
            self._products.append(Product(form, descriptors, a, b))
        product = self._products[position]
        if product.descriptors != descriptors or product.form != form:
            raise Fault("the warps of a warpgroup disagree on the shape, types or descriptors of a wgmma")
        product.shares[place] = share
        self.queues[place].issued += 1

    def laggards(self, count: int) -> list[int]:
        """The places of the warps that have yet to issue the first `count` products."""
        return [place for place, queue in enumerate(self.queues) if queue.issued < count]

    def retire(self, count: int) -> None:
        while self._retired < count:
            product = self._products.popleft()
            a, b = product.operands()
            for place, rows in enumerate(a.reshape(WARPS_PER_GROUP, ROWS_PER_WARP, -1)):
                share = product.shares[place]
                share.accumulator.add(product.form, rows, b, keeps=share.keeps_accumulator)
                if not share.accumulator.unretired:
                    self.queues[place].forget(share.accumulator)
            self._retired += 1
