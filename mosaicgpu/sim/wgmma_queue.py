"""wgmma in flight: a warpgroup's queue of products, which read their operands only when a warp waits for them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mosaicgpu.sim.accumulators import ROWS_PER_WARP, WarpQueue
from mosaicgpu.sim.checks.accesses import Access, Actor, Site, serial_numbers
from mosaicgpu.sim.checks.clocks import BASE_ROWS, EXECUTED, PLACE, PRODUCTS, WARP_COLUMNS, Clock
from mosaicgpu.sim.descriptors import K_BYTES, Operand, footprint_of, stray_operand, uniform_descriptor
from mosaicgpu.sim.dot_products import FP8_TYPES, multiply_add, multiply_add_fp8, operand_values
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.footprints import CHUNK, Footprint
from mosaicgpu.sim.lanes import ALL_LANES, Array
from mosaicgpu.sim.memory import Region

WARPS_PER_GROUP = 4
ROWS = WARPS_PER_GROUP * ROWS_PER_WARP


class Form(NamedTuple):
    """All that a wgmma's opcode and constants say."""

    n: int
    d_type: str
    a_type: str
    b_type: str
    negated: bool
    saturates: bool
    operands: tuple[Operand, ...]  # Those in shared memory: B, after A unless that comes from registers.


class Product:
    """One wgmma of a whole warpgroup. Its lists go by a warp's place in the group."""

    __slots__ = ("a_registers", "descriptors", "ending", "form", "number", "serial", "shares", "site", "times")

    def __init__(self, number: int, form: Form, site: Site, descriptors: tuple[bytes, ...]) -> None:
        self.number = number  # From 1.
        self.form = form
        self.site = site
        self.descriptors = descriptors  # As their registers hold them.
        self.serial = next(serial_numbers)
        self.shares: list[Any] = [None] * WARPS_PER_GROUP  # An accumulator, whether it is kept, and a clock.
        self.times = [0] * WARPS_PER_GROUP  # Zero until the warp has issued it.
        self.a_registers: dict[int, Sequence[Array]] = {}
        self.ending: Clock | None = None  # What a wait for it acquires.


class Warpgroup:
    """Four warps that issue the same products in the same order. The first to wait for one retires it for all."""

    def __init__(self, shared: Region) -> None:
        self.queues: list[WarpQueue] = []
        self._shared = shared
        self._products: deque[Product] = deque()
        self._retired = 0

    def add_warp(self, actor: Actor) -> WarpQueue:
        self.queues.append(WarpQueue(actor))
        return self.queues[-1]

    def issue(self, queue: WarpQueue, form: Form, site: Site, descriptors: tuple[bytes, ...]) -> Product:
        """The warp's next product, to which it has yet to add its share."""
        position = queue.issued - self._retired
        queue.issued += 1
        if position == len(self._products):
            self._check(form, descriptors)
            self._products.append(Product(queue.issued, form, site, descriptors))
        queue.latest = product = self._products[position]
        if product.descriptors != descriptors or (product.form is not form and product.form != form):
            list(map(uniform_descriptor, descriptors))
            raise Fault("the warps of a warpgroup disagree on the shape, types or descriptors of a wgmma")
        return product

    def sites_in_flight(self) -> list[Site]:
        return [product.site for product in self._products]

    def retire(self, count: int) -> None:
        for run in self._runs(count):
            form, shares = run[0].form, run[0].shares
            footprint = footprint_of(form.operands, tuple([product.descriptors for product in run]))
            ending = self._check_reads(run[0], run[-1], footprint)
            a, b = self._operands(run, footprint)
            d = np.concatenate([accumulator.matrix(form.n, keeps=keeps) for accumulator, keeps, _ in shares])
            if form.a_type in FP8_TYPES:
                for left, right in zip(a, b, strict=True):
                    d = multiply_add_fp8(left, form.a_type, right, form.b_type, d)
            elif form.d_type == "f32":
                for step in a @ b.mT:
                    d += step
            else:
                for left, right in zip(a, b, strict=True):
                    d = multiply_add(left, right, d, saturates=form.saturates)
            self._retired = run[-1].number
            for product in run:
                product.ending = ending
            for place, (accumulator, _, _) in enumerate(shares):
                accumulator.update(d[place * ROWS_PER_WARP : (place + 1) * ROWS_PER_WARP], self._retired)
            for queue in self.queues:
                queue.refresh_copies()

    def _operands(self, run: Sequence[Product], footprint: Footprint) -> tuple[Array, Array]:
        """The values of A and B, indexed [step, row, k]."""
        form, steps = run[0].form, len(run)
        data, b_bytes = self._shared.read(footprint.offsets, CHUNK), steps * run[0].form.n * K_BYTES
        if len(form.operands) == 1:
            a = operand_values(_a_from_registers(run), form.a_type)
        else:
            a = form.operands[0].matrices(operand_values(data[:-b_bytes], form.a_type), steps)
        b = form.operands[-1].matrices(operand_values(data[-b_bytes:], form.b_type), steps)
        return -a if form.negated else a, b

    def _check(self, form: Form, descriptors: tuple[bytes, ...]) -> None:
        if len(self.queues) != WARPS_PER_GROUP:
            raise Fault(f"wgmma needs a warpgroup of {WARPS_PER_GROUP} warps, and this one has {len(self.queues)}")
        if stray := stray_operand(form.operands, descriptors, self._shared.size):
            self._shared.check("wgmma operand", *stray, CHUNK)

    def _runs(self, count: int) -> Iterator[list[Product]]:
        """Products that only add further steps of K to the first can be read and checked with it."""
        products = self._products
        while products and products[0].number <= count:
            run = [first := products.popleft()]
            line, going_on = first.site.origin.location, [(each, True, clock) for each, _, clock in first.shares]
            while line is not None and products and (product := products[0]).number <= count:
                if product.shares != going_on or product.form != first.form or product.site.origin.location != line:
                    break
                run.append(products.popleft())
            yield run

    def _check_reads(self, first: Product, last: Product, footprint: Footprint) -> Clock:
        """Each warp is held to what it knew when it issued, so a write made since then shows as a race too.

        Returns what one warp's wait proves: that the whole warpgroup's reads are over, and that all its warps issued.
        """
        actors = [queue.actor for queue in self.queues]
        start, timeline = actors[0].column, actors[0].timeline
        if self._shared.shadow is not None:
            access = Access(first.site, actors[0], ALL_LANES)
            access.serial, access.column = first.serial, start + PRODUCTS
            clocks = [clock for _, _, clock in first.shares]
            for reader in self._shared.shadow.read_together(access, clocks, footprint, actors):
                reader.end(ALL_LANES, start + PRODUCTS)
        ending = timeline.blank.with_times(BASE_ROWS, start + PRODUCTS, timeline.tick())
        ending.times[EXECUTED, start + PLACE : start + WARPS_PER_GROUP * WARP_COLUMNS : WARP_COLUMNS] = last.times
        return ending


def _a_from_registers(run: Sequence[Product]) -> Array:
    """A lane's four registers lie in rows g and g + 8, first in the lower half of K and then in the upper."""
    words = np.array([[product.a_registers[place] for place in range(WARPS_PER_GROUP)] for product in run])
    return words.reshape(-1, 2, 2, 8, 4).transpose(0, 2, 3, 1, 4).reshape(len(run), ROWS, 8)
