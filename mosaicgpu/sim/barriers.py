"""The state of mbarriers, of a block's numbered barriers, and of the cluster barrier."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import WARP_SIZE

if TYPE_CHECKING:
    from mosaicgpu.sim.asynchronous import BulkLoad
    from mosaicgpu.sim.machine import Block, Warp

_MAX_COUNT = (1 << 20) - 1


class MBarrier:
    """A phase completes when no arrivals are pending and the bytes expected equal the bytes delivered."""

    def __init__(self, block: Block, offset: int, count: int) -> None:
        self.block = block
        self.offset = offset
        self.expected = self.pending = count
        self.transaction_bytes = 0
        self.phase = 0
        self.loads: deque[BulkLoad] = deque()
        self._late_arrivals: deque[tuple[Callable[[], None], int]] = deque()  # What each count of them waits for.
        if not 1 <= count <= _MAX_COUNT:
            raise Fault(f"{self} is given an arrival count of {count}, outside 1 to {_MAX_COUNT}")

    def __str__(self) -> str:
        return self.block.shared.describe_barrier(self.offset)

    def expect(self, size: int) -> None:
        self.transaction_bytes += size
        if abs(self.transaction_bytes) > _MAX_COUNT:
            raise Fault(f"{self} is left counting {self.transaction_bytes} bytes; it holds at most {_MAX_COUNT}")
        self._complete_phase_if_due()

    def arrive(self, count: int, expected_bytes: int = 0) -> int:
        """Returns the phase that the arrival belongs to."""
        self.land_needed_loads()
        phase = self.phase
        if not 1 <= count <= self.pending:
            raise Fault(f"{count} arrival(s) on {self}, which has {self.describe_state()}")
        self.expect(expected_bytes)
        self.pending -= count
        self._complete_phase_if_due()
        return phase

    def arrive_after(self, work: Callable[[], None], count: int, *, increments: bool) -> None:
        """Queues arrivals that follow some asynchronous work. If it `increments`, they only hold the phase open."""
        self.land_needed_loads()
        self.pending += count if increments else 0
        if self.pending > _MAX_COUNT:
            raise Fault(f"{self} is left with {self.pending} arrivals pending; it holds at most {_MAX_COUNT}")
        self._late_arrivals.append((work, count))

    def has_completed(self, parity: int) -> bool:
        """Whether the latest phase of this parity is over. Asking is what makes loads land."""
        if self.phase & 1 == parity:
            self.land_needed_loads()
        return self.phase & 1 != parity

    @property
    def has_work_in_flight(self) -> bool:
        return bool(self.loads or (self._late_arrivals and self.pending))

    def land_needed_loads(self) -> None:
        """Lands loads for as long as nothing else holds the phase up."""
        while self.has_work_in_flight and self.pending <= sum(count for _, count in self._late_arrivals):
            self.land_oldest_load()

    def land_oldest_load(self) -> None:
        if self._late_arrivals and self.pending:
            work, count = self._late_arrivals.popleft()
            work()
            if count > self.pending:  # The rest belong to the next phase.
                self._late_arrivals.appendleft((work, count - self.pending))
            self.pending -= min(count, self.pending)
        else:
            self.transaction_bytes -= self.loads.popleft().land()
        self._complete_phase_if_due()

    def describe_state(self) -> str:
        state = f"{self.pending} of {self.expected} arrivals pending"
        if self.transaction_bytes > 0:
            state += f" and {self.transaction_bytes} tx bytes outstanding"
        elif self.transaction_bytes < 0:
            state += f" and {-self.transaction_bytes} tx bytes more than were expected"
        return f"{state} in phase {self.phase}"

    def _complete_phase_if_due(self) -> None:
        if not self.pending and not self.transaction_bytes:
            self.phase += 1
            self.pending = self.expected
            self.block.launch.milestones += 1


@dataclass
class Tally:
    """The predicates that threads have brought to one use of a barrier by `bar.red`."""

    ayes: int = 0
    votes: int = 0


class NumberedBarrier:
    """One of the 16 barriers of `bar.sync`. It counts whole warps, each once all its live lanes have come."""

    def __init__(self, block: Block, number: int) -> None:
        self.block = block
        self.number = number
        self.generation = 0
        self.arrived_threads = 0
        self.tally = Tally()
        self._threads: int | None = None
        self._gathering: dict[Warp, int] = {}

    @property
    def expected_threads(self) -> int:
        return self._threads or WARP_SIZE * self.block.running_warps

    def arrive(self, warp: Warp, threads: int | None, ayes: int | None) -> None:
        """`threads` is None when the barrier is for the whole block. `ayes` are the true lanes of a `bar.red`."""
        in_use = self.arrived_threads or self._gathering
        if in_use and bool(self.tally.votes) != (ayes is not None):
            raise Fault(f"barrier {self.number} is used with .red and without it at once")
        if in_use and (threads or WARP_SIZE * self.block.running_warps) != (expected := self.expected_threads):
            count = "the whole block" if threads is None else f"{threads} threads"
            raise Fault(f"barrier {self.number} is used for {count} while others use it for {expected} threads")
        if ayes is not None:
            self.tally.ayes += (ayes & warp.active).bit_count()
            self.tally.votes += warp.active.bit_count()
        self._threads = threads
        self._gathering[warp] = self._gathering.get(warp, 0) | warp.active
        self.update(warp)

    def update(self, warp: Warp) -> None:
        """Takes note that lanes of the warp have arrived or exited."""
        if warp in self._gathering and not warp.alive & ~self._gathering[warp]:
            del self._gathering[warp]
            self.arrived_threads += WARP_SIZE
        if self.arrived_threads and self.arrived_threads >= self.expected_threads:
            self.arrived_threads = 0
            self.generation += 1
            self.tally = Tally()


class LaneBarrier:
    """A barrier that counts single threads and excuses those that exit: the cluster's, and `bar.warp.sync`."""

    def __init__(self, members: Iterable[tuple[Warp, int]]) -> None:
        self._members = list(members)
        self.missing: dict[Warp, int] = {}
        self._reset()

    def arrive(self, warp: Warp, lanes: int) -> None:
        if remaining := self.missing.get(warp, 0) & ~lanes:
            self.missing[warp] = remaining
        elif self.missing.pop(warp, 0) and not self.missing:
            self._reset()

    def has_released(self, warp: Warp, lanes: int) -> bool:
        """For lanes that have arrived: they are missing again once the barrier has started over."""
        return not lanes & ~self.missing.get(warp, 0)

    def _reset(self) -> None:
        self.missing = {warp: lanes & warp.alive for warp, lanes in self._members if lanes & warp.alive}
