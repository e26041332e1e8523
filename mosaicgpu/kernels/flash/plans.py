"""How each pass cuts up a problem. Of a few tilings, a model of their time on an H100 chooses one.

A task is one tile of one head. Where there are too few to fill the card, each is cut into `parts` that run side by
side. Tasks that share a result give it in float32, and XLA finishes it.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.flash.problem import ROWS, Problem
from mosaicgpu.kernels.flash.schedule import Schedule
from mosaicgpu.kernels.hardware import SHARED_BYTES
from mosaicgpu.kernels.orders import least

K_STEP = 16  # Of a product. The keys of a forward step are the K of one.
MOST_ROUNDS_OF_PARTS = 4  # This also bounds the memory of the parts' results.
COMBINING_NS, BYTES_PER_NS = 4000, 2000

AnyPlan = TypeVar("AnyPlan", bound="Plan")


@dataclass(frozen=True)
class Plan(ABC):
    problem: Problem
    parts: int = field(default=1, kw_only=True)

    TASK_STEPS: ClassVar[float]  # What it costs to begin and end a task.

    @property
    @abstractmethod
    def tasks(self) -> tuple[int, int]:
        """How many heads there are in all the batch, and how many tiles in each."""

    @property
    @abstractmethod
    def head_bytes(self) -> int:
        """What the tasks of one head all read."""

    @property
    @abstractmethod
    def combining_bytes(self) -> int:
        """What is moved to combine the results of tasks, which is nothing if each has its own."""

    @property
    @abstractmethod
    def step_ns(self) -> float: ...

    @abstractmethod
    def whole_steps(self, rank: Any) -> tuple[Any, Any]:
        """The range of the steps of the tile with this rank, in all its parts."""

    def steps(self, rank: Any, part: Any) -> tuple[Any, Any]:
        start, stop = self.whole_steps(rank)
        if self.parts == 1:
            return start, stop
        each, longer = divmod(stop - start, self.parts)
        return start + part * each + least(part, longer), start + (part + 1) * each + least(part + 1, longer)

    @functools.cached_property
    def costs(self) -> np.ndarray:
        """Of each rank, in steps."""
        start, stop = self.steps(np.arange(self.tasks[1]), 0)
        return np.broadcast_to(stop - start + self.TASK_STEPS, self.tasks[1])

    @functools.cached_property
    def schedule(self) -> Schedule:
        heads, head_bytes = self.tasks[0] * self.parts, mg.cdiv(self.head_bytes, self.parts)
        return Schedule.balanced(heads, self.costs, self.problem.multiprocessors, head_bytes)

    @property
    def nanoseconds(self) -> float:
        combining = COMBINING_NS + self.combining_bytes / BYTES_PER_NS if self.combining_bytes else 0
        return self.schedule.duration(self.costs) * self.step_ns + combining


@dataclass(frozen=True)
class ForwardPlan(Plan):
    """A task is a tile of queries, `ROWS` for each consumer, and a step is a tile of the keys that it sees."""

    consumers: int
    tile_keys: int

    TASK_STEPS = 0.5

    @property
    def tile_queries(self) -> int:
        return self.consumers * ROWS

    @property
    def holds_queries(self) -> bool:
        """In registers, where they fit. That spares shared memory a read in every step, and frees their buffer."""
        return self.consumers <= 2 and self.problem.depth <= 128

    @property
    def query_stages(self) -> int:
        return 2 if self.consumers == 3 else 1

    @property
    def staging_bytes(self) -> int:
        """For each consumer's results."""
        return 16384 if self.problem.depth == 128 else 8192

    @property
    def stages(self) -> int:
        row = 2 * self.problem.depth
        left = SHARED_BYTES - self.query_stages * self.tile_queries * row - self.consumers * self.staging_bytes
        return min(left // (2 * self.tile_keys * row), 4)

    def first_query(self, rank: Any) -> Any:
        """Tiles count from the end, so that a causal problem's ragged one is its shortest. That may start before 0."""
        return mg.cdiv(self.problem.queries, ROWS) * ROWS - (rank + 1) * self.tile_queries

    @property
    def tasks(self) -> tuple[int, int]:
        return self.problem.batch * self.problem.heads, mg.cdiv(self.problem.queries, self.tile_queries)

    @property
    def head_bytes(self) -> int:
        return mg.cdiv(4 * self.problem.keys * self.problem.depth, self.problem.group)

    @property
    def combining_bytes(self) -> int:
        return 8 * self.parts * self.tasks[0] * self.problem.queries * self.problem.depth if self.parts > 1 else 0

    @property
    def step_ns(self) -> float:
        """A consumer alone has no other to hide its softmax, and each step has a cost that its keys do not change."""
        return (self.consumers + 0.75) * (self.tile_keys + 32) * (1.5 + self.problem.depth / 64)

    def whole_steps(self, rank: Any) -> tuple[Any, Any]:
        p, tiles = self.problem, mg.cdiv(self.problem.keys, self.tile_keys)
        if not p.is_causal:
            return 0, tiles
        return 0, least(mg.cdiv(self.first_query(rank) + self.tile_queries, self.tile_keys), tiles)


@dataclass(frozen=True)
class BackwardPlan(Plan):
    """A task is a tile of keys, for `task_heads` of the heads that share it. A step is a tile of one's queries."""

    tile_queries: int
    task_heads: int  # One, or the whole group.

    TASK_STEPS = 1.5

    @property
    def splits_depth(self) -> bool:
        """Where a consumer cannot hold the gradients of whole keys and values, both take the same ones."""
        return self.problem.depth > 128

    @property
    def tile_keys(self) -> int:
        return ROWS if self.splits_depth else 2 * ROWS

    @property
    def shares_results(self) -> bool:
        """Whether several tasks add to the gradients of one key."""
        return self.parts > 1 or self.task_heads < self.problem.group

    @property
    def query_tiles(self) -> int:
        return mg.cdiv(self.problem.queries, self.tile_queries)

    @property
    def tasks(self) -> tuple[int, int]:
        return self.problem.batch * self.problem.heads // self.task_heads, mg.cdiv(self.problem.keys, self.tile_keys)

    @property
    def head_bytes(self) -> int:
        return 4 * self.problem.queries * self.problem.depth * self.task_heads

    @property
    def combining_bytes(self) -> int:
        p, sharers = self.problem, self.parts * self.problem.group // self.task_heads
        return (16 + 2 * sharers) * p.batch * p.kv_heads * p.keys * p.depth if self.shares_results else 0

    @property
    def step_ns(self) -> float:
        """Causal tasks are each at other queries, and those of several heads do not stay in L2 from one to the next."""
        slowdown = 1.3 if self.problem.is_causal and self.task_heads > 1 else 1
        return slowdown * (self.tile_queries + 16) * self.problem.depth / 5

    def whole_steps(self, rank: Any) -> tuple[Any, Any]:
        p = self.problem
        unseen = least(rank * self.tile_keys // self.tile_queries, self.query_tiles) if p.is_causal else 0
        return unseen * self.task_heads, self.query_tiles * self.task_heads


def plan_forward(problem: Problem) -> ForwardPlan:
    most_consumers, keys = {64: (3, 128), 128: (2, 128), 256: (2, 64)}[problem.depth]  # What the registers allow.
    if not problem.is_causal or problem.keys < keys:  # As few steps, with the least past the edge.
        keys = K_STEP * mg.cdiv(problem.keys, K_STEP * mg.cdiv(problem.keys, keys))
    plans = [ForwardPlan(problem, consumers, keys) for consumers in range(most_consumers, 0, -1)]
    return _fastest(plans if problem.is_causal else _with_parts(plans))  # Short causal tiles would have empty parts.


def plan_backward(problem: Problem) -> BackwardPlan:
    sizes = {64: (128, 96, 64), 128: (80, 64), 256: (64,)}[problem.depth]
    plans = [BackwardPlan(problem, queries, heads) for queries in sizes for heads in sorted({1, problem.group})]
    return _fastest(_with_parts(plans))


def _fastest(plans: list[AnyPlan]) -> AnyPlan:
    return min(plans, key=lambda plan: plan.nanoseconds)


def _with_parts(plans: list[AnyPlan]) -> list[AnyPlan]:
    return plans + [replace(plan, parts=parts) for plan in plans for parts in _part_counts(plan)]


def _part_counts(plan: Plan) -> Iterable[int]:
    """Those that fill one round of the card or a few, and leave each part of the longest tile a step."""
    (heads, tiles), (start, stop) = plan.tasks, plan.whole_steps(0)
    counts = ((n + 1) * plan.problem.multiprocessors // (heads * tiles) for n in range(MOST_ROUNDS_OF_PARTS))
    return sorted({int(min(count, stop - start)) for count in counts} - {0, 1})
