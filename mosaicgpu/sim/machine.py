"""The state of a running launch: its clusters, their blocks, and their warps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mosaicgpu.sim.asynchronous import BulkStore, CommitGroups, LaneCopy
from mosaicgpu.sim.barriers import LaneBarrier, NumberedBarrier
from mosaicgpu.sim.checks.accesses import Actor, Step
from mosaicgpu.sim.checks.clocks import WARP_COLUMNS, Timeline
from mosaicgpu.sim.checks.findings import Findings
from mosaicgpu.sim.checks.observers import Observer
from mosaicgpu.sim.checks.shadow import Shadow
from mosaicgpu.sim.checks.visitors import KEEP_ALIVE, Visitors
from mosaicgpu.sim.counters import Tally
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import ALL_LANES, WARP_SIZE, Array, lanes_of, numbers_of
from mosaicgpu.sim.mbarriers import MBarrier
from mosaicgpu.sim.memory import RANK_SHIFT, LocalMemory, Pin, Region, SharedMemory
from mosaicgpu.sim.positions import Atlas
from mosaicgpu.sim.repetition import PollHistory, RepetitionDetector
from mosaicgpu.sim.symbols import Symbols
from mosaicgpu.sim.tcgen05.memory import TensorMemory
from mosaicgpu.sim.tcgen05.pipeline import Member, Pipeline
from mosaicgpu.sim.tcgen05.warps import TensorWork
from mosaicgpu.sim.waits import Wait
from mosaicgpu.sim.wgmma_queue import WARPS_PER_GROUP, Warpgroup

if TYPE_CHECKING:
    from mosaicgpu.sim.program import Program

Dim3 = tuple[int, ...]  # x, y, z

SM_COUNT = 132  # As on an H100.


def unflatten(index: Any, extents: Dim3) -> Dim3:
    return index % extents[0], index // extents[0] % extents[1], index // (extents[0] * extents[1])


@dataclass
class Launch:
    program: Program
    symbols: Symbols
    grid: Dim3
    block: Dim3
    cluster: Dim3
    shared_bytes: int
    registers_per_thread: int
    parameters: Region
    buffers: list[Region]
    findings: Findings
    atlas: Atlas
    seed: int = 0
    tally: Tally = field(default_factory=Tally)
    export_numbers: Iterator[int] = field(default_factory=itertools.count)
    milestones: int = 0  # Completed mbarrier phases and finished warps: proof that polling is worth going on with.
    time: int = 0  # What the clock registers last read.

    @property
    def cluster_grid(self) -> Dim3:
        return tuple(blocks // size for blocks, size in zip(self.grid, self.cluster, strict=True))


class Cluster:
    def __init__(self, launch: Launch, number: int) -> None:
        self.number = number
        self.index = unflatten(number, launch.cluster_grid)
        self.size = math.prod(launch.cluster)
        self.timeline = Timeline(self.size * -(-math.prod(launch.block) // WARP_SIZE), launch.export_numbers)
        self.pipelines: dict[int, Pipeline] = {}  # Those in use, by the rank of their first block.
        self.blocks = [Block(launch, self, rank) for rank in range(self.size)]
        self.warps = [warp for block in self.blocks for warp in block.warps]
        self.barrier = LaneBarrier(((warp, ALL_LANES) for warp in self.warps), self.timeline.blank)

    @property
    def finished(self) -> bool:
        return not any(block.running_warps for block in self.blocks)

    def dismantle(self) -> None:
        """Breaks the reference cycles, so that a large grid does not wait for the collector to get its memory back."""
        for block in self.blocks:
            block.shared.shadow = None
        for pipeline in self.pipelines.values():
            for member in pipeline.members:
                member.tensor.shadow = None
        for part in (*self.warps, *self.blocks, self):
            vars(part).clear()

    def running_block(self, rank: int, address: int) -> Block:
        """The block whose shared memory a peer is about to touch, at an address of any rank."""
        if not 0 <= rank < len(self.blocks):
            raise Fault(f"there is no block of rank {rank} in a cluster of {len(self.blocks)}")
        block = self.blocks[rank]
        if not block.running_warps:
            place = block.shared.describe((address - block.shared.base) % (1 << RANK_SHIFT))
            raise Fault(
                f"access to {place} in {block}, which has exited",
                hint=KEEP_ALIVE,
            )
        return block

    def multicast_blocks(self, mask: int, address: int, lane: int) -> list[Block]:
        if not mask:
            raise Fault("a multicast has an empty mask", lane=lane)
        return [self.running_block(rank, address) for rank in numbers_of(mask)]


class Block:
    def __init__(self, launch: Launch, cluster: Cluster, rank: int) -> None:
        self.launch = launch
        self.cluster = cluster
        self.rank = rank
        self.index_in_cluster = unflatten(rank, launch.cluster)
        self.index = tuple(cluster.index[i] * launch.cluster[i] + self.index_in_cluster[i] for i in range(3))
        used = max((axis + 1 for axis in range(3) if launch.grid[axis] > 1), default=1)
        self.name = f"block {self.index[0] if used == 1 else self.index[:used]}"
        self.shared = SharedMemory(rank, launch.program.dynamic_shared_start, launch.shared_bytes, launch.symbols)
        if launch.findings.enabled:
            describe = self.shared.describe_element if cluster.size == 1 else self._describe_element
            self.shared.shadow = Shadow(
                self.shared.size, describe, launch.findings, owner=self.name, starts_unwritten=True
            )
        self.mbarriers: dict[int, MBarrier] = {}  # By offset.
        self.barrier_columns: dict[int, int] = {}  # An mbarrier that is initialised again keeps its column.
        self.departed = cluster.timeline.blank  # All that the warps that have exited did.
        self.barriers: dict[int, NumberedBarrier] = {}
        # What each generic address held when it was last acquired, and each warp's first acquire of that.
        self.acquired_maps: dict[int, tuple[bytes, dict[Actor, Step]]] = {}
        self.free_registers = 0  # What `setmaxnreg.dec` has given up and `setmaxnreg.inc` has not yet taken.
        threads = math.prod(launch.block)
        self.running_warps = -(-threads // WARP_SIZE)
        width = self.running_warps * WARP_COLUMNS
        self.columns = range(rank * width, (rank + 1) * width, WARP_COLUMNS)  # Each warp's first.
        self.visitors = Visitors(self.name, self.columns, launch.findings)
        self.warpgroups = [Warpgroup(self.shared) for _ in range(0, self.running_warps, WARPS_PER_GROUP)]
        self.warps = [Warp(self, i, min(WARP_SIZE, threads - i * WARP_SIZE)) for i in range(self.running_warps)]

    def __str__(self) -> str:
        return self.name

    @cached_property
    def tensor(self) -> TensorMemory:
        return TensorMemory(f" in {self}" * (self.cluster.size > 1), self.launch.symbols, self.launch.findings)

    @cached_property
    def pipeline(self) -> Pipeline:
        """Its tensor cores, joined to those of its peer if the kernel works in pairs."""
        cluster, size = self.cluster, self.launch.program.cta_group
        if cluster.size % size:
            raise Fault(f".cta_group::2 needs pairs of blocks, and the cluster has {cluster.size}")
        first = self.rank - self.rank % size
        if first not in cluster.pipelines:
            members = [Member(block.shared, block.tensor) for block in cluster.blocks[first : first + size]]
            cluster.pipelines[first] = Pipeline(members, f"{self.launch.seed} {cluster.number} {first}")
        return cluster.pipelines[first]

    def _describe_element(self, offset: int) -> str:
        return f"{self.shared.describe_element(offset)} in {self}"


@dataclass(eq=False, slots=True)
class Path:
    """Lanes of one warp that have stopped at the same instruction."""

    pc: int
    lanes: int
    wait: Wait | None = None


class Warp:
    def __init__(self, block: Block, index: int, threads: int) -> None:
        program = block.launch.program
        self.block = block
        self.index = index
        self.alive = self.active = (1 << threads) - 1  # `active` lanes are those running the current instruction.
        actor = Actor(block.cluster.timeline, block.columns[index], block.name, block.launch.symbols.role(index), index)
        self.observer = Observer(actor, self.alive)
        self.paths = [Path(0, self.alive)]
        self.timed_out = 0  # The lanes whose wait on an mbarrier has been told to give up.
        self.jumps = 0
        self.repetition = RepetitionDetector()
        self.accesses = 0  # Loads and stores so far,
        self.counted = [0, 0]  # and the last of them to be counted as a request to global and to shared memory.
        self.polls = PollHistory()
        self.register_budget = block.launch.registers_per_thread
        self.local = LocalMemory(program.local_bytes)
        self.lane_barriers: dict[int, LaneBarrier] = {}  # By member mask.
        self.at_cluster_barrier = 0  # Lanes that have arrived and not yet waited.
        self.lane_copies: CommitGroups[LaneCopy] = CommitGroups()
        self.copies_on_barriers: dict[int, int] = {}  # When the last that each column's mbarrier tracks landed.
        self.unread_stores: CommitGroups[BulkStore] = CommitGroups()
        self.unwritten_stores: CommitGroups[BulkStore] = CommitGroups()
        self.unread_maps: CommitGroups[Pin] = CommitGroups()
        self.warpgroup = block.warpgroups[index // WARPS_PER_GROUP]
        self.mma = self.warpgroup.add_warp(actor)
        self.registers = list(program.initial_registers)
        for slot, value_in in program.special_registers:
            self.registers[slot] = value_in(self)

    @cached_property
    def tensor_work(self) -> TensorWork:
        launch = self.block.launch
        return TensorWork(self.observer, checks_fences=launch.findings.enabled and launch.symbols.tensor_fences)

    @property
    def lanes(self) -> Array:
        return lanes_of(self.active)

    def values(self, slot: int) -> Array:
        """A register's value in the active lanes."""
        value = self.registers[slot]
        return value if self.active == ALL_LANES else value[lanes_of(self.active)]

    def uniform(self, slot: int, what: str) -> int:
        """A register's value, where the hardware needs it to be the same in all active lanes."""
        values = self.values(slot).tolist()
        if values.count(values[0]) != len(values):
            raise Fault(f"{what} differs between the lanes of a warp")
        return int(values[0])
