"""Register layouts: which register, lane and warp holds each element of a value."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mosaicgpu.dtypes import bit_width, element_type
from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import is_power_of_two, next_power_of_two, power_of_two_factor
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.axes import insert_axes, normalize_axes, permutation
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.notebooks import ShownAsPicture
from mosaicgpu.static import static_int, static_ints
from mosaicgpu.targets import WARP_LANES, WARPGROUP_WARPS

LANE_BITS = 5
MAX_RANK = 32
MAX_BASES = 128


@dataclass(frozen=True, init=False, repr=False)
class Layout(ShownAsPicture):
    """A linear map over GF(2) from register, lane and warp bits to the coordinates of a power-of-two tile.

    Each bit has a basis, and a thread's register holds the XOR of the bases of its set bits. A value larger than the
    tile repeats it in further registers, any number of times. A zero basis, or a warp bit with no basis, holds copies.

    Registers have no order, because renaming them is free: a register is known by its offset, the element that it holds
    in thread 0. The constructor brings the bases to one normal form, so layouts that place elements alike are equal.
    """

    registers: tuple[Coord, ...]
    lanes: tuple[Coord, ...]
    warps: tuple[Coord, ...]

    def __init__(
        self,
        *,
        registers: Sequence[Sequence[int]] = (),
        lanes: Sequence[Sequence[int]],
        warps: Sequence[Sequence[int]] = (),
    ) -> None:
        if not all(isinstance(bases, tuple | list) for bases in (registers, lanes, warps)):
            raise LayoutError(
                "`registers`, `lanes` and `warps` must each be a list of bases, such as [(0, 1), (8, 0)]."
            )
        in_registers, in_lanes, in_warps = (
            [static_ints(basis, "a basis", 0) for basis in bases] for bases in (registers, lanes, warps)
        )
        _check_bases(in_registers, in_lanes, in_warps)
        while in_warps and not any(in_warps[-1]):
            in_warps.pop()
        object.__setattr__(self, "registers", _without_repeats(in_registers, in_lanes + in_warps))
        object.__setattr__(self, "lanes", tuple(in_lanes))
        object.__setattr__(self, "warps", tuple(in_warps))

    @staticmethod
    def blocked(
        elements: Sequence[int], lanes: Sequence[int], warps: Sequence[int], order: Sequence[int] | None = None
    ) -> Layout:
        """Each thread holds a block of `elements`, a warp a grid of `lanes` threads, and the tile a grid of `warps`.

        `order` lists the axes from the fastest to the slowest. Left out, the last axis is the fastest.
        """
        levels = [static_ints(sizes, "a blocked layout's sizes", 1) for sizes in (elements, lanes, warps)]
        rank = len(levels[0])
        axes = tuple(reversed(range(rank))) if order is None else static_ints(order, "the order")
        if any(len(sizes) != rank for sizes in levels) or sorted(axes) != list(range(rank)):
            raise LayoutError(f"A blocked layout needs one entry for each axis in each of {levels} and {axes}.")
        if not all(map(is_power_of_two, itertools.chain(*levels))) or math.prod(levels[1]) != WARP_LANES:
            raise LayoutError(f"A blocked layout needs powers of two and {WARP_LANES} lanes, but it has {levels}.")
        covered, bases = (1,) * rank, []
        for sizes in levels:
            bases.append([u for d in axes for u in gf2.units(rank, d, covered[d], covered[d] * sizes[d])])
            covered = tuple(map(operator.mul, covered, sizes))
        return Layout(registers=bases[0], lanes=bases[1], warps=bases[2])

    @staticmethod
    def strided(shape: Sequence[int], vector: int = 1, warps: int = 4) -> Layout:
        """Consecutive threads hold consecutive runs of `vector` elements of `shape`, in row-major order.

        Only the power-of-two factor of each extent is spread over threads. Threads left over hold copies.
        """
        shape = static_ints(shape, "the shape", 1)
        rank, vector_bits, warp_bits = len(shape), _log2(vector, "vector"), _log2(warps, "warps")
        bits = [u for d in reversed(range(rank)) for u in gf2.units(rank, d, 1, power_of_two_factor(shape[d]))]
        if vector_bits > len(bits):
            raise LayoutError(f"The shape {shape} does not divide into runs of {vector} elements.")
        threads = bits[vector_bits:] + [(0,) * rank] * (LANE_BITS + warp_bits)
        return Layout(registers=bits[:vector_bits], lanes=threads[:LANE_BITS], warps=threads[LANE_BITS:][:warp_bits])

    @staticmethod
    def wgmma(warps: int = 4) -> Layout:
        """The layout of a wgmma accumulator. Each warp has 16 consecutive rows, so each warpgroup has 64."""
        if _log2(warps, "warps") < _log2(WARPGROUP_WARPS, "warps"):
            raise LayoutError(f"The wgmma layout needs whole warpgroups of {WARPGROUP_WARPS} warps, not {warps}.")
        return Layout.mma((warps, 1))

    @staticmethod
    def wgmma_rows(warps: int = 4) -> Layout:
        """That of a vector with one element for each row of an accumulator."""
        return Layout.wgmma(warps).reduce(1)

    @staticmethod
    def wgmma_columns(warps: int = 4) -> Layout:
        """That of a vector with one element for each column of an accumulator."""
        return Layout.wgmma(warps).reduce(0)

    @staticmethod
    def wgmma_transposed(warps: int = 4) -> Layout:
        """An accumulator's with each 8x8 block transposed, so that a thread's pairs run down the columns."""
        lanes = [(2, 0), (4, 0), (0, 1), (0, 2), (0, 4)]
        return Layout(registers=[(1, 0), (8, 0)], lanes=lanes, warps=Layout.wgmma(warps).warps)

    @staticmethod
    def wgmma_operand(dtype: Any, warps: int = 4) -> Layout:
        """That in which the tensor cores take A from registers: each thread has 32 consecutive bits of a row."""
        run = 32 // bit_width(element_type(dtype))
        if not run:
            raise LayoutError("The tensor cores take no 64-bit operands.")
        return Layout(
            registers=[*gf2.units(2, 1, 1, run), (8, 0)],
            lanes=[(0, run), (0, 2 * run), (1, 0), (2, 0), (4, 0)],
            warps=Layout.wgmma(warps).warps,
        )

    @staticmethod
    def mma(warps: Sequence[int]) -> Layout:
        """That of the result of `mg.mma`: tiles of 16x8, dealt out to a grid of (rows, columns) of warps."""
        grid = static_ints(warps, "`warps`")
        if len(grid) != 2:
            raise LayoutError(f"`warps` counts the warps along the rows and along the columns, but it is {warps!r}.")
        rows, columns = (1 << _log2(count, "warps") for count in grid)
        return Layout(
            registers=[(0, 1), (8, 0)],
            lanes=[(0, 2), (0, 4), (1, 0), (2, 0), (4, 0)],
            warps=gf2.units(2, 0, 16, 16 * rows) + gf2.units(2, 1, 8, 8 * columns),
        )

    @staticmethod
    def mma_left(warps: Sequence[int]) -> Layout:
        """That of the [M,K] operand for a result in `Layout.mma(warps)`. The warps of one row hold copies."""
        result = Layout.mma(warps)
        return Layout(registers=[(0, 1), (8, 0)], lanes=result.lanes, warps=[(row, 0) for row, _ in result.warps])

    @staticmethod
    def mma_right(warps: Sequence[int]) -> Layout:
        """That of the [K,N] operand for a result in `Layout.mma(warps)`. The warps of one column hold copies."""
        lanes = [(2, 0), (4, 0), (0, 1), (0, 2), (0, 4)]
        return Layout(registers=[(1, 0)], lanes=lanes, warps=[(0, column) for _, column in Layout.mma(warps).warps])

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.lanes[0])

    @functools.cached_property
    def tile(self) -> Coord:
        """The shape of the smallest tile whose repetition gives this layout."""
        return extents(self.rank, self.registers + self.lanes + self.warps)

    def reduce(self, axis: int | Sequence[int], keepdims: bool = False) -> Layout:
        """The sliced layout: that of a reduction over `axis`, and of whatever broadcasts along it."""
        axes = normalize_axes(axis, self.rank)
        if keepdims:
            return self._map(lambda basis: tuple(0 if d in axes else c for d, c in enumerate(basis)))
        return self._map(lambda basis: tuple(c for d, c in enumerate(basis) if d not in axes))

    def expand(self, axis: int | Sequence[int]) -> Layout:
        """This layout with new axes of extent 1, at positions `axis` of the result."""
        axes = normalize_axes(axis, self.rank + len(static_ints(axis, "the axis")))
        return self._map(lambda basis: insert_axes(basis, axes, 0))

    def transpose(self, *axes: Any) -> Layout:
        """That of a value's transpose, whose axis i is `axes[i]`. With no axes, they are reversed."""
        order = permutation(axes, self.rank)
        return self._map(lambda basis: tuple(basis[d] for d in order))

    @property
    def T(self) -> Layout:
        """This layout with its axes reversed."""
        return self.transpose()

    def fit(self, shape: Sequence[int]) -> Layout:
        """The layout that a value of `shape` has: along an axis shorter than the tile, threads hold copies."""
        shape = static_ints(shape, "the shape", 1)
        if len(shape) != self.rank:
            raise LayoutError(f"A layout of rank {self.rank} cannot hold a value of shape {shape}.")
        if any(extent % tile and tile % extent for extent, tile in zip(shape, self.tile, strict=True)):
            raise LayoutError(
                f"A layout whose tile is {self.tile} cannot hold a value of shape {shape}.",
                hint="make each extent a multiple or a divisor of the tile's.",
            )
        return restricted(self, shape)

    def offsets(self, shape: Sequence[int]) -> tuple[Coord, ...]:
        """The registers of a value of `shape`, in row-major order, each as the element that it holds in thread 0."""
        shape = static_ints(shape, "the shape", 1)
        return _offsets(self.fit(shape), shape)

    def element(self, offset: Sequence[int], thread: int) -> Coord:
        """The element that the register known by `offset` holds in `thread`, which is 32 * warp + lane."""
        return gf2.xor(tuple(offset), gf2.apply(self.rank, self.lanes + self.warps, thread))

    def __repr__(self) -> str:
        return f"Layout(registers={list(self.registers)}, lanes={list(self.lanes)}, warps={list(self.warps)})"

    def _map(self, change: Callable[[Coord], Coord]) -> Layout:
        registers, lanes, warps = ([change(b) for b in bases] for bases in (self.registers, self.lanes, self.warps))
        return Layout(registers=registers, lanes=lanes, warps=warps)


