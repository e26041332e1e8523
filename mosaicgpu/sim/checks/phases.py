"""What an mbarrier passes from its arrivals to its waits, and whether each of them can only fall in its own phase."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mosaicgpu.sim.checks.accesses import Access, Actor, Site, Step
from mosaicgpu.sim.checks.clocks import BLOCK, CLUSTER, EXECUTED, NEVER, VISIBLE, Clock
from mosaicgpu.sim.checks.findings import Findings, party
from mosaicgpu.sim.checks.observers import Observer


def first_unknown(steps: Iterable[Step], clock: Clock, own: Actor | None = None) -> Step | None:
    time_of = clock.times.item
    for step in steps:
        if time_of(EXECUTED, step.column) < step.done and step.actor is not own:
            return step
    return None


class Phase:
    __slots__ = (
        *("arrivals", "commits", "copy", "ended_at", "expectations", "is_due", "is_held"),
        *("issuers", "near", "number", "remote", "waits", "wide"),
    )

    def __init__(self, number: int, near: Clock, wide: Clock | None) -> None:
        self.number = number
        self.near = near  # What any wait acquires.
        self.wide = wide  # The writes of other blocks, which only a wait at the cluster's scope acquires.
        # These join `near` at the end, without their writes.
        self.remote: Clock | None = None
        self.issuers: Clock | None = None
        self.is_held = False  # Whether an arrival has announced bytes, so that it surely waits for copies.
        self.is_due = False  # Whether it lacks only late arrivals, and so may end at any moment.
        self.ended_at = NEVER
        self.copy: Step | None = None  # The last copy that it has counted.
        # Each warp's latest.
        self.arrivals: dict[Actor, Step] = {}
        self.expectations: dict[Actor, Step] = {}
        self.waits: dict[Actor, Step] = {}
        self.commits: dict[int, Step] = {}  # Each thread's latest, by its column.

    def unknown_commit(self, clock: Clock) -> Step | None:
        """One that has been seen to arrive on any barrier has arrived on all, as have its thread's earlier ones."""
        return next((step for step in self.commits.values() if not clock.knows(EXECUTED, step.column, step.done)), None)


