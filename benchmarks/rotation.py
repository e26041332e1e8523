"""Times an op on the device: one jit runs it on several sets of operands, so that neither Python nor L2 counts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from mosaicgpu.tools.timing import median_seconds

ROTATED_BYTES = 400e6  # Eight times what L2 holds.
SETS = 8, 32  # The fewest and the most in one jit.
TURN_SECONDS = 0.02

Operands = tuple[jax.Array, ...]


def operand_sets(make: Callable[[int], Operands]) -> list[Operands]:
    """`make` takes a seed. Each set has arrays of its own, or XLA would merge the calls."""
    first = make(0)
    count = min(max(math.ceil(ROTATED_BYTES / sum(x.nbytes for x in first)), SETS[0]), SETS[1])
    return [first, *map(make, range(1, count))]


def on_each(function: Callable[..., Any]) -> Callable[[Sequence[Operands]], list[Any]]:
    return lambda sets: [function(*operands) for operands in sets]


def seconds_for_each(
    contenders: Mapping[str, Callable[..., Any]], sets: Sequence[Operands], rounds: int = 15
) -> dict[str, float]:
    """The time for one set, of contenders that were compiled from `on_each`."""
    fastest = min(median_seconds(contenders, (sets,), rounds=2, calls=1, rest=0).values())
    seconds = median_seconds(contenders, (sets,), rounds=rounds, calls=math.ceil(TURN_SECONDS / fastest))
    return {name: each / len(sets) for name, each in seconds.items()}
