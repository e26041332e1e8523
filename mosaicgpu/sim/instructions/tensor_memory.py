"""`tcgen05` instructions of a whole warp: allocation, loads and stores, their waits, and the fences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mosaicgpu.sim.addressing import locate_shared, store
from mosaicgpu.sim.checks.accesses import Site
from mosaicgpu.sim.checks.tensor_order import Use
from mosaicgpu.sim.closures import Outcome, Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import ALL_LANES, WARP_SIZE
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.tcgen05.allocation import ALLOCATE, FREE, RELINQUISH, Request
from mosaicgpu.sim.tcgen05.areas import COLUMNS, QUARTERS, Area, lane_and_column, span
from mosaicgpu.sim.tcgen05.fragments import MAX_REGISTERS, REGISTERS_PER_REPEAT, SPLIT_SHAPE, Fragment, fragment_of
from mosaicgpu.sim.text.syntax import Operand
from mosaicgpu.sim.waits import Reason, Wait

_REPEATS = [f"x{1 << power}" for power in range(8)]


def _whole_warp(d: Decoder, run: Run) -> Run:
    d.choice("sync")
    d.choice("aligned")
    d.converge()
    message = f"{d.name} needs every lane of the warp, and some have exited"

    def run_whole(warp: Warp) -> Outcome:
        if warp.active != ALL_LANES:
            raise Fault(message)
        return run(warp)

    return run_whole


def _uniform_address(d: Decoder, operand: Operand, space: str) -> Callable[[Warp], int]:
    addresses, message = d.each_address(operand, space), f"the address of a {d.name} differs between the lanes"

    def read(warp: Warp) -> int:
        values = addresses(warp)
        if values.count(values[0]) != len(values):
            raise Fault(message)
        return values[0]

    return read


def _request(
    d: Decoder, count: Operand | None, base: Operand | None, granted: Callable[[Warp, int], None] | None = None
) -> Run:
    """A warp of a pair always waits for its partner, as the manual says that it may."""
    d.cta_group()
    site = Site(d.name, d.statement.origin, writes=True)
    slots = [(None if operand is None else d.source(operand, "b32")) for operand in (count, base)]

    def run(warp: Warp) -> Outcome:
        work, pipeline = warp.tensor_work, warp.block.pipeline
        if work.request is None:
            values = [0 if slot is None else warp.uniform(slot, f"an operand of {site.noun}") for slot in slots]
            use = Use(site, warp.observer.actor, ALL_LANES)
            work.request = Request(use, work.knowledge(ALL_LANES), values[0], values[1])
            pipeline.allocator.submit(warp.block.rank % len(pipeline.members), work.request)
        request = work.request
        if not request.is_granted:
            hint = "a warp of each block of a pair must run it, with no barrier that puts one after the other."
            if len(pipeline.members) == 1:
                hint = f"a block has {COLUMNS} columns; deallocate some first."
            describe = partial(pipeline.allocator.describe_wait, request)
            return Wait(Reason.TENSOR_MEMORY, lambda: request.is_granted, describe, hint=hint)
        work.request = None
        if granted is not None:
            granted(warp, request.base)
        return None

    return _whole_warp(d, run)


@decodes(ALLOCATE)
def _allocate(d: Decoder) -> Run:
    d.choice("b32")
    space, (place, count) = d.space("shared"), d.operands(2)
    address_of = _uniform_address(d, place, space)
    site = Site(ALLOCATE, d.statement.origin, writes=True, collective=True, is_read_back=True)

    def deliver(warp: Warp, base: int) -> None:
        address = address_of(warp)
        if locate_shared(warp, space, address)[0] is not warp.block:
            raise Fault(f"{ALLOCATE} must store its address in the block's own shared memory")
        store(warp, space, np.array([address]), 4, warp.lanes[:1], np.array([base], np.uint32), site)

    return _request(d, count, None, deliver)


@decodes(FREE)
def _free(d: Decoder) -> Run:
    d.choice("b32")
    base, count = d.operands(2)
    return _request(d, count, base)


@decodes(RELINQUISH)
def _relinquish(d: Decoder) -> Run:
    return _request(d, None, None)


def _fragment(d: Decoder, *, stores: bool) -> tuple[Fragment, Operand, Sequence[str]]:
    """With the address and the registers."""
    d.choice("b32")
    shape, packed = d.choice(*REGISTERS_PER_REPEAT), d.flag("unpack::16b" if stores else "pack::16b")
    count = REGISTERS_PER_REPEAT[shape] * int(d.choice(*_REPEATS)[1:])
    if count > MAX_REGISTERS:
        raise Fault(f"{d.statement.opcode} would move {count} registers, and at most {MAX_REGISTERS} can be")
    operands = [*d.operands(3 if shape == SPLIT_SHAPE else 2)]
    registers, (address, *split) = operands.pop(-1 if stores else 0), operands
    fragment = fragment_of(shape, count, d.immediate(split[0], range(COLUMNS)) if split else 0, packed=packed)
    return fragment, address, d.vector(registers, count)


def _begin(warp: Warp, site: Site, fragment: Fragment, address: int) -> tuple[Use, int, int]:
    """Checks a load or a store. Returns it with its first lane and column."""
    (lane, column), first = lane_and_column(address), warp.index % QUARTERS * WARP_SIZE
    if not first <= lane <= first + WARP_SIZE - fragment.lanes:
        raise Fault(
            f"a {site.noun} touches lanes {lane} to {lane + fragment.lanes - 1} of tensor memory, "
            f"and this warp can reach only lanes {first} to {first + WARP_SIZE - 1}",
            hint="warp w of a block has the 32 lanes from 32 * (w % 4); put that lane in the address's upper half.",
        )
    if lane % fragment.lanes:
        raise Fault(f"misaligned {site.noun} at lane {lane} of tensor memory: it needs a multiple of {fragment.lanes}")
    use, area = Use(site, warp.observer.actor, ALL_LANES), Area(span(lane, fragment.lanes), fragment.columns << column)
    warp.block.tensor.touch(use, area, warp.tensor_work.knowledge(ALL_LANES))
    warp.accesses += 1
    warp.block.launch.tally.count_tensor(site, 4 * fragment.cells.size)
    return use, lane, column


@decodes("tcgen05.ld")
def _load(d: Decoder) -> Run:
    """Its registers may be used at once, since the hardware tracks them. Only its cells need the wait."""
    fragment, place, names = _fragment(d, stores=False)
    address_of, slots = _uniform_address(d, place, "tensor"), [d.destination(name, "b32") for name in names]
    site = Site(d.name, d.statement.origin, reads=True, collective=True, wait="wait for the load (tcgen05.wait::ld)")

    def run(warp: Warp) -> None:
        use, lane, column = _begin(warp, site, fragment, address_of(warp))
        warp.tensor_work.loads.append(use)
        registers = warp.registers
        for slot, value in zip(slots, fragment.read(warp.block.tensor.cells, lane, column), strict=True):
            registers[slot] = value

    return _whole_warp(d, run)


@decodes("tcgen05.st")
def _store(d: Decoder) -> Run:
    fragment, place, names = _fragment(d, stores=True)
    address_of, slots = _uniform_address(d, place, "tensor"), [d.source(name, "b32") for name in names]
    site = Site(d.name, d.statement.origin, writes=True, collective=True, wait="wait for the store (tcgen05.wait::st)")

    def run(warp: Warp) -> None:
        use, lane, column = _begin(warp, site, fragment, address_of(warp))
        values = np.array([warp.registers[slot] for slot in slots])
        warp.tensor_work.stores.append((use, partial(fragment.write, warp.block.tensor.cells, lane, column, values)))

    return _whole_warp(d, run)


@decodes("tcgen05.wait::ld")
def _wait_for_loads(d: Decoder) -> Run:
    return _whole_warp(d, lambda warp: warp.tensor_work.finish_loads())


@decodes("tcgen05.wait::st")
def _wait_for_stores(d: Decoder) -> Run:
    return _whole_warp(d, lambda warp: warp.tensor_work.finish_stores())


def fence_before_sync(warp: Warp) -> None:
    warp.block.pipeline.open = None
    if (fences := warp.tensor_work.fences) is not None:
        fences.before_sync(warp.active | warp.observer.gone)


def _fence_after_sync(warp: Warp) -> None:
    if (fences := warp.tensor_work.fences) is not None:
        fences.after_sync(warp.active, warp.observer.clock(warp.active))


@decodes("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def _fence(d: Decoder) -> Run:
    return fence_before_sync if "before" in d.name else _fence_after_sync


@decodes("tcgen05.shift", "tcgen05.ld.red", "tcgen05.mma.sp", "tcgen05.mma.ws.sp")
def _unsupported(d: Decoder) -> Run:
    raise Fault(f"{d.name} is not supported by the simulator")
