"""What stretches of pure instructions did before.

Most of a pipeline's instructions work out slots, phases and descriptors, and give the same results in every warp.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from mosaicgpu.sim.lanes import Array, flags_of, mask_of

if TYPE_CHECKING:
    from mosaicgpu.sim.positions import Position

_PATIENCE = 48  # By how much misses may outnumber hits. Arithmetic on data never repeats, and is soon left alone.


class Values(dict[tuple[bytes, str], Array]):
    """One array for each value, so that equal registers can be told by their identity."""

    def share(self, registers: list[Array], slots: Iterable[int]) -> None:
        for slot in slots:
            value = registers[slot]
            if (kind := value.dtype.char) == "?":  # A predicate takes the array that a wait gives, too.
                value = flags_of(mask_of(value))
            registers[slot] = self.setdefault((value.tobytes(), kind), value)


class Shortcut(NamedTuple):
    results: Sequence[tuple[int, Array]]  # By slot.
    destination: Position
    jumps: int  # Backward ones.


class Shortcuts:
    """Those that start at one position, by the identities of all the registers that any of them depends on."""

    __slots__ = ("credit", "fetch", "inputs", "known", "reads", "writes")

    def __init__(self, position: Position) -> None:
        self.reads: set[int] = set()  # What the position's own instructions need from before it,
        self.writes: set[int] = set()  # and what they write.
        for instruction in position.instructions:
            keeps_some_lanes = instruction.guard is not None or position.lanes != position.alive
            self.reads.update(set(instruction.reads + instruction.writes * keeps_some_lanes) - self.writes)
            self.writes.update(instruction.writes)
        self.credit = _PATIENCE
        self._depend_on(self.reads)

    def find(self, registers: list[Array], values: Values) -> Shortcut | None:
        """The thorough way, for registers that may hold a known value in an array of their own."""
        return self.known.get(self._key(registers, values))

    def add(self, before: list[Array], reads: set[int], shortcut: Shortcut, values: Values) -> None:
        if not reads.issubset(self.inputs):
            self._depend_on(reads.union(self.inputs))
        self.known[self._key(before, values)] = shortcut

    def _key(self, registers: list[Array], values: Values) -> tuple[int, ...]:
        values.share(registers, self.inputs)
        return tuple(map(id, self.fetch(registers)))

    def _depend_on(self, slots: set[int]) -> None:
        self.inputs = tuple(slots)
        self.known: dict[tuple[int, ...], Shortcut] = {}
        self.fetch: Callable[[list[Array]], Sequence[Array]]
        if len(slots) > 1:
            self.fetch = itemgetter(*slots)
        else:  # Given one index, an itemgetter would return no sequence.
            self.fetch = itemgetter(slice(min(slots, default=0), min(slots, default=-1) + 1))
