"""The accesses that each byte of a memory has seen, against which every new one is checked."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from mosaicgpu.sim.checks import explanations
from mosaicgpu.sim.checks.accesses import Access, Actor, Site
from mosaicgpu.sim.checks.cells import Cells, covering
from mosaicgpu.sim.checks.clocks import EXECUTED, GPU, VISIBLE, WEAK, Clock
from mosaicgpu.sim.checks.conflicts import Clash, Comparison, Lack, are_plainly_fenced, repeats
from mosaicgpu.sim.checks.findings import Findings
from mosaicgpu.sim.checks.flags import Flags
from mosaicgpu.sim.footprints import CHUNK, LINE, Footprint
from mosaicgpu.sim.lanes import Array

WIDEST_CELL = 16
_REWRITES = (True, WEAK)  # Where one line stored the same bytes from several threads, all but the first.
_SOMETHING = object()  # In place of a plain write, where only atomics have written.


class _Link:
    """A list of accesses, latest first. Cells with the same history share one."""

    __slots__ = ("access", "rest")

    def __init__(self, access: Access, rest: _Link | None) -> None:
        self.access = access
        self.rest = rest


def _walk(link: _Link | None) -> Iterator[Access]:
    while link is not None:
        yield link.access
        link = link.rest


class Shadow:
    """A cell holds its last plain write, and lists of the reads and atomics since. It is as wide as the narrowest
    access so far. Offsets are multiples of their unit, or of `cell_bytes` where arguments overlap.

    A line of shared memory that has only been touched whole keeps its history in its first cell alone."""

    def __init__(
        self,
        size: int,
        describe: Callable[[int], str],
        findings: Findings,
        *,
        owner: str | None = None,
        starts_unwritten: bool,
        cell_bytes: int = WIDEST_CELL,
    ) -> None:
        self.describe = describe
        self.findings = findings
        self.owner = owner  # The block, for shared memory.
        self.is_shared = owner is not None
        self.starts_unwritten = starts_unwritten
        self.flags = Flags()
        self._size = size + -size % LINE
        self._cell_bytes = cell_bytes
        self._written = Cells(self._size // cell_bytes)
        self._since: dict[tuple[bool, int], Cells] = {}  # By whether they write, and by scope.
        self._is_divided = np.zeros(self._size // LINE, np.bool_) if self.is_shared else None
        self._spared: Array | None = None  # Of each byte, the unwritten bits that swaps have only handed back.

    def touch(
        self, access: Access, offsets: Array, clock: Clock, unchanged: Callable[[], Array] | None = None
    ) -> Collection[Any]:
        """Checks an access, records it, and returns the last writers of its bytes.

        For a store, `unchanged()` tells which of its bytes were there already.
        """
        return self._touch(access, offsets, self._cells(offsets, access.unit), clock, unchanged)

    def touch_footprint(self, access: Access, footprint: Footprint, clock: Clock) -> Collection[Any]:
        assert self._is_divided is not None
        lines, site = footprint.lines, access.site
        if lines is not None and not site.scope and 1 not in self._is_divided.take(footprint.line_numbers).tobytes():
            access.unit = LINE
            return self._touch(access, lines, lines >> self._cell_bytes.bit_length() - 1, clock)
        access.unit = CHUNK
        writers = self.touch(access, footprint.offsets, clock)
        if lines is not None and site.writes and not site.scope:  # It has left all cells alike.
            self._is_divided[footprint.line_numbers] = False
        return writers

    def _touch(
        self, access: Access, offsets: Array, cells: Array, clock: Clock, unchanged: Callable[[], Array] | None = None
    ) -> Collection[Any]:
        site = access.site
        check = Comparison(access, offsets, cells.size, clock, self.is_shared, self.findings.fences_reads)
        writers = self._written.get(cells)
        distinct = dict.fromkeys(writers)
        if None in distinct and self.starts_unwritten:
            self._first_touch(access, offsets, cells, writers)
        if self._spared is not None and site.writes:
            self._spared[covering(offsets, access.unit, 1)] = 0
        for earlier in distinct:
            if earlier is None or earlier is _SOMETHING:
                continue
            found = check.against(earlier, earlier, writers)
            if unchanged is not None and (found or _REWRITES in self._since) and _is_twin(earlier, site):
                same = unchanged().reshape(cells.size, -1) & np.array([[_is_twin(w, site)] for w in writers])
                self._check_displaced(distinct, check)
                self._rewrite(access, offsets, clock, np.asarray(same.reshape(offsets.size, -1).all(axis=1)))
                return distinct
            if found and (site.writes or not self._follows_any([_REWRITES], check, found[0], lambda _: True)):
                self._report(earlier, access, *found)
        replaced = list(distinct)
        for (writes, scope), lists in self._since.items():
            if (site.writes or (writes and scope)) and not scope == site.scope == GPU:
                replaced += self._check_lists(lists, cells, check)
        if unchanged is not None and replaced != [None]:
            _keep_displaced(access, replaced, unchanged)
        if site.writes and not site.scope:
            self._written.fill(cells, access)
        else:
            self._append((site.writes, site.scope), access, cells, clock)
        return distinct

    def read_together(
        self, first: Access, clocks: Sequence[Clock], footprint: Footprint, actors: Sequence[Actor]
    ) -> list[Access]:
        """One read through the async proxy, which any of several warps may be the first to start.

        `first` is the first warp's. Returns the accesses that have been recorded.
        """
        writers = [w for w in self.touch_footprint(first, footprint, clocks[0]) if isinstance(w, Access)]
        has_updates, recorded = any(writes for writes, _ in self._since), [first]
        for actor, clock in zip(actors[1:], clocks[1:], strict=True):
            if has_updates or not are_plainly_fenced(writers, clock):
                recorded.append(copy.copy(first))
                recorded[-1].actor = actor
                self.touch_footprint(recorded[-1], footprint, clock)
        return recorded

    @contextlib.contextmanager
    def swapping(self, offsets: Array, changes: Array) -> Iterator[None]:
        """Around the checks of a compare-and-swap that means to change these bits of each word.

        The whole word may be read afterwards. But its other elements, of 4 bits or more, have not been given values.
        """
        size = changes.shape[1]
        if self.is_shared or not self.starts_unwritten:
            yield
            return self._mark_written(offsets, size)
        if self._spared is None:
            self._spared = np.zeros(self._size, np.uint8)
        places = covering(offsets, size, 1)
        is_fresh = [writer is None for writer in self._written.get(places // self._cell_bytes)]
        meant = np.where(changes & 0x0F, 0x0F, 0) | np.where(changes & 0xF0, 0xF0, 0)
        left = np.where(is_fresh, 0xFF, self._spared[places]) & ~meant.ravel()
        yield
        self._mark_written(offsets, size)
        self._spared[places] = 0xFF
        np.bitwise_and.at(self._spared, places, left.astype(np.uint8))  # Lanes may share a word.

    def unwritten_bits(self, start: int, size: int) -> Array:
        """For each of these bytes of global memory, the bits that nothing has written."""
        bits = (self._written.vacant() * np.uint8(0xFF)).repeat(self._cell_bytes)
        return (bits if self._spared is None else bits | self._spared)[start : start + size]

    def _mark_written(self, offsets: Array, unit: int) -> None:
        cells = self._cells(offsets, unit)
        self._written.put(cells, [writer or _SOMETHING for writer in self._written.get(cells)])

    def _cells(self, offsets: Array, unit: int) -> Array:
        if unit < self._cell_bytes:
            for cells in (self._written, *self._since.values()):
                cells.split(self._cell_bytes // unit)
            self._cell_bytes = unit
        if self._is_divided is not None:
            lines = offsets // LINE
            if 0 in (divided := self._is_divided.take(lines)).tobytes():
                self._divide(lines[~divided])
        return covering(offsets, unit, self._cell_bytes)

    def _divide(self, lines: Array) -> None:
        assert self._is_divided is not None
        self._is_divided[lines] = True
        for cells in (self._written, *self._since.values()):
            cells.spread(lines, LINE // self._cell_bytes)

    def _first_touch(self, access: Access, offsets: Array, cells: Array, writers: list[Any]) -> None:
        if access.site.reads and not self.findings.has_suspect:
            index = writers.index(None)
            lane = None if access.lane_ids is None else int(access.lane_ids[index * offsets.size // cells.size])
            error = explanations.unwritten(
                self.findings, self.describe(int(cells[index]) * self._cell_bytes), access, lane
            )
            self.findings.suspect(error, access.actor.timeline if self.is_shared else None)
        if access.site.writes and access.site.scope:
            self._mark_written(offsets, access.unit)

    def _check_lists(self, lists: Cells, cells: Array, check: Comparison) -> list[Access]:
        """Returns the accesses that it has found to be in order."""
        passed = []
        later, links = check.later, lists.get(cells)
        distinct = dict.fromkeys(links)
        for link in distinct:
            for earlier in _walk(link):
                scope = min(earlier.site.scope, later.site.scope)
                if scope and earlier.actor.shares_scope(later.actor, scope):
                    if earlier.site.scope == later.site.scope and earlier.site.writes == later.site.writes:
                        break  # It has been checked against the rest in just this way.
                elif found := check.against(earlier, link, links):
                    if self._was_observed(earlier, check, found[0]):
                        break
                    self._report(earlier, later, *found)
                else:
                    passed.append(earlier)
        if later.site.writes and not later.site.scope and list(distinct) != [None]:
            lists.fill(cells, None)
        return passed

    def _check_displaced(self, writers: Collection[Any], check: Comparison) -> None:
        """A store that repeats its twin's might have come first, so it must follow all that the twin replaced."""
        for twin in writers:
            for earlier in twin.displaced if _is_twin(twin, check.later.site) else ():
                if found := check.against(earlier, None, []):
                    self._report(earlier, check.later, *found)

    def _was_observed(self, earlier: Access, check: Comparison, where: Clash) -> bool:
        """Whatever follows a strong read also follows the atomics whose effect that read saw."""
        strong = [kind for kind in self._since if kind[1]] if earlier.site.scope and earlier.site.writes else []
        return self._follows_any(strong, check, where, lambda a: a.site.observes and a.serial >= earlier.serial)

    def _follows_any(
        self, kinds: list[tuple[bool, int]], check: Comparison, where: Clash, counts: Callable[[Access], bool]
    ) -> bool:
        cell = np.array([where.offset // self._cell_bytes])
        others = (a for kind in kinds if kind in self._since for a in _walk(self._since[kind].get(cell)[0]))
        return any(counts(other) and check.follows_at(other, where) for other in others)

    def _rewrite(self, access: Access, offsets: Array, clock: Clock, same: Array) -> None:
        """Compilers let all the threads that hold a value store it. The outcome is the same in any order."""
        if same.any():
            self._append(_REWRITES, access, self._cells(offsets[same], access.unit), clock)
        if not same.all():
            self.touch(access.of_pieces(~same), offsets[~same], clock)

    def _append(self, kind: tuple[bool, int], access: Access, cells: Array, clock: Clock) -> None:
        if kind not in self._since:
            self._since[kind] = Cells(self._size // self._cell_bytes)
        lists = self._since[kind]
        links = lists.get(cells)
        longer = dict.fromkeys(links)
        for link in longer:
            rest = link
            while rest is not None and _stands_for(access, rest.access, clock):
                rest = rest.rest
            longer[link] = _Link(access, rest)
        if len(longer) == 1:
            lists.fill(cells, longer[links[0]])
        else:
            lists.put(cells, list(map(longer.__getitem__, links)))

    def _report(self, earlier: Access, later: Access, where: Clash, lack: Lack) -> None:
        place = self.describe(where.offset)
        self.findings.report(explanations.race(self.findings, place, self.owner, earlier, later, where, lack))


def _stands_for(later: Access, earlier: Access, clock: Clock) -> bool:
    """Whether all that is in order after the later access is so after the earlier one, which can then be forgotten."""
    a, b, timeline = earlier.site, later.site, earlier.actor.timeline
    if a.async_proxy != b.async_proxy or a.observes != b.observes:
        return False
    if timeline is not later.actor.timeline:
        if not clock.exports:
            return False
        clock = timeline.seen_through(clock.exports, clock.fenced_exports)
    elif (earlier.column == later.column and a.collective and b.collective) or repeats(earlier, later):
        return True
    if not a.scope:
        return not a.writes and not earlier.unknown_lanes(clock, EXECUTED)
    is_alike = a.writes and earlier.actor.shares_scope(later.actor, a.scope)  # So it has the same rivals.
    return is_alike and not earlier.unknown_lanes(clock, VISIBLE)


def _keep_displaced(store: Access, replaced: Sequence[Any], unchanged: Callable[[], Array]) -> None:
    """Only one generation is kept, and only accesses that say which bytes they touched."""
    kept = [access for access in replaced if isinstance(access, Access) and access.offsets is not None]
    others = [access for access in kept if not (access.site.writes and _is_twin(access, store.site))]
    store.displaced = others if len(others) == len(kept) or unchanged().all() else kept
    for access in kept:
        access.displaced = ()


def _is_twin(writer: object, site: Site) -> bool:
    """Whether it is a plain store of the same source line."""
    if not isinstance(writer, Access) or writer.site.wait is not None:
        return False
    return writer.site.origin.location == site.origin.location
