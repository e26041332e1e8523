"""Reads logs, and puts the cycles of all multiprocessors on one time line."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import profile
from mosaicgpu.runtime.logs import Logs


class Span(NamedTuple):
    """One pass of a group through a region, or with a `region` of None, its whole life. Times are in nanoseconds."""

    kernel: str
    call: int
    block: int  # In the grid, where axis 0 varies fastest, and then through any batch.
    role: str | None  # None for the block as a whole.
    region: str | None
    start: float  # From that of the profile's first span.
    duration: float
    multiprocessor: int


class _Stamp(NamedTuple):
    nanoseconds: int
    cycles: int
    number: int


class _Log(NamedTuple):
    block: int
    role: str | None
    first: _Stamp
    last: _Stamp
    marks: Sequence[Op]  # Those that the group passed, in order.
    cycles: Sequence[int]  # At each of them.


def read_spans(calls: Sequence[Logs]) -> tuple[list[Span], int]:
    """All of them in the order of their starts, and how many had no room."""
    logs = [list(_logs(call)) for call in calls]
    origin = min(log.first.nanoseconds for each in logs for log in each)
    spans: list[Span] = []
    for number, (call, each) in enumerate(zip(calls, logs, strict=True)):
        period, offsets = _time_line(each, origin)
        for log in each:
            where = log.first.number
            for region, start, end in _regions(log):
                times = offsets[where] + start * period, (end - start) * period
                spans.append(Span(call.kernel.name, number, log.block, log.role, region, *times, where))
    passes = sum(log.last.number // 2 + 1 for each in logs for log in each)
    zero = min(span.start for span in spans)
    spans.sort(key=lambda span: (span.start, -span.duration))
    return [span._replace(start=span.start - zero) for span in spans], passes - len(spans)


def _logs(call: Logs) -> Iterator[_Log]:
    starts = (op for op in call.kernel.body.walk() if op.kind is profile.start)
    grid = math.prod(call.kernel.launch.grid)
    for op, array in zip(starts, call.arrays, strict=True):
        role, marks = op.scope.role, profile.marks_in(op.parent)
        groups = array.reshape(-1, *profile.log_shape(op))
        for item, block, copy in np.ndindex(groups.shape[:-1]):
            stamps, pairs = np.split(groups[item, block, copy], [2 * profile.STAMP_WORDS])
            first, last = (_Stamp(*fields) for fields in stamps.view(np.int64).reshape(2, -1).tolist())
            numbers, low_words = pairs.reshape(-1, profile.MARK_WORDS)[: last.number].T
            steps = np.diff(low_words, prepend=np.uint32(first.cycles % 2**32))  # It wraps as the clock does.
            cycles = first.cycles + np.cumsum(steps, dtype=np.int64)
            name = None if role is None else role.name_of(copy)
            yield _Log(item * grid + block, name, first, last, [marks[n] for n in numbers], cycles.tolist())


def _time_line(logs: Sequence[_Log], origin: int) -> tuple[float, dict[int, float]]:
    """The nanoseconds of a cycle, and for each multiprocessor, the time at which it had counted none.

    Each counts its own cycles. The GPU's time is common to all, but moves in coarse steps, and so is never ahead.
    """
    cycles = sum(log.last.cycles - log.first.cycles for log in logs)
    period = sum(log.last.nanoseconds - log.first.nanoseconds for log in logs) / max(cycles, 1)
    offsets: dict[int, float] = {}
    for log in logs:
        for stamp in (log.first, log.last):
            offset = stamp.nanoseconds - origin - stamp.cycles * period
            offsets[log.first.number] = max(offset, offsets.get(log.first.number, offset))
    return period, offsets


def _regions(log: _Log) -> Iterator[tuple[str | None, int, int]]:
    yield None, log.first.cycles, log.last.cycles
    entered: list[int] = []
    for mark, cycles in zip(log.marks, log.cycles, strict=True):
        if mark["enters"]:
            entered.append(cycles)
        else:
            yield mark["region"], entered.pop(), cycles
