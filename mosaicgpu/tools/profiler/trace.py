"""Spans as trace events, the JSON format that Perfetto shares with Chrome."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from mosaicgpu.tools.profiler.spans import Span

# Perfetto shows these numbers after the names. It keeps process 0 for itself, and threads must differ from processes.
_FIRST_PROCESS, _FIRST_THREAD = 1000, 2000


def trace_events(spans: Sequence[Span]) -> list[dict[str, Any]]:
    """A multiprocessor is a process, with a thread for each role of each block that it runs at one time."""
    seats, tracks, events = _seats(spans), dict[tuple[int, int, str], int](), []
    for span in spans:
        track = span.multiprocessor, seats[span.call, span.block], span.role or "block"
        # Perfetto cuts times to whole nanoseconds, after which a span must still lie within its parent.
        start, end = round(span.start), round(span.start + span.duration)
        events.append(
            {
                "ph": "X",
                "name": span.kernel if span.region is None else span.region,
                "pid": _FIRST_PROCESS + span.multiprocessor,
                "tid": tracks.setdefault(track, _FIRST_THREAD + len(tracks)),
                "ts": start / 1000,
                "dur": (end - start) / 1000,
                "args": {"call": span.call, "block": span.block},
            }
        )
    names = [_named("process", f"SM {sm:03}", sm) for sm in sorted({sm for sm, _, _ in tracks})]
    names += [_named("thread", f"{seat}: {role}", sm, tid=tid) for (sm, seat, role), tid in tracks.items()]
    return names + events


def _named(kind: str, name: str, multiprocessor: int, **thread: int) -> dict[str, Any]:
    return {"ph": "M", "name": f"{kind}_name", "pid": _FIRST_PROCESS + multiprocessor, **thread, "args": {"name": name}}


def _seats(spans: Sequence[Span]) -> dict[tuple[int, int], int]:
    """Numbers the blocks so that those which overlap on a multiprocessor differ."""
    lives: dict[tuple[int, int], tuple[int, float, float]] = {}
    for span in spans:
        _, start, end = lives.get((span.call, span.block), (0, span.start, 0))
        lives[span.call, span.block] = span.multiprocessor, start, max(end, span.start + span.duration)
    seats, free_from = {}, dict[tuple[int, int], float]()
    for block, (sm, start, end) in lives.items():
        seats[block] = next(seat for seat in itertools.count() if free_from.get((sm, seat), start) <= start)
        free_from[sm, seats[block]] = end
    return seats
