"""Times jitted functions beside one another."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax

Name = TypeVar("Name")

REST_SECONDS = 0.05  # So that one contender's heat does not slow the next.


def median_seconds(
    contenders: Mapping[Name, Callable[..., Any]],
    arguments: Sequence[Any],
    *,
    rounds: int = 15,
    calls: int = 20,
    rest: float = REST_SECONDS,
    after_round: Callable[[], object] = lambda: None,
) -> dict[Name, float]:
    """Each contender's time for one call. They take turns, in an order that rotates from round to round."""
    names = list(contenders)
    times: dict[Name, list[float]] = {name: [] for name in names}
    for first in range(rounds):
        for name in names[first % len(names) :] + names[: first % len(names)]:
            function = contenders[name]
            time.sleep(rest)
            jax.block_until_ready(function(*arguments))
            start = time.perf_counter()
            for _ in range(calls):
                result = function(*arguments)
            jax.block_until_ready(result)
            times[name].append((time.perf_counter() - start) / calls)
        after_round()
    return {name: statistics.median(each) for name, each in times.items()}
