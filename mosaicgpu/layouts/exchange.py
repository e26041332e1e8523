"""Plans a change of layout through shared memory, with a swizzle made for the two layouts."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from mosaicgpu.dtypes import DType, bit_width
from mosaicgpu.integers import power_of_two_factor
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.banks import BANK_BYTES, LINE_BYTES, passes, request_lanes
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import MemoryLayout
from mosaicgpu.layouts.register import Layout, register_bases
from mosaicgpu.layouts.transfer import MAX_VECTOR_BYTES, Transfer, plan_transfer

MAX_ROUND_BYTES = 32 * 1024  # Larger values go in several rounds, if whole tiles of both layouts can be told apart.


@dataclass(frozen=True)
class Exchange:
    """A value is cut into chunks, each of which becomes a line of a row-major array by a linear map."""

    chunk: Coord
    order: tuple[Coord, ...]  # The element of a chunk that each bit of a position in the line stands for.
    dtype: DType
    rounds: tuple[tuple[Coord, ...], ...] = ()  # The corners of the chunks that are in memory together.
    _in_line: dict[Layout, Layout] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def memory(self) -> MemoryLayout:
        return MemoryLayout.row_major((math.prod(self.chunk),), self.dtype, LINE_BYTES)

    @property
    def nbytes(self) -> int:
        return self.memory.nbytes * len(self.rounds[0])

    def position(self, element: Coord) -> Coord:
        return (self._positions.solve(element) or 0,)

    def element(self, position: Coord) -> Coord:
        return gf2.apply(len(self.chunk), self.order, position[0])

    def in_line(self, layout: Layout) -> Layout:
        """Which thread holds each position of a chunk."""
        if layout not in self._in_line:
            levels = register_bases(layout, self.chunk), layout.lanes, layout.warps
            registers, lanes, warps = (list(map(self.position, bases)) for bases in levels)
            self._in_line[layout] = Layout(registers=registers, lanes=lanes, warps=warps)
        return self._in_line[layout]

    def transfer(self, layout: Layout) -> Transfer:
        return plan_transfer(self.in_line(layout), self.memory, matrices=True)

    @functools.cached_property
    def _positions(self) -> gf2.Subspace:
        return gf2.Subspace(self.order)


@functools.lru_cache(maxsize=256)
def plan_exchange(source: Layout, target: Layout, shape: Coord, dtype: DType) -> Exchange:
    """The arrangement that takes the fewest instructions and passes, of those that let either side move vectors."""
    chunk, sides = _chunk(source, target, shape, dtype), (source, target)
    runs = dict.fromkeys(tuple(run) for a, b in (sides, sides[::-1]) for run in _runs(a, b, chunk, dtype))
    best = min((_arranged(run, sides, chunk, dtype) for run in runs), key=lambda plan: _cost(plan, sides))
    corners = list(itertools.product(*(range(0, extent, step) for extent, step in zip(shape, chunk, strict=True))))
    together = max(1, MAX_ROUND_BYTES // best.memory.nbytes)
    return replace(best, rounds=tuple(tuple(corners[i : i + together]) for i in range(0, len(corners), together)))


def _chunk(source: Layout, target: Layout, shape: Coord, dtype: DType) -> Coord:
    chunk = list(map(power_of_two_factor, shape))
    for axis, least in enumerate(map(max, source.tile, target.tile)):
        while chunk[axis] > least and math.prod(chunk) * dtype.itemsize > MAX_ROUND_BYTES:
            chunk[axis] //= 2
    return tuple(chunk)


def _runs(layout: Layout, other: Layout, chunk: Coord, dtype: DType) -> Iterator[Sequence[Coord]]:
    """Choices for the lowest bits of a position that let `layout` move vectors or matrices."""
    both = gf2.Subspace(register_bases(other, chunk))
    # Neighbours along the last axis come first, since they are likely to share a word already.
    held = sorted(register_bases(layout, chunk), key=lambda basis: basis not in both)
    in_vector, in_word = (_bits_of(nbytes, dtype) for nbytes in (MAX_VECTOR_BYTES, BANK_BYTES))
    yield from (held[:length] for length in range(in_vector + 1))
    yield [*held[:in_word], *layout.lanes[:2]]
    if bit_width(dtype) == 16:
        yield layout.lanes[2:]


def _arranged(run: Sequence[Coord], sides: Sequence[Layout], chunk: Coord, dtype: DType) -> Exchange:
    """Starts with `run`, and ends with line bits in which no two lanes of a request differ alone."""
    rank = len(chunk)
    # Bases that are not in the run must not involve it, or no vector would be aligned, so they come before units.
    threads = [basis for layout in sides for basis in layout.lanes + layout.warps]
    others = [*threads, *(u for d in reversed(range(rank)) for u in gf2.units(rank, d, 1, chunk[d]))]
    plain = Exchange(chunk, tuple(gf2.independent([*run, *others])), dtype)
    kept = max(len(gf2.independent(run)), _bits_of(BANK_BYTES, dtype))
    low, rest = plain.order[:kept], plain.order[kept:]
    a, b = (
        gf2.Subspace([*low, *(plain.element(lane) for lane in request_lanes(plain.transfer(side), bit_width(dtype)))])
        for side in sides
    )
    lines: list[Coord] = []
    while len(lines) < len(plain.order) - _bits_of(LINE_BYTES, dtype):
        spanned = gf2.Subspace(lines)
        free = [basis for basis in rest[::-1] if basis not in spanned]
        x, y = (next((basis for basis in free if basis not in space), free[0]) for space in (a, b))
        # Of a vector outside each of two subspaces, and their sum, one is outside both.
        lines.append(next((v for v in (x, y, gf2.xor(x, y)) if v not in a and v not in b), x))
        a.add(lines[-1])
        b.add(lines[-1])
    banks = gf2.independent([*lines, *rest])[len(lines) :]
    return replace(plain, order=(*low, *banks, *lines))


def _cost(plan: Exchange, sides: Sequence[Layout]) -> int:
    total = 0
    for transfer in map(plan.transfer, sides):
        requests = max(1, len(transfer.offsets) * plan.dtype.itemsize // BANK_BYTES)
        total += len(transfer.corners) * (1 + requests * passes(transfer, plan.memory))
    return total


def _bits_of(nbytes: int, dtype: DType) -> int:
    """The bits of a position that `nbytes` span."""
    return max(nbytes // dtype.itemsize, 1).bit_length() - 1
