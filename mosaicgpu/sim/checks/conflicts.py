"""Whether an earlier access is in order before a later one, lane by lane."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from mosaicgpu.sim.checks.accesses import Access
from mosaicgpu.sim.checks.clocks import EXECUTED, FENCED_GLOBAL, FENCED_SHARED, VISIBLE, Clock
from mosaicgpu.sim.lanes import Array, first_lane, flags_of


class Lack(Enum):
    """What two accesses need between them."""

    ORDER = auto()
    SCOPE = auto()
    SHARED_FENCE = auto()
    GLOBAL_FENCE = auto()


class Clash(NamedTuple):
    """A byte that two accesses share with no order between them. A lane is None where the warp acts as one."""

    offset: int
    earlier_lane: int | None
    later_lane: int | None


def has_repeats(offsets: Array) -> bool:
    return len(set(offsets.tolist())) < offsets.size


def repeats(earlier: Access, later: Access) -> bool:
    """Whether the same lanes touch the same bytes again, in program order."""
    if earlier.actor is not later.actor or earlier.site.wait is not None or earlier.lanes != later.lanes:
        return False
    if earlier.offsets is None or later.offsets is None or (later.collides and not earlier.site.writes):
        return False
    if earlier.site.updates and not later.site.scope and has_repeats(earlier.offsets):
        return False  # Each lane at an address has written something of its own.
    return earlier.unit == later.unit and earlier.offsets.tobytes() == later.offsets.tobytes()


def are_plainly_fenced(writes: Sequence[Access], clock: Clock) -> bool:
    """A quick proof, which may fail, that the async proxy can read what these wrote to shared memory."""
    for write in writes:
        column, done = write.column, write.done
        if not clock.knows(VISIBLE, column, done):
            return False
        if not write.site.async_proxy and not clock.knows(FENCED_SHARED, column, done):
            return False
    return True


class Comparison:
    """An access of some cells at `offsets`, with what its lanes knew when they made it."""

    __slots__ = ("_cell_count", "_clock", "_fence", "_fences_reads", "_offsets", "later")

    def __init__(
        self, later: Access, offsets: Array, cell_count: int, clock: Clock, is_shared: bool, fences_reads: bool
    ) -> None:
        self.later = later
        self._offsets = offsets
        self._cell_count = cell_count
        self._clock = clock
        self._fences_reads = fences_reads
        self._fence = FENCED_SHARED if is_shared else FENCED_GLOBAL

    def against(self, earlier: Access, entry: object, entries: list[Any]) -> tuple[Clash, Lack] | None:
        """`entries` has an item for each cell, and `earlier` touched those where that is `entry`."""
        clock, site = self._clock_for(earlier), self.later.site
        # What carries a generic write into the async proxy is the fence, and a copy may overwrite what it cannot see.
        must_see = not site.async_proxy or (earlier.site.async_proxy and not site.writes)
        row = VISIBLE if earlier.site.writes and must_see else EXECUTED
        is_ordered = clock.knows(row, earlier.column, earlier.done) or repeats(earlier, self.later)
        if not is_ordered and (where := self._clash(earlier, clock, row, entry, entries)):
            is_over = row == VISIBLE and not self._clash(earlier, clock, EXECUTED, entry, entries)
            return where, Lack.SCOPE if is_over else Lack.ORDER
        needs_fence = self._fences_reads or (earlier.site.writes and not (earlier.site.is_read_back and site.writes))
        crosses = site.async_proxy and not earlier.site.async_proxy and needs_fence
        if crosses and (where := self._clash(earlier, clock, self._fence, entry, entries)):
            return where, Lack.SHARED_FENCE if self._fence == FENCED_SHARED else Lack.GLOBAL_FENCE
        return None

    def follows_at(self, other: Access, where: Clash) -> bool:
        """Whether the later lane of a clash is in order after some lane of `other` that touched the same byte."""
        crosses = self.later.site.async_proxy and not other.site.async_proxy
        unknown = other.unknown_lanes(self._clock_for(other), self._fence if crosses else VISIBLE)
        if other.actor is self.later.actor and not crosses:
            own = other.lanes if where.later_lane is None or other.site.collective else 1 << where.later_lane
            unknown &= ~(own & other.lanes_past_it())
        return bool(other.lanes_at(where.offset) & ~unknown)

    def _clock_for(self, earlier: Access) -> Clock:
        clock, timeline = self._clock, earlier.actor.timeline
        if timeline is self.later.actor.timeline:
            return clock
        return timeline.seen_through(clock.exports, clock.fenced_exports)

    def _clash(self, earlier: Access, clock: Clock, row: int, entry: object, entries: list[Any]) -> Clash | None:
        unknown, later = earlier.unknown_lanes(clock, row), self.later
        # Lanes that are in program order with their own part. That is no substitute for a proxy fence.
        own = earlier.lanes_past_it() if earlier.actor is later.actor and row <= EXECUTED else 0
        if earlier.site.collective or later.site.collective:
            unknown &= ~own
        if not unknown:
            return None
        offsets = self._offsets
        lanes = np.full(offsets.size, first_lane(later.lanes)) if later.lane_ids is None else later.lane_ids
        if earlier.offsets is not None and earlier.lane_ids is not None:
            found = _first_overlap(earlier, earlier.offsets, earlier.lane_ids, unknown, own, offsets, later, lanes)
        else:
            owner, per_piece = first_lane(unknown), self._cell_count // offsets.size
            under = np.array([item is entry for item in entries]) & ((lanes != owner) | (not own)).repeat(per_piece)
            piece, cell = divmod(int(under.argmax()), per_piece)
            start = int(offsets[piece]) + cell * (later.unit // per_piece)
            found = (start, owner, int(lanes[piece])) if under.any() else None
        if found is None:
            return None
        return Clash(
            found[0], None if earlier.site.collective else found[1], None if later.site.collective else found[2]
        )


def _first_overlap(
    earlier: Access, starts: Array, owners: Array, unknown: int, own: int, offsets: Array, later: Access, lanes: Array
) -> tuple[int, int, int] | None:
    """An offset and its two lanes, from a table of the earlier access's pieces against the later's."""
    column = starts[:, None]
    overlap = (column < offsets + later.unit) & (offsets < column + earlier.unit)
    racing = overlap & flags_of(unknown)[owners][:, None]
    if own:
        racing &= (owners[:, None] != lanes) | ~flags_of(own)[owners][:, None]
    if not racing.any():
        return None
    stores = earlier.site.writes and not earlier.site.updates
    if stores and not later.site.writes:  # Lanes that shared an address wrote the same, so one will do.
        racing &= ~((column == starts) @ (overlap & ~racing))
    elif stores and later.collides:  # A lane that takes part in this store overwrites its own.
        racing &= ~(overlap & ~racing).any(axis=1, keepdims=True)
    pairs = ((int(max(starts[i], offsets[j])), int(owners[i]), int(lanes[j])) for i, j in np.argwhere(racing))
    return next(pairs, None)
