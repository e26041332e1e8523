"""Plans the instructions that move a value between registers and memory."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mosaicgpu.integers import power_of_two_factor
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import MemoryLayout
from mosaicgpu.layouts.register import Layout, copy_bits, register_bases

MAX_VECTOR_BYTES = 16
MATRIX_ROW_BYTES = 16  # ldmatrix and stmatrix move 8 such rows for each 32-bit register.


@dataclass(frozen=True)
class Transfer:
    """A list of like instructions that together move every register once.

    In each, a thread passes the address of element `corner XOR addressed(thread)`, where `addressed` has the bases
    `address_bases`, and moves the registers `corner XOR offset`, in the order of `offsets`.
    """

    kind: Literal["vector", "matrix", "transposed matrix"]
    address_bases: tuple[Coord, ...]
    corners: tuple[Coord, ...]
    offsets: tuple[Coord, ...]

    def registers(self, corner: Coord) -> list[Coord]:
        return [gf2.xor(corner, offset) for offset in self.offsets]


@functools.lru_cache(maxsize=1024)
def plan_transfer(layout: Layout, memory: MemoryLayout, *, matrices: bool, widest: int = MAX_VECTOR_BYTES) -> Transfer:
    """The plan with the fewest instructions, each of at most `widest` bytes. `layout` must fit the memory's shape."""
    run = _contiguous_run(memory, widest)
    plans = [_vector_plan(layout, memory, run)]
    if matrices:
        plans += _matrix_plans(layout, memory, run)
    return min(plans, key=lambda plan: len(plan.corners))


def plan_common_vectors(layout: Layout, source: MemoryLayout, destination: MemoryLayout) -> Transfer:
    """A plan that serves both memories, with the widest vectors that are contiguous in both."""
    runs = (_contiguous_run(memory, MAX_VECTOR_BYTES) for memory in (source, destination))
    common = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(*runs, strict=False))
    return _vector_plan(layout, destination, [bit for bit, _ in common])


def _contiguous_run(memory: MemoryLayout, widest: int) -> list[Coord]:
    """The inverse image of the low address bits, as far as every such run is whole and aligned."""
    rank = len(memory.shape)
    bits = (u for d, n in enumerate(memory.shape) for u in gf2.units(rank, d, 1, power_of_two_factor(n)))
    at_offset = {memory.offset(bit): bit for bit in bits}
    run: list[Coord] = []
    while (width := memory.itemsize << len(run)) < min(widest * memory.per_byte, memory.alignment):
        if width not in at_offset or not _runs_are_aligned(memory, [*run, at_offset[width]], 2 * width):
            break
        run.append(at_offset[width])
    return run


def _runs_are_aligned(memory: MemoryLayout, run: Sequence[Coord], width: int) -> bool:
    for axis, mask in enumerate(gf2.bits_used(len(memory.shape), run)):
        offsets, index = memory.axis_offsets(axis), np.arange(memory.shape[axis])
        starts = offsets[index & ~mask]
        if (starts % width).any() or (offsets != starts + offsets[index & mask]).any():
            return False
    return True


def _touches(vectors: Sequence[Coord], bits: Sequence[Coord]) -> bool:
    return any(any(gf2.masked(vector, bit)) for vector in vectors for bit in bits)


def _corners(layout: Layout, shape: Coord, moved: Sequence[Coord]) -> tuple[Coord, ...]:
    mask = gf2.bits_used(layout.rank, moved)
    return tuple(offset for offset in layout.offsets(shape) if not any(gf2.masked(offset, mask)))


def _vector_plan(layout: Layout, memory: MemoryLayout, run: Sequence[Coord]) -> Transfer:
    threads, held = layout.lanes + layout.warps, register_bases(layout, memory.shape)
    vector: list[Coord] = []
    for bit in run:
        if bit not in held or _touches(threads, [bit]):
            break
        vector.append(bit)
    return Transfer("vector", threads, _corners(layout, memory.shape, vector), tuple(gf2.span(layout.rank, vector)))


def _matrix_plans(layout: Layout, memory: MemoryLayout, run: Sequence[Coord]) -> Iterator[Transfer]:
    whole_warp = not copy_bits(layout, warps=1)  # No lane can sit out of these instructions.
    if memory.bits << len(run) != 8 * MATRIX_ROW_BYTES or memory.bits > 32 or not whole_warp:
        return
    held = [basis for basis in register_bases(layout, memory.shape) if gf2.is_unit(basis)]
    # Nearest neighbours first, and rows before columns, is the order in which the tensor cores take registers.
    spare = sorted((basis for basis in held if basis not in run), key=lambda basis: (max(basis), basis[::-1]))

    def plan(
        kind: Literal["matrix", "transposed matrix"], packed: Sequence[Coord], rows: Sequence[Coord]
    ) -> Iterator[Transfer]:
        # Lanes 8i to 8i + 7 pass the row addresses of matrix i, of up to four.
        matrices = [basis for basis in spare if basis not in packed][:2]
        address_bases = (*rows, *matrices, *[(0,) * layout.rank] * (2 - len(matrices)), *layout.warps)
        moved = [*packed, *matrices]
        corners = _corners(layout, memory.shape, moved)
        if not _touches(address_bases + corners, run):
            yield Transfer(kind, address_bases, corners, tuple(gf2.span(layout.rank, moved)))

    # A row of a matrix is one register in each of four neighbouring lanes.
    if tuple(run[-2:]) == layout.lanes[:2] and all(bit in held for bit in run[:-2]):
        yield from plan("matrix", run[:-2], layout.lanes[2:])
    # Transposed, it is half a register in every fourth lane.
    if memory.bits == 16 and tuple(run) == layout.lanes[2:] and spare:
        yield from plan("transposed matrix", spare[:1], (spare[0], *layout.lanes[:2]))
