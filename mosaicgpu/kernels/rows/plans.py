"""How rows are spread over threads, blocks and clusters, and the rule that chooses it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import mosaicgpu as mg

LANES = 32
VECTOR_BYTES = 16
LARGEST_CLUSTER = 8
REGISTERS = 2**16  # Of a multiprocessor.
SHARED_BYTES = 224 * 1024  # Of a multiprocessor, less what summaries and the system take.

SHORTEST_SHIFTED = 1024  # A shifted row takes a block, and blocks with less to do cannot be launched fast enough.
LINE_BYTES = 128  # A request is cheapest where each row's threads cover whole lines.
FEWEST_WARPS = 4
THREAD_ELEMENTS = 32  # Of all operands, in registers. More would leave few warps resident.
MOST_IN_REGISTERS = 8192  # Elements of a block. Registers hold them as float32, and shared memory as they come.
BLOCK_BYTES = SHARED_BYTES // 4  # With four blocks resident, some are always loading.
THREAD_BYTES = 192  # In shared memory.
THREAD_COLUMNS, MOST_COLUMNS = 32, 32768  # The column sums that a thread likes to keep, and that a block can.
WORKING_REGISTERS = 64  # Those that a thread needs beside its column sums.
FEWEST_TURNS = 4  # So that the partial sums of columns are smaller than the operands.
SMALLEST_PART = 2048  # Elements. A smaller one saves less time than the cluster's barrier takes.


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
    holding: Literal["registers", "shared", "nowhere"]  # Where a row stays while it is reduced.
    groups: int | None = None  # If so, this many sets of blocks take the tiles in turn.
    batch: int = 2  # The vectors that a thread takes from shared memory at a time.
    load_cache: str | None = None
    store_cache: str | None = None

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
    parts = _cluster(problem)
    columns = mg.cdiv(problem.length, parts)
    if columns * problem.operands <= MOST_IN_REGISTERS:
        plan = _in_registers(problem, vector, parts)
    elif _part_bytes(problem, parts) <= SHARED_BYTES and (columns <= MOST_COLUMNS or not problem.sums_columns):
        plan = _in_shared_memory(problem, vector, parts)
    else:
        plan = _read_twice(problem, vector)
    return replace(plan, groups=summing_groups(problem, plan)) if problem.sums_columns else plan


def _part_bytes(problem: Problem, parts: int) -> int:
    return mg.cdiv(problem.length, parts) * problem.operands * problem.itemsize


def _cluster(problem: Problem) -> int:
    """Rows are split until their parts are small enough, and further while multiprocessors would be idle."""
    to_fit = _power_of_two(mg.cdiv(_part_bytes(problem, 1), BLOCK_BYTES))
    to_fill = min(problem.multiprocessors // problem.rows, problem.length // SMALLEST_PART)
    return min(max(to_fit, _power_of_two(to_fill // 2 + 1)), LARGEST_CLUSTER)


def _in_registers(problem: Problem, vector: int, parts: int) -> Plan:
    vectors, share = mg.cdiv(problem.length // vector, parts), THREAD_ELEMENTS // problem.operands // vector
    line = min(LINE_BYTES // (vector * problem.itemsize), LANES, vectors)
    threads = _power_of_two(max(mg.cdiv(vectors, share + share // 4), line))
    if parts > 1 or problem.length % vector:
        return _one_row(vector, threads, parts, "registers")
    warps = max(threads // LANES, FEWEST_WARPS)
    rows_at_once = LANES * warps // threads
    repeats = min(share // mg.cdiv(vectors, threads), problem.rows // (rows_at_once * problem.multiprocessors))
    return Plan(vector, threads, warps, rows_at_once * max(repeats, 1), parts, "registers")


def _in_shared_memory(problem: Problem, vector: int, parts: int) -> Plan:
    if problem.sums_columns:  # Half of a full block's warps leave each thread twice the registers.
        threads = min(mg.cdiv(problem.length, parts * THREAD_COLUMNS), 512)
    else:
        threads = min(mg.cdiv(_part_bytes(problem, parts), THREAD_BYTES), 1024)
    return _one_row(vector, _power_of_two(threads), parts, "shared")


def _read_twice(problem: Problem, vector: int) -> Plan:
    columns = MOST_IN_REGISTERS // problem.operands
    return _one_row(vector, MOST_IN_REGISTERS // THREAD_ELEMENTS, mg.cdiv(problem.length, columns), "nowhere")


def _one_row(vector: int, threads: int, parts: int, holding: Literal["registers", "shared", "nowhere"]) -> Plan:
    warps = mg.cdiv(threads, LANES)
    return Plan(vector, LANES * warps, warps, 1, parts, holding)


def summing_groups(problem: Problem, plan: Plan) -> int:
    """About as many as are resident at once. All rows of one group lie alike, so its threads keep their columns."""
    threads, tiles = LANES * plan.warps, mg.cdiv(problem.rows, plan.rows)
    sums = plan.rows * plan.threads * plan.vectors(problem.length) * plan.vector
    blocks = REGISTERS // (threads * WORKING_REGISTERS + sums)
    if plan.holding == "shared":
        blocks = min(blocks, SHARED_BYTES // _part_bytes(problem, plan.parts))
    groups = min(problem.multiprocessors * max(blocks, 1) // plan.parts, tiles // FEWEST_TURNS)
    period = plan.period(problem.length)
    return min(max(groups // period, 1) * period, tiles)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
