"""Times an op inside one jit, which loops over several sets of operands, so that neither Python nor L2 counts."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax

from mosaicgpu.tools.timing import median_seconds

ROTATED_BYTES = 400e6  # Eight times what L2 holds.
SETS = 6, 24  # The fewest and the most. XLA makes a CUDA graph of five kernels or more.
TURN_SECONDS = 0.025
FEWEST_LAPS = 3  # XLA unrolls a loop of one trip, and would then drop the lap before it.

Operands = tuple[jax.Array, ...]


class Rotation:
    """`make` gives a set of operands from a seed. `seconds` is a guess at the op's time, which sets a turn's length."""

    def __init__(self, make: Callable[[int], Operands], seconds: float) -> None:
        first = make(0)
        count = min(max(math.ceil(ROTATED_BYTES / sum(x.nbytes for x in first)), SETS[0]), SETS[1])
        self.sets = [first, *map(make, range(1, count))]
        self._laps = max(math.ceil(TURN_SECONDS / (count * seconds)), FEWEST_LAPS)

    def program(self, op: Callable[..., Any]) -> Callable[[list[Operands]], list[Any]]:
        """One turn, as a function of `sets` that gives each one's result."""
        once = jax.jit(op, inline=True)

        def lap(number: jax.Array, carry: tuple[list[Operands], Any]) -> tuple[list[Operands], list[Any]]:
            _, sets = jax.lax.optimization_barrier((number, carry[0]))  # Or XLA would take the op out of the loop.
            return sets, [once(*operands) for operands in sets]

        def turn(sets: list[Operands]) -> list[Any]:
            return jax.lax.fori_loop(1, self._laps, lap, (sets, [once(*operands) for operands in sets]))[1]

        return turn

    def compiled(self, op: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(self.program(op)).lower(self.sets).compile()

    def from_host(self, op: Callable[..., Any]) -> Callable[..., Any]:
        """A turn with a jit for each lap, for an op that XLA would drop from a loop, such as a copy."""
        lap = jax.jit(lambda sets: [op(*operands) for operands in sets])
        return lambda sets: collections.deque((lap(sets) for _ in range(self._laps)), maxlen=1)[0]

    def seconds(self, programs: Mapping[str, Callable[..., Any]], rounds: int = 15) -> dict[str, float]:
        """The time of one op, for each compiled program."""
        turns = median_seconds(programs, (self.sets,), rounds=rounds, calls=1)
        return {name: turn / (self._laps * len(self.sets)) for name, turn in turns.items()}