@functools.lru_cache(maxsize=4096)
def restricted(layout: Layout, shape: Coord) -> Layout:
    """As much of `layout` as a value of `shape` can have. Threads hold copies in place of the rest."""
    mask = tuple(math.gcd(extent, tile) - 1 for extent, tile in zip(shape, layout.tile, strict=True))
    return layout._map(lambda basis: gf2.masked(basis, mask))


def register_count(layout: Layout, shape: Coord) -> int:
    """How many elements each thread holds."""
    return math.prod(shape) // math.prod(layout.tile) << len(layout.registers)


def register_bases(layout: Layout, shape: Coord) -> list[Coord]:
    """The register bases, and one more for each doubling of the tile that divides `shape`."""
    doublings = (gf2.units(layout.rank, d, layout.tile[d], power_of_two_factor(n)) for d, n in enumerate(shape))
    return sorted(itertools.chain(layout.registers, *doublings))


@functools.lru_cache(maxsize=1024)
def copy_bits(layout: Layout, warps: int) -> int:
    """A mask of thread-index bits. Of `warps` warps, the threads in which all are clear hold each element once."""
    held = gf2.Subspace(layout.registers)
    threads = layout.lanes + layout.warps
    copies = sum(1 << bit for bit, basis in enumerate(threads) if not held.add(basis)) | -(1 << len(threads))
    return copies & next_power_of_two(warps * WARP_LANES) - 1


