"""Plans the moves that stay inside a warp: among each thread's registers, or between its lanes.

A move has three steps, any of which may be empty. Each thread swaps registers by the bits of its own index; lanes send
each other registers; and each thread swaps again. The swaps are chosen so that in one shuffle, all lanes send the same
register and keep what they get in the same register, since a shuffle can do no more.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from mosaicgpu.integers import power_of_two_factor
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.register import LANE_BITS, Layout, register_bases


@dataclass(frozen=True)
class WarpMove:
    """Each tuple has an entry for each bit of the thread index. All coordinates are the source's.

    Where a bit is set, a swap replaces each register r by register `r XOR` that bit's entry.
    """

    swaps_before: tuple[Coord, ...]
    senders: tuple[int, ...] | None  # The bases of the lane that each thread reads, or None if it reads its own.
    swaps_after: tuple[Coord, ...]
    registers: tuple[Coord, ...]  # The source's register bases.
    lanes: tuple[Coord, ...]  # Its lane bases after the first swaps.

    def origin(self, element: Coord) -> tuple[Coord, int]:
        """After the first swaps: the register, and the lane of warp 0, that hold `element`."""
        lane = _lane_holding(gf2.masked(element, self._used), self.registers, self.lanes)
        assert lane is not None
        return gf2.xor(element, gf2.apply(len(element), self.lanes, lane)), lane

    @functools.cached_property
    def _used(self) -> Coord:
        return gf2.bits_used(len(self.lanes[0]), self.registers + self.lanes)


@functools.lru_cache(maxsize=1024)
def plan_warp_move(source: Layout, shape: Coord, target: Layout, size: Coord, start: Coord) -> WarpMove | None:
    """Takes the `size` elements from `start`, a multiple of the target's tile. None means that warps must exchange."""
    rank, held = source.rank, register_bases(source, shape)
    wanted = register_bases(target, tuple(map(math.gcd, shape, size, start)))
    old, new = _thread_bases(source, target), _thread_bases(target, source)
    differences = list(map(gf2.xor, old, new))
    inside = tuple(power_of_two_factor(extent) - 1 for extent in shape)
    needed = [*differences, *{gf2.masked(gf2.add(start, offset), inside) for offset in target.offsets(size)}]
    if all(map(gf2.Subspace(held).__contains__, needed)):
        return WarpMove(((0,) * rank,) * len(old), None, tuple(differences), tuple(held), source.lanes)
    if not all(map(gf2.Subspace([*held, *source.lanes]).__contains__, needed)):
        return None

    routes = _Routes(held, source.lanes)
    swaps = [routes.cheapest_swap(basis, []) for basis in target.lanes]
    for bit, basis in enumerate(target.lanes):
        if swaps[bit] is None:
            swaps[bit] = routes.cheapest_swap(basis, wanted)
        if swaps[bit] is None:  # Two lanes need different registers of one sender, so each is sent both.
            wanted.append(basis)
            swaps[bit] = basis
    after = [swap for swap in swaps if swap is not None]
    before = routes.swaps()
    lanes = tuple(map(gf2.xor, source.lanes, before))
    senders = [routes.sender(gf2.xor(basis, swap)) for basis, swap in zip(target.lanes, after, strict=True)]
    for difference in differences[LANE_BITS:]:
        senders.append(_lane_holding(difference, tuple(held), lanes) or 0)
        before.append(gf2.xor(difference, gf2.apply(rank, lanes, senders[-1])))
        after.append((0,) * rank)
    return WarpMove(tuple(before), tuple(senders), tuple(after), tuple(held), lanes)


def _thread_bases(layout: Layout, other: Layout) -> list[Coord]:
    return [*layout.lanes, *layout.warps, *[(0,) * layout.rank] * (len(other.warps) - len(layout.warps))]


@functools.lru_cache(maxsize=4096)
def _lane_holding(element: Coord, registers: tuple[Coord, ...], lanes: tuple[Coord, ...]) -> int | None:
    combination = gf2.Subspace(registers + lanes).solve(element)
    return None if combination is None else combination >> len(registers)


class _Routes:
    """Assigns to differences between receivers' elements the differences between their senders' lanes."""

    def __init__(self, registers: Sequence[Coord], lanes: Sequence[Coord]) -> None:
        self._rank = len(lanes[0])
        self._registers = gf2.Subspace(registers)
        self._in_lane = gf2.span(self._rank, lanes)
        self._elements: list[Coord] = []
        self._lanes: list[Coord] = []

    def cheapest_swap(self, basis: Coord, registers: Sequence[Coord]) -> Coord | None:
        """A sum of the receiver's `registers` with which `basis` has a route, which is assigned if it is new."""
        if (known := gf2.Subspace([*self._elements, *registers]).solve(basis)) is not None:
            return gf2.apply(self._rank, registers, known >> len(self._elements))
        taken = gf2.Subspace(self._lanes)
        for swap in [(0,) * self._rank, *registers]:
            element = gf2.xor(basis, swap)
            rests = {lane: gf2.xor(element, held) for lane, held in enumerate(self._in_lane) if (lane,) not in taken}
            if holders := [lane for lane, rest in rests.items() if rest in self._registers]:
                self._elements.append(element)
                self._lanes.append((min(holders, key=lambda lane: any(rests[lane])),))
                return swap
        return None

    def sender(self, element: Coord) -> int:
        return gf2.apply(1, self._lanes, gf2.Subspace(self._elements).solve(element) or 0)[0]

    def swaps(self) -> list[Coord]:
        """For each lane bit, the swap that puts every route's element in the register that lane 0 sends."""
        rests = [gf2.xor(e, self._in_lane[lane]) for e, (lane,) in zip(self._elements, self._lanes, strict=True)]
        bits = gf2.units(1, 0, 1, 1 << LANE_BITS)
        lanes = gf2.Subspace(self._lanes + bits)
        return [gf2.apply(self._rank, rests, lanes.solve(bit) or 0) for bit in bits]
