"""Hands out columns of tensor memory to a block, or the same columns to both blocks of a pair."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from mosaicgpu.sim.checks.tensor_order import Knowledge, Use
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.tcgen05.areas import ALL_ROWS, COLUMNS, Area, span
from mosaicgpu.sim.tcgen05.memory import TensorMemory

ALLOCATE, FREE, RELINQUISH = "tcgen05.alloc", "tcgen05.dealloc", "tcgen05.relinquish_alloc_permit"
SIZES = (32, 64, 128, 256, 512)


@dataclass(eq=False)
class Request:
    """One warp's part in an instruction that a warp of each block must run. Its site's noun says which."""

    use: Use
    knowledge: Knowledge
    count: int = 0
    base: int = 0
    is_granted: bool = False


class Allocator:
    def __init__(self, memories: Sequence[TensorMemory], seed: str) -> None:
        self.held: dict[int, Sequence[Request]] = {}  # By base column.
        self._memories = memories
        self._random = random.Random(seed)
        self._queues = {action: [deque[Request]() for _ in memories] for action in (FREE, ALLOCATE, RELINQUISH)}
        self._last_counts = [COLUMNS] * len(memories)
        self._has_permit = [True] * len(memories)

    def submit(self, member: int, request: Request) -> None:
        """`member` is the block's place in its pair."""
        action = request.use.site.noun
        if action == RELINQUISH:
            self._has_permit[member] = False
        elif request.count not in SIZES:
            raise Fault(f"{action} is given {request.count} columns; it takes a power of two from 32 to {COLUMNS}")
        elif action == ALLOCATE:
            self._admit(member, request.count)
        else:
            self._check_held(request)
        self._queues[action][member].append(request)
        for queues in self._queues.values():
            while all(queues) and self._grant([queue[0] for queue in queues]):
                for queue in queues:
                    queue.popleft().is_granted = True

    def describe_wait(self, request: Request) -> str:
        action = request.use.site.noun
        if not all(self._queues[action]):
            return f"waits at {action} for a warp of the pair's other block"
        held = sum(requests[0].count for requests in self.held.values())
        return f"waits for {request.count} columns of tensor memory, while its block holds {held} of the {COLUMNS}"

    def _admit(self, member: int, count: int) -> None:
        if not self._has_permit[member]:
            raise Fault(f"{ALLOCATE} follows {RELINQUISH}", hint="give up the permit after the last allocation.")
        if count > self._last_counts[member]:
            raise Fault(
                f"{ALLOCATE} asks for {count} columns after {self._last_counts[member]}, and requests may not grow",
                hint="allocate the largest first.",
            )
        self._last_counts[member] = count

    def _check_held(self, request: Request) -> None:
        if request.base not in self.held:
            raise Fault(f"{FREE} is given the address {request.base:#x}, at which no allocation starts")
        if (count := self.held[request.base][0].count) != request.count:
            raise Fault(f"{FREE} is given {request.count} columns of an allocation of {count}")

    def _grant(self, requests: Sequence[Request]) -> bool:
        action = requests[0].use.site.noun
        if len({(request.base, request.count) for request in requests}) > 1:
            raise Fault(f"the blocks of a pair disagree on the columns of a {action}")
        if action == FREE:
            self._free(requests)
        return action != ALLOCATE or self._allocate(requests)

    def _allocate(self, requests: Sequence[Request]) -> bool:
        """Other blocks on the SM may hold any columns, so any aligned place will do."""
        count, taken = requests[0].count, sum(span(base, held[0].count) for base, held in self.held.items())
        places = [base for base in range(0, COLUMNS, count) if not taken & span(base, count)]
        if not places:
            return False
        base = self._random.choice(places)
        self.held[base] = requests
        for request, memory in zip(requests, self._memories, strict=True):
            request.base = base
            memory.allocate(base, count)
        return True

    def _free(self, requests: Sequence[Request]) -> None:
        """Neither warp of a pair need wait for the other, so each must follow the accesses of both blocks."""
        self._check_held(requests[0])
        base = requests[0].base
        area = Area(ALL_ROWS, span(base, requests[0].count))
        del self.held[base]
        for own, memory in zip(requests, self._memories, strict=True):
            if memory.shadow is not None:
                for request in requests:
                    memory.shadow.check(request.use, area, request.knowledge)
                memory.shadow.touch(own.use, area, own.knowledge)
            memory.free(base)
