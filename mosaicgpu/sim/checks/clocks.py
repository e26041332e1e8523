"""Vector clocks: how much of each thread's past, and of each unit's work, is ordered before some point of a run.

A clock has a column for each agent of one cluster. What it knows of other clusters is a set of their releases, so its
size does not grow with the grid.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache

import numpy as np

from mosaicgpu.sim.lanes import WARP_SIZE, Array

# A clock's rows. An access is EXECUTED once it is over, and a write is VISIBLE if each step since had a wide enough
# scope. It is FENCED once a proxy fence for its space has followed it.
VISIBLE, EXECUTED, FENCED_SHARED, FENCED_GLOBAL = range(4)
BASE_ROWS = slice(VISIBLE, EXECUTED + 1)

# A warp's columns: the time up to which all its lanes are known, and any of them; then how far it is known to have
# come, which relaxed operations pass on too; and in a warpgroup's first warp, the group's products. After those of all
# warps come one for each mbarrier and each thread that issues `tcgen05` work, and one for each lane of the warps whose
# lanes have had to be told apart.
EVERY_LANE, ANY_LANE, PLACE, PRODUCTS, WARP_COLUMNS = range(5)

WEAK, BLOCK, CLUSTER, GPU = range(4)
SCOPE_NAMED = {"cta": BLOCK, "cluster": CLUSTER, "gpu": GPU, "gl": GPU, "sys": GPU}

NEVER = 1 << 31  # The end of work that is still in flight.
_SPARE_COLUMNS = 32


class Clock:
    """Never changed once it is made, so that it can be shared. Bit i of `exports` is the launch's i-th wide release."""

    __slots__ = ("exports", "fenced_exports", "times")

    def __init__(self, times: Array, exports: int = 0, fenced_exports: int = 0) -> None:
        self.times = times
        self.exports = exports
        self.fenced_exports = fenced_exports

    def knows(self, row: int, column: int, time: int) -> bool:
        try:
            return bool(self.times.item(row, column) >= time)
        except IndexError:  # A column that is younger than the clock.
            return False

    def join(self, other: Clock) -> Clock:
        if other is self:
            return self
        try:
            times = np.maximum(self.times, other.times)
        except ValueError:
            width = max(self.times.shape[1], other.times.shape[1])
            times = np.maximum(self._widened(width), other._widened(width))
        return Clock(times, self.exports | other.exports, self.fenced_exports | other.fenced_exports)

    def with_times(self, rows: slice, columns: int | slice | Array, time: int, width: int = 0) -> Clock:
        """`time` is later than all that it replaces. Columns that may be younger than the clock need a `width`."""
        times = self._widened(width) if width else self.times.copy()
        times[rows, columns] = time
        return Clock(times, self.exports, self.fenced_exports)

    def with_column(self, column: int, time: int) -> Clock:
        if self.knows(VISIBLE, column, time):
            return self
        times = self._widened(column + 1)
        times[VISIBLE, column] = time
        times[EXECUTED, column] = max(time, times.item(EXECUTED, column))
        return Clock(times, self.exports, self.fenced_exports)

    def without_writes(self) -> Clock:
        times = self.times.copy()
        times[VISIBLE] = 0
        return Clock(times)

    def fenced(self, rows: slice) -> Clock:
        times = self.times.copy()
        np.maximum(times[rows], times[EXECUTED], out=times[rows])
        return Clock(times, self.exports, self.exports if rows.stop > FENCED_GLOBAL else self.fenced_exports)

    def _widened(self, width: int) -> Array:
        rows, columns = self.times.shape
        if width <= columns:
            return self.times.copy()
        times = np.zeros((rows, width + (columns - width) % _SPARE_COLUMNS), np.int32)
        times[:, :columns] = self.times
        return times


@lru_cache(maxsize=16)
def _blank(width: int) -> Clock:
    return Clock(np.zeros((FENCED_GLOBAL + 1, width), np.int32))


class _Series:
    """The exports of the same lanes, each of which covers those before it. Only the last keeps all that it covers,
    since a set for each would take memory in the square of their number."""

    members = covered = 0


class Timeline:
    """One cluster's time and columns. It outlives the cluster, to answer for the accesses that the cluster made."""

    def __init__(self, warps: int, export_numbers: Iterator[int]) -> None:
        self.now = 1
        self._width = warps * WARP_COLUMNS
        self._places = slice(PLACE, self._width, WARP_COLUMNS)
        self._barriers: list[int] = []
        self.blank = _blank(self._width + _SPARE_COLUMNS)
        self._export_numbers = export_numbers
        # Bits count from the cluster's first export.
        self._first_export = self._own_exports = 0
        self._exports: dict[int, tuple[Array, _Series]] = {}
        self._series = defaultdict[Hashable, _Series](_Series)

    def tick(self) -> int:
        """A time that is no earlier than any access so far, and earlier than all to come."""
        self.now += 1
        return self.now - 1

    def add_barrier(self) -> int:
        self._barriers.append(self._width)
        self._width += 1
        return self._width - 1

    def add_lanes(self) -> int:
        self._width += WARP_SIZE
        return self._width - WARP_SIZE

    def only_progress(self, clock: Clock) -> Clock:
        """What passes through a relaxed operation: how far warps and barriers have come, and none of their accesses."""
        times = np.zeros_like(clock.times)
        for columns in (self._places, self._barriers_in(clock)):
            times[EXECUTED, columns] = clock.times[EXECUTED, columns]
        return Clock(times)

    def only_barriers(self, clock: Clock) -> Clock:
        times, columns = np.zeros_like(clock.times), self._barriers_in(clock)
        times[:, columns] = clock.times[:, columns]
        return Clock(times)

    def _barriers_in(self, clock: Clock) -> Array:
        return np.array(self._barriers[: bisect_left(self._barriers, clock.times.shape[1])], np.intp)

    def export(self, clock: Clock, source: Hashable) -> Clock:
        """The same clock, in a form that other clusters can learn from."""
        number = next(self._export_numbers)
        if not self._exports:
            self._first_export = number
        exports, bit = clock.exports | 1 << number, number - self._first_export
        self._own_exports |= 1 << bit
        series = self._series[source]
        series.members |= 1 << bit
        series.covered = exports >> self._first_export & self._own_exports
        self._exports[bit] = clock.times, series
        return Clock(clock.times, exports, clock.fenced_exports)

    def seen_through(self, exports: int, fenced_exports: int) -> Clock:
        """What those sets of releases say about this cluster."""
        clock = self._joined(exports)
        if fenced_exports:
            clock = clock.join(self._joined(fenced_exports).fenced(slice(FENCED_GLOBAL, FENCED_GLOBAL + 1)))
        return Clock(clock.times, exports, fenced_exports)

    def _joined(self, exports: int) -> Clock:
        clock, wanted = self.blank, exports >> self._first_export & self._own_exports
        while wanted:
            times, series = self._exports[wanted.bit_length() - 1]
            covered = series.covered if wanted.bit_length() == series.members.bit_length() else series.members
            clock, wanted = clock.join(Clock(times)), wanted & ~covered
        return clock