def _log2(value: int, what: str) -> int:
    number = static_int(value, f"`{what}`")
    if not is_power_of_two(number):
        raise LayoutError(f"`{what}` must be a power of two, but it is {number}.")
    return number.bit_length() - 1


def extents(rank: int, bases: Sequence[Coord]) -> Coord:
    return tuple(1 << used.bit_length() for used in gf2.bits_used(rank, bases))


def _check_bases(registers: list[Coord], lanes: list[Coord], warps: list[Coord]) -> None:
    if len(lanes) != LANE_BITS:
        raise LayoutError(f"A warp's {WARP_LANES} lanes need {LANE_BITS} bases, but there are {len(lanes)}.")
    bases, rank = registers + lanes + warps, len(lanes[0])
    if rank > MAX_RANK or len(bases) > MAX_BASES or any(c >> 32 for basis in bases for c in basis):
        raise LayoutError(f"A layout has at most {MAX_RANK} axes and {MAX_BASES} bases, with coordinates under 2^32.")
    if any(len(basis) != rank for basis in bases):
        raise LayoutError(f"The bases of a layout must all have one rank, but they are {bases}.")
    held, tile = gf2.Subspace(bases), extents(rank, bases)
    for axis, extent in enumerate(tile):
        for element in gf2.units(rank, axis, 1, extent):
            if element not in held:
                raise LayoutError(f"No register of any thread holds element {element} of the layout's {tile} tile.")


def _without_repeats(registers: list[Coord], threads: list[Coord]) -> tuple[Coord, ...]:
    """A normal basis of the registers, less each that only doubles the tile: repetition says the same."""
    rank, kept = len(threads[0]), gf2.Subspace(registers).basis()
    for basis in kept[::-1]:
        others = extents(rank, [b for b in kept if b != basis] + threads)
        if gf2.is_unit(basis) and any(map(operator.ge, basis, others)):
            kept.remove(basis)
    return tuple(kept)


@functools.lru_cache(maxsize=256)
def _offsets(layout: Layout, shape: Coord) -> tuple[Coord, ...]:
    corners = itertools.product(*(range(0, extent, tile) for extent, tile in zip(shape, layout.tile, strict=True)))
    in_tile = gf2.span(layout.rank, layout.registers)
    return tuple(sorted(gf2.xor(corner, offset) for corner in corners for offset in in_tile))


SCALAR = Layout(lanes=[()] * LANE_BITS)
