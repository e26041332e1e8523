"""The tensor cores of a block or of a pair. Their work is done only once a commit of it is waited for."""

from __future__ import annotations

import abc
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from mosaicgpu.sim.checks.accesses import Access, Site
from mosaicgpu.sim.checks.tensor_order import Knowledge, Use
from mosaicgpu.sim.lanes import Array
from mosaicgpu.sim.memory import Region
from mosaicgpu.sim.tcgen05.allocation import Allocator
from mosaicgpu.sim.tcgen05.memory import TensorMemory
from mosaicgpu.sim.tcgen05.sources import Source


class Member(NamedTuple):
    """The memories of one block."""

    shared: Region
    tensor: TensorMemory


class Operation(abc.ABC):
    """A product or a copy. `use` is its write, and `reading` how it reads shared memory."""

    def __init__(self, use: Use, reading: Site, knowledge: Knowledge) -> None:
        self.use = use
        self.reads: list[Use] = []  # Those of tensor memory.
        self.knowledge = knowledge
        self._reading = reading

    @abc.abstractmethod
    def execute(self, members: Sequence[Member]) -> None:
        """Reads the operands and writes the result, in each block."""

    def fetch(self, source: Source, descriptors: Sequence[int], shared: Region) -> Array:
        """The issuer is held to what it knew when it issued, so a write made since then shows as a race too."""
        use = self.use
        access = Access(self._reading, use.actor, use.lanes)
        access.serial, access.column, access.done = use.serial, use.column, use.done
        return source.read(tuple(descriptors), shared, access, self.knowledge.clock)


class Pipeline:
    """Operations run in the order of their issue, which keeps every order that the hardware promises."""

    def __init__(self, members: Sequence[Member], seed: str) -> None:
        self.members = members
        self.allocator = Allocator([member.tensor for member in members], seed)
        self.open: Operation | None = None  # The last, unless a commit or a fence has followed it.
        self._queue: deque[Operation] = deque()

    def issue(self, operation: Operation) -> None:
        self._queue.append(operation)
        self.open = operation

    def run_through(self, last: Use | None) -> None:
        while last is not None and self._queue and self._queue[0].use.serial <= last.serial:
            operation = self._queue.popleft()
            operation.execute(self.members)
            for use in (operation.use, *operation.reads):
                use.has_run = True
