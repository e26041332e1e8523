"""The accesses that a block's tensor memory has seen, against which every new one is checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mosaicgpu.errors import RaceError, SimulationError
from mosaicgpu.sim.checks import explanations
from mosaicgpu.sim.checks.findings import Findings, party
from mosaicgpu.sim.checks.tensor_order import Gap, Knowledge, Use, gap_between
from mosaicgpu.sim.tcgen05.areas import Area

_History = list[tuple[Area, Use]]


class TensorShadow:
    """For each cell, its last write and each thread's last read since. They are kept by area, as there are few."""

    def __init__(self, describe: Callable[[int, int], str], findings: Findings) -> None:
        self._describe = describe
        self._findings = findings
        self._writes: _History = []
        self._reads: _History = []

    def check(self, use: Use, area: Area, knowledge: Knowledge) -> Sequence[Area]:
        """Returns the parts of the area that have been written."""
        writes = _overlapping(self._writes, area)
        for part, earlier in _overlapping(self._reads, area) + writes if use.site.writes else writes:
            if gap := gap_between(earlier, use, knowledge):
                self._findings.report(_race(self._findings, self._describe(*part.corner), earlier, use, gap))
        return [part for part, _ in writes]

    def touch(self, use: Use, area: Area, knowledge: Knowledge) -> None:
        written = self.check(use, area, knowledge)
        if use.site.reads and sum(part.size for part in written) < area.size and not self._findings.has_suspect:
            self._suspect(use, area, written)
        if use.site.writes:
            self.forget(area)
            self._writes.append((area, use))
        else:  # A wait or a commit that covers this read covers the same thread's earlier ones.
            self._reads = _without(self._reads, area, use.column)
            self._reads.append((area, use))

    def forget(self, area: Area) -> None:
        self._writes, self._reads = _without(self._writes, area), _without(self._reads, area)

    def _suspect(self, use: Use, area: Area, written: Sequence[Area]) -> None:
        gaps = [area]
        for part in written:
            gaps = [rest for gap in gaps for rest in gap.without(part)]
        place = self._describe(*min(gap.corner for gap in gaps))
        error = explanations.unwritten(self._findings, place, use, None, in_tensor_memory=True)
        self._findings.suspect(error, use.actor.timeline)


def _overlapping(history: _History, area: Area) -> _History:
    lanes, columns = area
    return [(part.within(area), use) for part, use in history if part[1] & columns and part[0] & lanes]


def _without(history: _History, area: Area, column: int | None = None) -> _History:
    """With a `column`, only the accesses that end in it lose the area."""
    (lanes, columns), kept = area, []
    for entry in history:
        part, use = entry
        if part[1] & columns and part[0] & lanes and column in (None, use.column):
            kept += [(rest, use) for rest in part.without(area)]
        else:
            kept.append(entry)
    return kept


def _race(findings: Findings, place: str, earlier: Use, later: Use, gap: Gap) -> SimulationError:
    first, second = explanations.action(earlier, later), explanations.action(later)
    kind, remark = "missing tcgen05 fence", ""
    if gap is Gap.FENCE_BEFORE:
        message = f"{second} {place} after {first} it, whose threads synchronise with no fence in between"
        hint = f"put tcgen05.fence::before_thread_sync after the {earlier.site.noun} and any wait for it, then signal."
    elif gap is Gap.FENCE_AFTER:
        message = f"{second} {place} after {first} it, with no fence since the synchronisation"
        hint = f"put tcgen05.fence::after_thread_sync between the wait or barrier and the {later.site.noun}."
    else:
        kind, message = "race", f"{second} {place}, and {first} it, in no fixed order"
        remark, hint = ", is still in flight" * (not earlier.has_run), _remedy(earlier, later)
    return findings.error(kind, message, party(later), party(earlier, remark=remark), hint=hint, error_type=RaceError)


def _remedy(earlier: Use, later: Use) -> str:
    if earlier.stream is not None or not earlier.has_run:
        remark = " A commit covers the earlier work of its own thread." * (earlier.stream is not None)
        return f"{earlier.site.wait}, and only then let the {later.site.noun} start.{remark}"
    hint = explanations.meeting(earlier, later)
    if later.stream is not None and earlier.site.wait is not None:
        return f"if the {earlier.site.noun} is to come second, {later.site.wait} first; if not, {hint}"
    return hint
