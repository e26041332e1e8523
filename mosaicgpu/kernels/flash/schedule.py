"""Which block of a persistent grid takes which tiles, and in which order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.orders import least, mirrored

L2_BYTES = 24 << 20  # An H100's L2 has two halves, and each keeps its own copy of what its multiprocessors read.
MOST_SECTION_HEADS = 32
MANY_ROUNDS = 256  # A schedule is judged by this many. What they leave uneven, later ones only repeat.


@dataclass(frozen=True)
class Schedule:
    """Each of `heads` has `tiles`, ranked from the longest. In each round, every block takes one.

    Heads go in sections, so that the tiles of a round share their operands in L2. A section takes all its tiles of one
    rank before the next. With `alternates`, every other one but the last goes from short to long. Blocks draw forwards
    and backwards in turn. For some section their loads then come out even, with no counter in memory to draw from.
    """

    heads: int
    tiles: int
    blocks: int
    section: int = 1
    alternates: bool = False

    @classmethod
    def balanced(cls, heads: int, costs: np.ndarray, blocks: int, head_bytes: int) -> Schedule:
        """The one that ends soonest, with a section that fits L2 or two rounds. `costs` has a time for each rank."""
        plain = cls(heads, len(costs), min(blocks, heads * len(costs)))
        if costs[0] == costs[-1] or plain.size <= blocks:
            return plain
        most = min(heads, max(L2_BYTES // head_bytes, mg.cdiv(2 * blocks, plain.tiles)), MOST_SECTION_HEADS)
        choices = (replace(plain, section=n + 1, alternates=flag) for n in range(most) for flag in (False, True))
        return min(choices, key=lambda each: each.duration(costs))

    @property
    def size(self) -> int:
        return self.heads * self.tiles

    def rounds(self, block: Any) -> Any:
        whole, rest = divmod(self.size, self.blocks)
        return whole + (mirrored(block, self.blocks, whole) < rest)

    def task(self, block: Any, round_: Any) -> tuple[Any, Any]:
        """A head, and the rank of one of its tiles."""
        index = round_ * self.blocks + mirrored(block, self.blocks, round_)
        section, within = divmod(index, self.section * self.tiles)
        first = section * self.section
        heads = least(self.heads - first, self.section) if self.heads % self.section else self.section
        rank, head = divmod(within, heads)
        later_sections = (self.heads - 1) // self.section - section
        return first + head, mirrored(rank, self.tiles, later_sections) if self.alternates else rank

    def for_each(self, body: Callable[..., Any], *carry: Any) -> Any:
        """In a kernel, runs `body(head, rank, *carry)` for each of the block's tasks. It returns any new carry."""
        block = mg.block_index(0)
        return mg.fori_loop(0, self.rounds(block), lambda n, carry: body(*self.task(block, n), *carry) or (), carry)

    def duration(self, costs: np.ndarray) -> float:
        """The time of the block that ends last."""
        round_, seat = np.divmod(np.arange(min(self.size, MANY_ROUNDS * self.blocks)), self.blocks)
        block = mirrored(seat, self.blocks, round_)
        loads = np.bincount(block, costs[self.task(block, round_)[1]])
        return float(loads.max() / loads.sum() * costs.sum() * self.heads)
