"""The state of an mbarrier, and of the asynchronous work that reports to it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mosaicgpu.sim.asynchronous import BulkLoad
from mosaicgpu.sim.checks.accesses import Site, Step
from mosaicgpu.sim.checks.clocks import Clock
from mosaicgpu.sim.checks.findings import party
from mosaicgpu.sim.checks.phases import PhaseOrder
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.memory import SharedMemory
from mosaicgpu.sim.waits import Explanation

if TYPE_CHECKING:
    from mosaicgpu.sim.machine import Warp

_MAX_COUNT = (1 << 20) - 1

Clocks = Sequence[Clock]  # What the lanes that make a step know.
Releases = Sequence[tuple[int, Clock]]  # What they pass on, by scope.


_MAX_LINES_SHOWN = 3


class _Entry(NamedTuple):
    """The bytes that a step tells a phase to expect, and those that it sends."""

    step: Step
    announced: int
    sent: int


class MBarrier:
    """A phase completes when no arrivals are pending and the bytes expected equal the bytes delivered."""

    def __init__(self, warp: Warp, offset: int, count: int, site: Site) -> None:
        self.block = block = warp.block
        self.offset = offset
        self.expected = self.pending = count
        self.transaction_bytes = 0
        self.phase = 0
        self.loads: deque[BulkLoad] = deque()
        self._ledger: list[_Entry] = []  # Of the current phase.
        # What each count of them waits for, and the instruction that queued them if that is a copy.
        self._late_arrivals: deque[tuple[Callable[[], None], int, Step | None]] = deque()
        if not 1 <= count <= _MAX_COUNT:
            raise Fault(f"{self} is given an arrival count of {count}, outside 1 to {_MAX_COUNT}")
        if offset not in block.barrier_columns:
            block.barrier_columns[offset] = block.cluster.timeline.add_barrier()
        name = str(self) if block.cluster.size == 1 else f"{self} of {block}"
        column = block.barrier_columns[offset]
        self.order = PhaseOrder(name, column, warp.observer, warp.active, site, block.launch.findings)

    def __str__(self) -> str:
        return self.block.shared.describe_barrier(self.offset)

    def expect(self, size: int, step: Step, clocks: Clocks) -> None:
        self._signal(step, clocks)
        self.order.expect(step)
        self._count_bytes(step, size)

    def complete(self, size: int, step: Step, clocks: Clocks, releases: Releases) -> None:
        self._signal(step, clocks)
        self.order.arrive(step, releases)
        self._count_bytes(step, -size)

    def arrive(self, count: int, expected_bytes: int, step: Step, clocks: Clocks, releases: Releases) -> int:
        """Returns the phase that the arrival belongs to."""
        if self.loads or self._late_arrivals:
            self.land_needed_loads()
        phase = self.phase
        if not 1 <= count <= self.pending:
            raise Fault(
                f"over-arrival: {count} arrival(s) on {self}, which has {self.describe_state()}",
                hint="make the barrier's count the sum of all the arrivals of a phase.",
            )
        if self.order.current.arrivals.get(step.actor) is not step:
            self._signal(step, clocks)
            self.order.arrive(step, releases)
        self.pending -= count
        if expected_bytes:
            self.order.current.is_held = True
            self._count_bytes(step, expected_bytes)
        elif not self.pending:
            self._complete_phase_if_due()
        elif self._late_arrivals:
            self._foresee_end()
        return phase

    def arrive_after(
        self,
        work: Callable[[], None],
        count: int,
        step: Step,
        clocks: Clocks,
        releases: Releases | None,
        *,
        is_copy: bool = True,
    ) -> None:
        """Queues arrivals that follow some asynchronous work. With no `releases`, they only hold the phase open."""
        self.land_needed_loads()
        self._signal(step, clocks)
        if releases is None:
            self.order.expect(step)
            self.pending += count
        else:
            self.order.arrive(step, releases)
        if self.pending > _MAX_COUNT:
            raise Fault(f"{self} is left with {self.pending} arrivals pending; it holds at most {_MAX_COUNT}")
        self._late_arrivals.append((work, count, step if is_copy else None))
        if releases is not None:
            self._foresee_end()

    def _foresee_end(self) -> None:
        if not self.loads and not self.transaction_bytes and 0 < self.pending <= self._late_count:
            self.order.foresee_end()

    @property
    def _late_count(self) -> int:
        return sum(count for _, count, _ in self._late_arrivals)

    def track(self, load: BulkLoad, step: Step, clocks: Clocks) -> None:
        self.order.signal(step, clocks)
        self.loads.append(load)
        self._ledger.append(_Entry(step, 0, load.destination.size))

    def has_completed(self, parity: int) -> bool:
        """Whether the latest phase of this parity is over. Asking is what makes loads land."""
        if self.phase & 1 == parity and (self._late_arrivals or not self.pending):
            self.land_needed_loads()
        return self.phase & 1 != parity

    @property
    def has_work_in_flight(self) -> bool:
        return bool(self.loads or (self._late_arrivals and self.pending))

    def land_needed_loads(self) -> None:
        """Lands loads for as long as nothing else holds the phase up."""
        late = self._late_arrivals
        while self.has_work_in_flight and self.pending <= (self._late_count if late else 0):
            self.land_oldest_load()

    def land_oldest_load(self) -> None:
        if self._late_arrivals and self.pending:
            work, count, copy = self._late_arrivals.popleft()
            self.order.current.copy = copy or self.order.current.copy
            work()
            if count > self.pending:  # The rest belong to the next phase.
                self._late_arrivals.appendleft((work, count - self.pending, copy))
            self.pending -= min(count, self.pending)
        else:
            load = self.loads.popleft()
            self.transaction_bytes -= load.land(self.order.column)
            self.order.deliver(load.writes[0], load.issuer)
            self.block.visitors.note(load.writes[0])
            for access, region in ((load.read, load.source.region), (load.writes[0], load.destination.region)):
                if access is not None and isinstance(region, SharedMemory) and region is not self.block.shared:
                    self.block.cluster.blocks[region.rank].visitors.note(access)
        self._complete_phase_if_due()

    def describe_state(self) -> str:
        state = f"{self.pending} of {self.expected} arrivals pending"
        if self.transaction_bytes > 0:
            state += f" and {self.transaction_bytes} tx bytes outstanding"
        elif self.transaction_bytes < 0:
            state += f" and {-self.transaction_bytes} tx bytes more than were expected"
        return f"{state} in phase {self.phase}"

    def explain_stall(self) -> Explanation:
        phase = self.order.current
        if not self.pending:
            announced, sent = self._totals()
            hint = f"the phase expects {announced} bytes and its copies bring {sent}; make them equal."
            return Explanation(hint, self._accounts(), is_cause=True)
        if self.phase > 1 and not phase.arrivals and not self.order.last.waits:
            return Explanation("a phase has ended with no wait; wait for every phase in turn.", is_cause=True)
        hint = "make the barrier's count equal the arrivals of each phase, on every path, and check the parity."
        if not phase.arrivals:
            hint = "arrive once for each wait, on every path, and check the parity."
        last = [party(step, remark=", was the last") for step in list(phase.arrivals.values())[-1:]]
        return Explanation(hint, last, is_cause=bool(last))

    def _totals(self) -> tuple[int, int]:
        return sum(entry.announced for entry in self._ledger), sum(entry.sent for entry in self._ledger)

    def _accounts(self) -> list[tuple[str, Step]]:
        """The lines that announce or send bytes in this phase, those whose two figures differ first."""
        by_line: dict[Hashable, _Entry] = {}
        for step, announced, sent in self._ledger:
            line = step.site.origin.location or step.site.origin.line
            known = by_line.get(line, _Entry(step, 0, 0))
            by_line[line] = _Entry(step if sent else known.step, known.announced + announced, known.sent + sent)
        parties = []
        for step, announced, sent in sorted(by_line.values(), key=lambda entry: entry.announced == entry.sent):
            figures = [f"sends {sent} bytes"] * bool(sent) + [f"announces {announced} bytes"] * bool(announced)
            parties.append(party(step, remark=f", {' and '.join(figures)}"))
        if not self._totals()[0]:
            arrivals = list(self.order.current.arrivals.values())
            parties[1:1] = [party(step, remark=", announces none") for step in arrivals[-1:]]
        return parties[:_MAX_LINES_SHOWN]

    def _signal(self, step: Step, clocks: Clocks) -> None:
        self.order.signal(step, clocks)
        if step.actor.block != self.block.name:
            self.block.visitors.note(step)

    def _count_bytes(self, step: Step, size: int) -> None:
        if size:
            self._ledger.append(_Entry(step, max(size, 0), max(-size, 0)))
        self.transaction_bytes += size
        if abs(self.transaction_bytes) > _MAX_COUNT:
            raise Fault(f"{self} is left counting {self.transaction_bytes} bytes; it holds at most {_MAX_COUNT}")
        self._complete_phase_if_due()

    def _complete_phase_if_due(self) -> None:
        if self.pending or self.transaction_bytes > 0:
            return
        if self.loads or self.transaction_bytes:
            self._report_surplus()
        if not self.transaction_bytes:
            self.order.end_phase()
            self.phase += 1
            self.pending, self._ledger = self.expected, []
            self.block.launch.milestones += 1

    def _report_surplus(self) -> None:
        """The phase would end, or never end, with a copy under way."""
        findings, (announced, sent) = self.block.launch.findings, self._totals()
        if not findings.enabled:
            return
        error = findings.error(
            "wrong byte count",
            f"phase {self.phase} of {self.order.name} expects {announced} bytes, and is sent {sent}",
            *self._accounts(),
            hint="expect the bytes of all its copies, clipped and multicast ones too, before the last arrival.",
        )
        findings.report(error)
