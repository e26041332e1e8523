"""Plans what threads must exchange to reduce a value."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.register import LANE_BITS, Layout


class Butterfly(NamedTuple):
    """Each lane combines its register r with register `r XOR offset` of lane `lane XOR lanes`."""

    lanes: int
    offset: Coord


@dataclass(frozen=True)
class Reduction:
    """What remains once each thread has combined its own registers. All layouts keep the reduced axes."""

    butterflies: tuple[Butterfly, ...]
    partials: int  # How many warps then hold a part of each result.
    scattered: Layout  # Of those parts, numbered along a new first axis.
    gathered: Layout  # Of the same array, with all parts of a result in one thread.


@functools.lru_cache(maxsize=256)
def plan_reduction(layout: Layout, axes: tuple[int, ...]) -> Reduction:
    """Finds the kernel of the projection that drops `axes`, through lanes wherever that is possible."""
    bases = layout.registers + layout.lanes + layout.warps
    first_lane, first_warp = len(layout.registers), len(layout.registers) + LANE_BITS
    projected = [tuple(0 if d in axes else c for d, c in enumerate(basis)) for basis in bases]
    elements, results = gf2.Subspace(), gf2.Subspace()
    butterflies, warp_bits = [], []
    for bit, basis in enumerate(bases):
        same_result = results.solve(projected[bit])
        results.add(projected[bit])
        if not elements.add(basis) or same_result is None or bit < first_lane:
            continue
        if bit < first_warp:
            offset = gf2.apply(layout.rank, projected[:first_lane], same_result)
            butterflies.append(Butterfly((same_result | 1 << bit) >> first_lane, offset))
        else:
            warp_bits.append(bit)

    def part(basis: Coord) -> int:
        combination = elements.solve(basis) or 0
        return sum((combination >> bit & 1) << position for position, bit in enumerate(warp_bits))

    def build(numbered: list[Coord], extra: list[Coord]) -> Layout:
        registers, lanes, warps = numbered[:first_lane], numbered[first_lane:first_warp], numbered[first_warp:]
        return Layout(registers=registers + extra, lanes=lanes, warps=warps)

    partials = 1 << len(warp_bits)
    return Reduction(
        tuple(butterflies),
        partials,
        scattered=build([(part(basis), *rest) for basis, rest in zip(bases, projected, strict=True)], []),
        gathered=build([(0, *rest) for rest in projected], gf2.units(layout.rank + 1, 0, 1, partials)),
    )


def reduced_shape(shape: Coord, axes: tuple[int, ...]) -> Coord:
    return tuple(1 if d in axes else extent for d, extent in enumerate(shape))
