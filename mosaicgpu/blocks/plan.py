"""Chooses how deep a pipeline is, which blocks share its grid, and how its warps share their registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mosaicgpu.blocks.grid import Grid
from mosaicgpu.blocks.streams import Pace, Stream
from mosaicgpu.errors import ResourceError
from mosaicgpu.language.grid import cdiv
from mosaicgpu.layouts import Buffer
from mosaicgpu.layouts.transforms import memory_layout
from mosaicgpu.targets import WARPGROUP_WARPS, Target

MOST_STAGES = 4
RUN_STAGES = 2  # Of blocks that last a whole run: the next is fetched while this one is in use.
LEAST_SHARED_BYTES = 8192  # Fewer do not repay a pair for waiting on each other.


@dataclass(frozen=True)
class Plan:
    streams: Sequence[Stream]
    grid: Grid
    scratch: Sequence[Buffer]
    target: Target
    warps: int
    blocks: int = 1
    stages: int = 1  # For the inputs that change most often.

    def sized(self, blocks: int | None, stages: int | None, multiprocessors: int) -> Plan:
        """Chooses what is None. Blocks that share a multiprocessor hide one another's waits, and the GPU deals them out
        more evenly than a persistent grid would. A persistent one has as few blocks as finish in the fewest rounds."""
        grid = self.grid
        if replace(self, stages=stages or min(MOST_STAGES, grid.steps)).fills_multiprocessor:
            grid = replace(grid, paired=None if blocks and blocks % 2 else self._axis_to_pair())
            clusters = grid.runs // grid.cluster
            blocks = blocks or grid.cluster * cdiv(clusters, cdiv(clusters, max(1, multiprocessors // grid.cluster)))
        plan = replace(self, grid=grid, blocks=min(grid.runs, blocks or grid.runs), stages=stages or 1)
        if self.warps <= (most := self.target.warps) < plan.launched_warps:
            raise ResourceError(f"A block has at most {most} warps, and one must fetch for `warps={self.warps}`.")
        useful = min(MOST_STAGES, grid.steps * cdiv(grid.runs, plan.blocks))
        deeper = (replace(plan, stages=n) for n in range(useful, 1, -1) if stages is None)
        return next((each for each in deeper if each.shared_bytes < self.target.shared_bytes), plan)

    def _axis_to_pair(self) -> int | None:
        """That along which two neighbours share the most bytes of each step, which one multicast then brings both."""
        fetched = [(s.axes, memory_layout(s.blocked.buffer).nbytes) for s in self.inputs(Pace.STEP, by_tma=True)]
        even = (axis for axis in self.grid.parallel if self.grid.sizes[axis] % 2 == 0)
        shared = {axis: sum(nbytes for axes, nbytes in fetched if axis not in axes) for axis in even}
        worthwhile = (axis for axis in shared if shared[axis] >= LEAST_SHARED_BYTES)
        return max(worthwhile, key=shared.__getitem__, default=None)

    def multicasts(self, stream: Stream) -> bool:
        return self.grid.paired not in (None, *stream.axes) and stream.pace(self.grid) is Pace.STEP

    def inputs(self, pace: Pace, *, by_tma: bool) -> list[Stream]:
        return [s for s in self.streams if not s.blocked.is_output and s.by_tma == by_tma and s.pace(self.grid) is pace]

    def outputs(self, pace: Pace) -> list[Stream]:
        return [s for s in self.streams if s.blocked.is_output and s.pace(self.grid) is pace]

    def ring_stages(self, pace: Pace) -> int:
        if pace is Pace.RUN and self.inputs(Pace.STEP, by_tma=True):
            return min(self.stages, RUN_STAGES)
        return 1 if pace is Pace.KERNEL else self.stages

    @property
    def shared_bytes(self) -> int:
        """Short of what the body allocates, and of padding."""
        held = [(s.blocked.buffer, self.ring_stages(s.pace(self.grid)) if s.is_fetched else 1) for s in self.streams]
        held += [(buffer, 1) for buffer in self.scratch]
        return sum(count * memory_layout(buffer).nbytes for buffer, count in held)

    @property
    def fills_multiprocessor(self) -> bool:
        return 2 * self.shared_bytes > self.target.shared_bytes

    @property
    def fetches(self) -> bool:
        return any(stream.is_fetched for stream in self.streams)

    @property
    def moves_registers(self) -> bool:
        """The fetching warp would otherwise keep those of a whole warpgroup idle."""
        return self.fills_multiprocessor and self.warps > WARPGROUP_WARPS and self.warps % WARPGROUP_WARPS == 0

    @property
    def launched_warps(self) -> int:
        return self.warps + self.fetches * (WARPGROUP_WARPS if self.moves_registers else 1)