class PhaseOrder:
    """The barrier has a column of its own, whose times are those of its initialisation and of the ends of phases."""

    def __init__(self, name: str, column: int, observer: Observer, lanes: int, site: Site, findings: Findings) -> None:
        self.column = column
        self.name = name
        self._findings = findings
        self._home = observer.actor
        self._initialisation = Step(site, observer.actor)
        self._committed: dict[int, Access] = {}  # The work that each thread's latest commit tracks.
        blank = observer.actor.timeline.blank
        self._before_last = self.last = Phase(-1, blank, None)  # On a new barrier, a wait for parity 1 passes.
        self.current = Phase(0, blank, None)
        self.last.ended_at = self._initialised_at = observer.actor.timeline.tick()
        observer.learn(lanes, column, self._initialised_at)

    def signal(self, step: Step, clocks: Sequence[Clock]) -> None:
        """An arrival, a count of bytes, or a copy: one that came a little sooner would spoil the phase before."""
        if rival := self._may_be_open(self.last, step, clocks):
            number = self.last.number
            self._findings.report_race(
                "over-arrival",
                f"{self.name} may count this {step.site.noun} in phase {number}, which is full without it",
                party(step),
                party(rival, remark=f", belongs to phase {number}"),
                hint="raise the barrier's count of arrivals, or wait for the phase to end before signalling again.",
            )

    def arrive(self, step: Step, releases: Iterable[tuple[int, Clock]]) -> None:
        phase = self.current
        if self.last.arrivals.get(step.actor) is step:
            self._findings.report_race(
                "over-arrival",
                f"the lanes of one instruction make more arrivals on {self.name} than phase {self.last.number} takes",
                party(step),
                hint="let one elected lane arrive, or count every lane among the barrier's arrivals.",
            )
        phase.arrivals[step.actor] = step
        for scope, clock in releases:
            if step.actor.block == self._home.block:
                phase.near = phase.near.join(clock)
                continue
            # Whatever its scope, a remote arrival shows that its thread's reads are over. Freeing a slot needs no more.
            phase.remote = clock.join(phase.remote or clock)
            if scope >= CLUSTER:
                phase.wide = clock.join(phase.wide or clock)

    def expect(self, step: Step) -> None:
        self.current.expectations[step.actor] = step

    def deliver(self, copy: Step, issuer: Clock) -> None:
        """Asynchronous work has landed. That shows that it was issued, but publishes none of its issuer's writes."""
        self.current.copy = copy
        self.current.issuers = issuer.join(self.current.issuers or issuer)

    def track_commit(self, commit: Step, work: Access, issuer: Clock) -> None:
        """The tensor cores have read what the issuer's copies brought, so even another block's waits will see that."""
        self.current.commits[commit.column], self._committed[commit.column] = commit, work
        if commit.actor.block != self._home.block:
            self.current.near = self.current.near.join(self._home.timeline.only_barriers(issuer))

    def foresee_end(self) -> None:
        """Late arrivals land only when they are waited for, but on the card they need not be so slow."""
        phase = self.current
        phase.is_due = True
        self._check_last_is_seen(phase.near.join(phase.remote or phase.near))

    def _check_last_is_seen(self, ending: Clock) -> None:
        phase = self.current
        if wait := first_unknown(self.last.waits.values(), ending):
            self._findings.report_race(
                "skipped phase",
                f"phase {phase.number} of {self.name} may end before a wait has seen the last, which then hangs",
                party(wait),
                party(list(phase.arrivals.values())[-1], remark=f", ends phase {phase.number}"),
                hint="end no phase until all that wait have passed the last; have them arrive on a barrier too.",
            )

    def end_phase(self) -> None:
        phase = self.current
        if phase.remote is not None:
            phase.near, phase.remote = phase.near.join(phase.remote.without_writes()), None
        # The copies vouch for what came before them only if the arrivals alone make the phase wait for some copy.
        arrived, phase.issuers, issuers = phase.near, None, phase.issuers
        if issuers is not None:
            phase.near = arrived.join(issuers.without_writes())
        self._check_last_is_seen(phase.near)
        expectation = first_unknown(phase.expectations.values(), arrived)
        if expectation and (phase.is_held or any(not first_unknown([e], arrived) for e in phase.expectations.values())):
            expectation = first_unknown(phase.expectations.values(), phase.near)
        if expectation:
            self._findings.report_race(
                "race",
                f"phase {phase.number} of {self.name} may end before it is told of the copies that it is to wait for",
                party(expectation),
                party(list(phase.arrivals.values())[-1], remark=", does not wait for that"),
                hint="arrive after announcing the copies, from the same thread or after a barrier.",
            )
        phase.ended_at = self._home.timeline.tick()
        phase.near = phase.near.with_column(self.column, phase.ended_at)
        self._before_last, self.last, self.current = self.last, phase, Phase(phase.number + 1, phase.near, phase.wide)

    def discard(self, step: Step, clock: Clock) -> None:
        phases = self.last, self.current
        uses = (
            use
            for phase in phases
            for kind in (phase.arrivals, phase.expectations, phase.waits)
            for use in kind.values()
        )
        commits = (work for work in self._committed.values() if work.done and work.unknown_lanes(clock, EXECUTED))
        if use := next(commits, None) or first_unknown(uses, clock, step.actor):
            self._findings.report_race(
                "race",
                f"{self.name} may be discarded while it is still in use",
                party(step),
                party(use),
                hint=f"synchronise all its users before the {step.site.noun}.",
            )

    def block(self, step: Step, clocks: Sequence[Clock]) -> None:
        """A wait has to sleep until the current phase ends."""
        self._check_wait(step, clocks, self.last)
        step.done = NEVER
        self.current.waits[step.actor] = step

    def give_up(self, actor: Actor) -> None:
        self.current.waits.pop(actor, None)

    def pass_wait(self, step: Step, observer: Observer, lanes: int) -> None:
        phase, site = self.last, step.site
        self._check_wait(step, observer.clocks(lanes), self._before_last)
        phase.waits[step.actor] = step
        if self.current.is_due:
            self.foresee_end()
        if site.acquires:
            observer.acquire(lanes, phase.near)
        else:
            observer.acquire(lanes, step.actor.timeline.only_progress(phase.near))
            observer.observe(lanes, BLOCK, phase.near)
        if phase.wide is not None and site.acquires and site.scope >= CLUSTER:
            observer.acquire(lanes, phase.wide)
        elif phase.wide is not None:
            observer.observe(lanes, CLUSTER, phase.wide)

    def _check_wait(self, step: Step, clocks: Sequence[Clock], before: Phase) -> None:
        """A parity names the intended phase only once the one before that is over."""
        if rival := self._may_be_open(before, step, clocks):
            self._findings.report_race(
                "skipped phase",
                f"a wait on {self.name} is in no fixed order with the end of phase {before.number}, "
                "so its parity may stand for either of two phases",
                party(step),
                party(rival, remark=f", belongs to phase {before.number}"),
                hint="wait for every phase in turn, and let none end until all that wait have passed the last.",
            )

    def _may_be_open(self, phase: Phase, step: Step, clocks: Sequence[Clock]) -> Step | None:
        """Checks a use of the barrier. Returns something that the phase needs, and that may not precede the step."""
        for clock in clocks:
            if not clock.knows(VISIBLE, self.column, self._initialised_at):
                self._findings.report_race(
                    "race",
                    f"{self.name} may be used before it is initialised",
                    party(step),
                    party(self._initialisation),
                    hint="synchronise all its users after initialising it (the cluster, if other blocks signal it).",
                )
            if not clock.knows(EXECUTED, self.column, phase.ended_at) and (
                rival := phase.copy
                or phase.unknown_commit(clock)
                or first_unknown(phase.arrivals.values(), clock, step.actor)
            ):
                return rival
        return None
