"""Who touched memory or a barrier, where in the program, and when that was over."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from mosaicgpu.sim.checks.clocks import (
    ANY_LANE,
    BLOCK,
    CLUSTER,
    EVERY_LANE,
    NEVER,
    PLACE,
    PRODUCTS,
    VISIBLE,
    WEAK,
    Clock,
    Timeline,
)
from mosaicgpu.sim.lanes import ALL_LANES, WARP_SIZE, Array, lanes_of, mask_of, mask_of_lanes
from mosaicgpu.sim.text.syntax import Origin

serial_numbers = itertools.count()


@dataclass(eq=False, slots=True)
class Site:
    """One way in which an instruction touches memory or a barrier."""

    noun: str
    origin: Origin
    reads: bool = False  # Whether it needs something to have been written.
    writes: bool = False
    scope: int = WEAK
    observes: bool = False  # A strong access that hands what it found to its thread.
    acquires: bool = False
    releases: bool = False
    collective: bool = False  # The warp makes it as one.
    async_proxy: bool = False
    wait: str | None = None  # If it is asynchronous: how to wait for it.
    is_read_back: bool = False  # A write that is surely seen before its bytes are used again, so it counts as a read.

    @property
    def updates(self) -> bool:
        """Whether what it writes is bound up with what was there, as in an atomic."""
        return self.writes and (self.reads or self.observes)


@dataclass(eq=False, slots=True)
class Actor:
    """A warp, as much of it as its accesses need once it has gone."""

    timeline: Timeline
    column: int
    block: str
    role: str | None
    warp: int
    lane_column: int | None = None  # The first of its lanes' own, if they have any.
    latest: int = 0  # When the last access that counts lane by lane was over.

    def known_lanes(self, clock: Clock, row: int, time: int) -> int:
        if clock.knows(row, self.column + EVERY_LANE, time):
            return ALL_LANES
        if self.lane_column is None:
            return 0
        return mask_of(clock.times[row, self.lane_column : self.lane_column + WARP_SIZE] >= time)

    def add_own_past(self, clock: Clock, rows: slice, lanes: int) -> Clock:
        """The clock, also knowing all that these lanes have done by now."""
        column, now = self.column, self.timeline.tick()
        if lanes == ALL_LANES:
            return clock.with_times(rows, slice(column, column + PRODUCTS), now)
        if clock.times.item(VISIBLE, column + EVERY_LANE) >= self.latest:  # No lane has news of its own.
            return clock.with_times(rows, slice(column + ANY_LANE, column + PRODUCTS), now)
        if self.lane_column is None:
            self.lane_column = self.timeline.add_lanes()
        return clock.with_times(rows, _columns_of(column, self.lane_column, lanes), now, self.lane_column + WARP_SIZE)

    def shares_scope(self, other: Actor, scope: int) -> bool:
        if scope == CLUSTER:
            return self.timeline is other.timeline
        return self.block == other.block if scope == BLOCK else scope != WEAK


@lru_cache(maxsize=4096)
def _columns_of(warp_column: int, lane_column: int, lanes: int) -> Array:
    return np.array([warp_column + ANY_LANE, warp_column + PLACE, *(lane_column + lanes_of(lanes))])


class Ending(NamedTuple):
    """Some lanes' part of an access was over at a time: of a unit's column, or else of each lane's own."""

    lanes: int
    column: int | None
    time: int


class Step:
    """That a warp has come to an instruction. Whoever knows `column` up to the time `done` knows that."""

    __slots__ = ("actor", "column", "done", "site")
    lanes = ALL_LANES

    def __init__(self, site: Site, actor: Actor) -> None:
        self.site = site
        self.actor = actor
        self.column = actor.column + PLACE
        self.done = actor.timeline.now


class Access(Step):
    """A step that touches memory. To one who does not know it whole, its lanes count one by one."""

    __slots__ = ("_endings", "collides", "displaced", "lane_ids", "lanes", "offsets", "serial", "unit")

    def __init__(self, site: Site, actor: Actor, lanes: int) -> None:
        self.site = site
        self.actor = actor
        self.lanes = lanes
        self.serial = next(serial_numbers)
        self.column = actor.column + (ANY_LANE if site.collective else EVERY_LANE)
        self.done = actor.timeline.now if site.wait is None else NEVER
        if site.wait is None and not site.collective:
            actor.latest = self.done
        self._endings: tuple[Ending, ...] = ()
        # Where several lanes each touch a piece of their own: `unit` bytes at each offset, and the lane of each.
        self.offsets: Array | None = None
        self.lane_ids: Array | None = None
        self.unit = 0
        self.collides = False  # Whether lanes of a store share an address.
        self.displaced: Sequence[Access] = ()  # For a plain store, the history that it has replaced.

    def end(self, lanes: int, column: int | None = None) -> None:
        """Asynchronous work is over: for the lanes that waited for it, or for whoever learns of a unit's column."""
        now = self.actor.timeline.now
        if column is None:
            self.actor.latest = now
        self._endings += (Ending(lanes, column, now),)
        if self.done == NEVER and not self.lanes & ~lanes:
            self.column, self.done = self.column if column is None else column, now

    @property
    def endings(self) -> tuple[Ending, ...]:
        if self.site.wait is None:
            by_lane = self.column == self.actor.column + EVERY_LANE
            return (Ending(self.lanes, None if by_lane else self.column, self.done),)
        return self._endings

    def unknown_lanes(self, clock: Clock, row: int) -> int:
        if clock.knows(row, self.column, self.done):
            return 0
        unknown = self.lanes
        for lanes, column, time in self.endings:
            if column is None:
                unknown &= ~(lanes & self.actor.known_lanes(clock, row, time))
            elif clock.knows(row, column, time):
                unknown &= ~lanes
        return unknown

    def lanes_past_it(self) -> int:
        """Those whose own later instructions follow their part of it."""
        if self.site.wait is None:
            return self.lanes
        return reduce(operator.or_, (lanes for lanes, column, _ in self._endings if column is None), 0)

    def lanes_at(self, offset: int) -> int:
        if self.offsets is None or self.lane_ids is None:
            return self.lanes
        return mask_of_lanes(self.lane_ids[(self.offsets <= offset) & (offset < self.offsets + self.unit)])

    def of_pieces(self, chosen: Array) -> Access:
        assert self.offsets is not None and self.lane_ids is not None
        part = copy.copy(self)
        part.offsets, part.lane_ids = self.offsets[chosen], self.lane_ids[chosen]
        return part
