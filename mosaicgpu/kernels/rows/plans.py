"""How rows are spread over threads, blocks and clusters, and the rule that chooses it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import mosaicgpu as mg
from mosaicgpu.kernels.hardware import next_power_of_two

LANES = 32
VECTOR_BYTES = 16
MOST_THREADS = 1024
LARGEST_CLUSTER = 8
REGISTERS = 2**16  # Of a multiprocessor.
SHARED_BYTES = 220 * 1024  # Of a multiprocessor, less what summaries and the system take.

# What the rule goes by.
SHORTEST_SHIFTED = 1024  # A shifted row takes a block, and blocks with less to do cannot be launched fast enough.
LINE_BYTES = 128  # A request is cheapest where each row's threads cover whole lines.
FEWEST_WARPS = 4
THREAD_ELEMENTS = 32  # Of all operands, in registers. More would leave few warps resident.
MOST_IN_REGISTERS = 8192  # Elements of a block. Registers hold them as float32, and shared memory as they come.
BLOCK_BYTES = SHARED_BYTES // 3  # With three blocks resident, one is always loading.
THREAD_BYTES = 288  # The most in shared memory, so a thread has over half of this.
SMALLEST_PART = 2048  # Elements. A smaller one saves less time than the cluster's barrier takes.

# For an op that sums columns, which a thread does in registers.
SUMMING_THREAD_BYTES = 64  # Of each operand, so that two tiles of a full block fit in shared memory.
MOST_THREAD_COLUMNS = 40
MOST_SUMMING_THREADS = 512  # Each then has 128 registers.
WORKING_REGISTERS = 128  # The most that a thread of a smaller block takes beside its sums.
SMALL_BLOCKS = 8  # For each multiprocessor, where rows are read twice.
FEWEST_TURNS = 4  # So that the partial sums are smaller than the operands.

Holding = Literal["registers", "shared", "nowhere"]


class Problem(NamedTuple):
    rows: int
    length: int
    itemsize: int
    operands: int
    sums_columns: bool
    multiprocessors: int


@dataclass(frozen=True)
class Plan:
    """A tile is `rows` rows, and `parts` blocks share it. Each has `threads` threads along a row."""

    vector: int  # The elements of one access. If it does not divide the length, a tile is one row.
    threads: int
    warps: int
    rows: int
    parts: int  # They are a cluster, unless the row is held nowhere.
    holding: Holding  # Where a row stays while it is reduced.
    groups: int | None = None  # If so, this many sets of blocks take the tiles in turn.
    stages: int = 1  # The tiles that a block has in shared memory: its present one, and those that it is fetching.

    def vectors(self, length: int) -> int:
        """Of each thread, in each of its rows."""
        return mg.cdiv(length // self.vector, self.parts * self.threads)

    def period(self, length: int) -> int:
        """Rows this far apart lie alike against the aligned vectors."""
        return self.vector // math.gcd(self.vector, length)


def choose_plan(problem: Problem) -> Plan:
    vector = VECTOR_BYTES // problem.itemsize
    if problem.length < SHORTEST_SHIFTED:
        vector = math.gcd(vector, problem.length)
    plan = (_summing if problem.sums_columns else _holding)(problem, vector)
    if staged_bytes(problem, plan) > SHARED_BYTES:
        plan = _read_twice(problem, vector)
    return replace(plan, groups=summing_groups(problem, plan)) if problem.sums_columns else plan


def _holding(problem: Problem, vector: int) -> Plan:
    row_bytes = problem.length * problem.operands * problem.itemsize
    parts = _cluster(problem, mg.cdiv(row_bytes, BLOCK_BYTES))
    if problem.length * problem.operands <= parts * MOST_IN_REGISTERS:
        return spread(problem, vector, parts, THREAD_ELEMENTS // problem.operands, "registers")
    threads = min(next_power_of_two(mg.cdiv(row_bytes, parts * THREAD_BYTES)), MOST_THREADS)
    return Plan(vector, threads, threads // LANES, 1, parts, "shared")


def _summing(problem: Problem, vector: int) -> Plan:
    """The sums leave room for few blocks, so each fetches its next tile while it works on this one."""
    columns = SUMMING_THREAD_BYTES // problem.itemsize
    parts = _cluster(problem, mg.cdiv(problem.length, MOST_SUMMING_THREADS * columns))
    if problem.length > parts * MOST_SUMMING_THREADS * MOST_THREAD_COLUMNS:
        return _read_twice(problem, vector)
    if vector * problem.itemsize < 4:  # cp.async moves no less.
        return spread(problem, vector, parts, THREAD_ELEMENTS // problem.operands, "registers")
    plan = spread(problem, vector, parts, columns, "shared", MOST_SUMMING_THREADS // LANES)
    if plan.rows * problem.multiprocessors > problem.rows:
        plan = spread(problem, vector, parts, columns, "shared")
    if plan.threads > MOST_SUMMING_THREADS:
        plan = replace(plan, threads=MOST_SUMMING_THREADS, warps=MOST_SUMMING_THREADS // LANES)
    return replace(plan, stages=2 if 2 * staged_bytes(problem, plan) <= SHARED_BYTES else 1)


def _read_twice(problem: Problem, vector: int) -> Plan:
    threads, parts = MOST_IN_REGISTERS // THREAD_ELEMENTS, mg.cdiv(problem.length * problem.operands, MOST_IN_REGISTERS)
    return Plan(vector, threads, threads // LANES, 1, parts, "nowhere")


def _cluster(problem: Problem, least: int) -> int:
    """Rows are split further than they must be while multiprocessors would be idle."""
    to_fill = min(problem.multiprocessors // problem.rows, problem.length // SMALLEST_PART)
    return min(next_power_of_two(max(least, to_fill // 2 + 1)), LARGEST_CLUSTER)


def spread(
    problem: Problem, vector: int, parts: int, elements: int, holding: Holding, warps: int = FEWEST_WARPS
) -> Plan:
    """Gives each thread about `elements` of each operand, of several rows if they are short."""
    vectors, share = mg.cdiv(problem.length // vector, parts), elements // vector
    line = min(LINE_BYTES // (vector * problem.itemsize), LANES, vectors)
    threads = next_power_of_two(max(mg.cdiv(vectors, share + share // 4), line))
    if parts > 1 or problem.length % vector:
        return Plan(vector, max(threads, LANES), mg.cdiv(threads, LANES), 1, parts, holding)
    warps = max(threads // LANES, warps)
    rows_at_once = LANES * warps // threads
    repeats = min(share // mg.cdiv(vectors, threads), problem.rows // (rows_at_once * problem.multiprocessors))
    return Plan(vector, threads, warps, rows_at_once * max(repeats, 1), parts, holding)


def staged_bytes(problem: Problem, plan: Plan) -> int:
    stages = plan.stages if plan.holding == "shared" else 0
    return stages * _block_elements(problem, plan) * problem.operands * problem.itemsize


def summing_groups(problem: Problem, plan: Plan) -> int:
    """All rows of one group lie alike, so its threads keep their columns."""
    blocks = problem.multiprocessors * SMALL_BLOCKS if plan.holding == "nowhere" else _resident_blocks(problem, plan)
    tiles, period = mg.cdiv(problem.rows, plan.rows), plan.period(problem.length)
    groups = min(blocks // plan.parts, tiles // FEWEST_TURNS)
    return min(max(groups // period, 1) * period, tiles)


def _resident_blocks(problem: Problem, plan: Plan) -> int:
    """It errs low, since one block too many would run after all the others."""
    registers = LANES * plan.warps * WORKING_REGISTERS + _block_elements(problem, plan)
    each = max(min(REGISTERS // registers, SHARED_BYTES // max(staged_bytes(problem, plan), 1)), 1)
    # A cluster cannot span two of the card's sets of multiprocessors, so large ones leave some over.
    return each * (problem.multiprocessors * 7 // 8 if plan.parts > 2 else problem.multiprocessors)


def _block_elements(problem: Problem, plan: Plan) -> int:
    return plan.rows * plan.threads * plan.vectors(problem.length) * plan.vector
