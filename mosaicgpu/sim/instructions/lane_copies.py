"""`cp.async`, in which each lane copies a few bytes from global to shared memory, and the ways to wait for it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mosaicgpu.sim.addressing import check_loads, load, places, store
from mosaicgpu.sim.asynchronous import LaneCopy
from mosaicgpu.sim.checks.accesses import Access, Site, Step
from mosaicgpu.sim.checks.clocks import BLOCK
from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.instructions.hints import L2_PREFETCH_SIZES
from mosaicgpu.sim.instructions.mbarrier import own_mbarrier
from mosaicgpu.sim.lanes import WARP_SIZE, Array, lanes_of, numbers_of, poisoned_bytes
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.text.syntax import Operand
from mosaicgpu.sim.watching import watch

_WAIT = "wait for the copy (`mg.cp_async.wait`, cp.async.wait_group, or on its barrier)"


def _lengths(d: Decoder, limit: Operand, size: int) -> Callable[[Warp], Array]:
    """`limit` is the number of bytes to read, or a predicate that says to read none."""
    if isinstance(limit, str) and d.register_bits(limit.removeprefix("!")) == 1:
        ignores = d.source(limit, "pred")
        return lambda warp: np.where(warp.values(ignores), 0, size)
    slot = d.source(limit, "u32")
    return lambda warp: warp.values(slot)


@decodes("cp.async.ca", "cp.async.cg")
def _copy(d: Decoder) -> Run:
    d.choice("shared", "shared::cta")
    d.choice("global")
    d.option(*L2_PREFETCH_SIZES)
    hinted = d.flag("L2::cache_hint")
    destination, source, amount, *rest = d.operands(3 + hinted, 4 + hinted)
    size = d.immediate(amount, (16,) if d.name.endswith("cg") else (4, 8, 16))
    lengths = _lengths(d, amount if rest[-1] is None else rest[0], size)
    to, origin = d.address(destination, "shared"), d.address(source, "global")
    reading = Site("cp.async", d.statement.origin, reads=True, wait=_WAIT)
    writing = Site("cp.async", d.statement.origin, writes=True, wait=_WAIT)

    def run(warp: Warp) -> None:
        lanes, by_lane = warp.lanes, np.zeros((3, WARP_SIZE), np.int64)
        by_lane[:, lanes] = origin(warp), to(warp), lengths(warp)
        accesses: list[Access] = []
        copy = LaneCopy(by_lane[0], by_lane[1], by_lane[2], size, warp.active, writing, accesses)
        for length in set(copy.lengths.tolist()) - {0}:  # A lane that reads nothing may give any address.
            readers = np.flatnonzero(copy.lengths == length)
            if length > size:
                raise Fault(f"a cp.async of {size} bytes is told to read {length}", lane=int(readers[0]))
            check_loads(warp, "global", copy.sources[readers], length, size, readers)
            unit = math.gcd(length, size)
            pieces = (copy.sources[readers, None] + np.arange(0, length, unit)).ravel()
            owners = readers.repeat(length // unit)
            for region, offsets, who in places(warp, "global", pieces, unit, owners, writes=False):
                accesses += watch(warp, reading, region, offsets, unit, who)
        for region, offsets, who in places(warp, "shared", copy.destinations[lanes], size, lanes, writes=True):
            accesses += watch(warp, writing, region, offsets, size, who)
            region.write(offsets, size, poisoned_bytes(offsets.size * size))
        warp.lane_copies.add(copy, warp.active)

    return run


def _land(warp: Warp, copy: LaneCopy, mask: int, column: int | None = None) -> None:
    """For the lanes that wait for it themselves, or on behalf of the mbarrier that has that column."""
    for access in copy.accesses:
        access.end(mask, column)
    lanes = lanes_of(mask & copy.in_flight)
    copy.in_flight &= ~mask
    if not lanes.size:
        return
    data = np.zeros((WARP_SIZE, copy.size), np.uint8)
    lengths = copy.lengths[lanes]
    if (whole := lanes[lengths == copy.size]).size:
        data[whole] = load(warp, "global", copy.sources[whole], copy.size, whole).reshape(-1, copy.size)
    for lane in lanes[(lengths > 0) & (lengths < copy.size)]:
        steps = np.arange(copy.lengths[lane])
        data[lane, steps] = load(warp, "global", copy.sources[lane] + steps, 1, np.full_like(steps, lane))
    store(warp, "shared", copy.destinations[lanes], copy.size, lanes, data[lanes])


@decodes("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def _groups(d: Decoder) -> Run:
    commits, waits = not d.name.endswith("wait_group"), not d.name.endswith("commit_group")
    allowed = 0 if commits else d.immediate(d.operands(1)[0])

    def run(warp: Warp) -> None:
        if commits:
            warp.lane_copies.commit(warp.active)
        if waits:
            for copy, lanes in warp.lane_copies.retire(warp.active, allowed):
                _land(warp, copy, lanes)
            for column, time in warp.copies_on_barriers.items():
                warp.observer.learn(warp.active, column, time)

    return run


@decodes("cp.async.mbarrier.arrive")
def _arrive_after_copies(d: Decoder) -> Run:
    """Each lane arrives once all its copies so far have landed, whether or not it has committed them."""
    d.choice("b64")
    space, counted_at_init = d.space("shared"), d.flag("noinc")
    addresses = d.each_address(d.operands(1)[0], space)
    site = Site("arrival of a cp.async", d.statement.origin)

    def land(warp: Warp, copies: Sequence[LaneCopy], lanes: int, column: int) -> None:
        for copy in copies:
            _land(warp, copy, lanes, column)
        warp.copies_on_barriers[column] = warp.observer.actor.timeline.tick()
        warp.lane_copies.keep(lambda copy: copy.in_flight != 0)

    def run(warp: Warp) -> None:
        arrivals: dict[int, int] = defaultdict(int)
        for lane, where in zip(numbers_of(warp.active), addresses(warp), strict=True):
            arrivals[where] |= 1 << lane
        for where, lanes in arrivals.items():
            barrier, observer = own_mbarrier(warp, space, where), warp.observer
            work, step = (
                partial(land, warp, list(warp.lane_copies), lanes, barrier.order.column),
                Step(site, observer.actor),
            )
            # Copies that the lanes have waited for already are passed on as well.
            releases = observer.signal(lanes, BLOCK, releases=True) if counted_at_init else None
            barrier.arrive_after(work, lanes.bit_count(), step, observer.clocks(lanes), releases)

    return run
