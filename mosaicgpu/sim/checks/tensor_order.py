"""When one access to tensor memory is in order after another.

Tensor memory has no caches, so the order of execution is enough, and relaxed operations pass it on.
"""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from mosaicgpu.sim.checks.accesses import Access, Actor, Site
from mosaicgpu.sim.checks.clocks import EXECUTED, NEVER, PLACE, Clock, Timeline
from mosaicgpu.sim.lanes import ALL_LANES


class Gap(Enum):
    """What two accesses need between them."""

    ORDER = auto()
    FENCE_BEFORE = auto()
    FENCE_AFTER = auto()


class Stream:
    """One thread's products and copies. Only a commit tells of its column: that all issued by some time are over."""

    def __init__(self, timeline: Timeline) -> None:
        self.column = timeline.add_barrier()
        self.latest: Use | None = None
        self.follows: dict[int, int] = {}  # The times, in other threads' columns, of work that its own comes after.

    def completion(self, clock: Clock, now: int) -> Clock:
        """The clock, also knowing that all the work and commits so far are over."""
        for column, time in self.follows.items():
            clock = clock.with_column(column, time)
        return clock.with_column(self.column, now)


class Use(Access):
    """An access to tensor memory. One with no `stream` is the whole warp's, and is over when that has waited for it."""

    __slots__ = ("accumulator", "has_run", "readers", "released", "stream")

    def __init__(
        self, site: Site, actor: Actor, lanes: int, stream: Stream | None = None, accumulator: Hashable = None
    ) -> None:
        super().__init__(site, actor, lanes)
        self.column = actor.column + PLACE if stream is None else stream.column
        if stream is not None:
            self.done = actor.timeline.tick()
        self.stream = stream
        self.accumulator = accumulator  # For a product's write: its address, shape and kind.
        self.has_run = site.wait is None
        self.released = self.done if self.has_run else NEVER  # When a fence let other threads come after it.
        self.readers: tuple[Stream, ...] = ()  # For a copy, the threads whose products have come after it.

    @property
    def is_copy(self) -> bool:
        return self.stream is not None and self.site.writes and self.accumulator is None


class Knowledge(NamedTuple):
    """What some lanes know, and if fences are checked, what each knew at its last `fence::after_thread_sync`."""

    clock: Clock
    admitted: list[Clock] | None


class Fences:
    """The `tcgen05.fence` instructions of one warp."""

    def __init__(self, blank: Clock) -> None:
        self._admitted = [(ALL_LANES, blank)]
        self._unreleased: list[tuple[Use, int]] = []  # With the lanes that have yet to fence it.

    def admitted(self, lanes: int) -> list[Clock]:
        return [clock for members, clock in self._admitted if members & lanes]

    def await_release(self, use: Use, lanes: int) -> None:
        self._unreleased.append((use, lanes))

    def before_sync(self, lanes: int) -> None:
        for use, missing in self._unreleased:
            if not missing & ~lanes:
                use.released = use.actor.timeline.now
        self._unreleased = [(use, missing & ~lanes) for use, missing in self._unreleased if missing & ~lanes]

    def after_sync(self, lanes: int, clock: Clock) -> None:
        others = [(members & ~lanes, old) for members, old in self._admitted if members & ~lanes]
        self._admitted = [(lanes, clock), *others]


def gap_between(earlier: Use, later: Use, knowledge: Knowledge) -> Gap | None:
    """For two accesses to the same cells, one of which writes."""
    if earlier.stream is None:
        if earlier.actor is later.actor:
            return None if earlier.has_run else Gap.ORDER
        return _handover_gap(earlier, later, knowledge)
    gap = Gap.ORDER
    if later.stream is not None and _are_pipelined(earlier, later):
        if earlier.actor is later.actor or not (found := _handover_gap(earlier, later, knowledge)):
            _join_pipeline(earlier, later.stream)
            return None
        gap = found
    if not knowledge.clock.knows(EXECUTED, earlier.column, earlier.done):
        return gap
    return _admission_gap(
        later, knowledge, earlier.column, earlier.done
    )  # Its commit has stood in for the first fence.


def _are_pipelined(earlier: Use, later: Use) -> bool:
    """Whether the tensor cores keep the order in which the two are issued."""
    if earlier.is_copy:
        return not later.is_copy or later.stream in earlier.readers
    if not earlier.site.writes:
        return earlier.stream is later.stream
    return earlier.accumulator == later.accumulator


def _join_pipeline(earlier: Use, stream: Stream) -> None:
    assert earlier.stream is not None
    if earlier.is_copy and stream not in earlier.readers:
        earlier.readers += (stream,)
    if earlier.stream is not stream:
        stream.follows[earlier.column] = max(earlier.done, stream.follows.get(earlier.column, 0))


def _handover_gap(earlier: Use, later: Use, knowledge: Knowledge) -> Gap | None:
    """From one warp to another: of a load or store that is over, or of a product or copy that has been issued."""
    place = earlier.actor.column + PLACE
    if not knowledge.clock.knows(EXECUTED, place, earlier.done):
        return Gap.ORDER
    if knowledge.admitted is not None and not knowledge.clock.knows(EXECUTED, place, earlier.released):
        return Gap.FENCE_BEFORE
    return _admission_gap(later, knowledge, place, earlier.released)


def _admission_gap(later: Use, knowledge: Knowledge, column: int, time: int) -> Gap | None:
    """Only an asynchronous instruction can start ahead of the synchronisation that precedes it."""
    if knowledge.admitted is None or later.site.wait is None:
        return None
    return None if all(clock.knows(EXECUTED, column, time) for clock in knowledge.admitted) else Gap.FENCE_AFTER
