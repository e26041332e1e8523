"""Plans loads and stores between tensor memory and registers, and gives the register layouts that they can move.

An instruction's shape is a linear map from the bits of a thread's and a register's number to a lane and a word. A
register layout fits it where the ref's own layout takes the same bits to the same places.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import power_of_two_factor
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.register import LANE_BITS, Layout
from mosaicgpu.layouts.tensor_memory import COLUMN_ALIGNMENT, HALF_QUARTER, QUARTER, TensorLayout

MAX_REGISTERS = 128  # Of one instruction.
WARPGROUP_BITS = 7


class Shape(NamedTuple):
    """Places are (lane, word). A fifth thread bit that is left out moves by a distance that the instruction states."""

    lanes: int
    threads: tuple[Coord, ...]
    registers: tuple[Coord, ...]
    words: int  # From one repeat to the next.


_ROWS = ((1, 0), (2, 0), (4, 0))
SHAPES = {
    "32x32b": Shape(QUARTER, (*_ROWS, (8, 0), (16, 0)), (), 1),
    "16x256b": Shape(HALF_QUARTER, ((0, 2), (0, 4), *_ROWS), ((0, 1), (8, 0)), 8),
    "16x128b": Shape(HALF_QUARTER, ((0, 1), (0, 2), *_ROWS), ((8, 0),), 4),
    "16x64b": Shape(HALF_QUARTER, ((8, 0), (0, 1), *_ROWS), (), 2),
    "16x32bx2": Shape(HALF_QUARTER, (*_ROWS, (8, 0)), (), 1),
}


class Instruction(NamedTuple):
    address: int  # In the hardware's units, from that of the warp.
    repeats: int
    offsets: tuple[Coord, ...]  # The elements of its registers, from the low bits of the first.


@dataclass(frozen=True)
class TensorTransfer:
    shape: str
    unpacked: bool  # Whether a register holds the low halves of two cells.
    second_half: int | None  # The columns from the first 16 threads to the others, for the shape that states them.
    warp_addresses: tuple[int, ...]  # What each bit of a warp's number adds.
    instructions: tuple[Instruction, ...]


def _is_unpacked(memory: TensorLayout) -> bool:
    return not memory.packed and memory.bits == 16


def _offset(memory: TensorLayout, place: Coord) -> int:
    return place[0] * memory.row_pitch + place[1] * memory.cell * (1 + _is_unpacked(memory))


def _within_word(memory: TensorLayout) -> list[int]:
    step = memory.cell if _is_unpacked(memory) else memory.itemsize
    return [step * position for position in range(32 // memory.bits)]


def _quarter_offsets(memory: TensorLayout) -> list[int]:
    """Warp w reaches only quarter w % 4."""
    return [(lane & ~memory.copies) * memory.row_pitch for lane in (QUARTER, 2 * QUARTER)]


@functools.lru_cache(maxsize=256)
def plan_tensor_transfer(layout: Layout, memory: TensorLayout, registers: int = MAX_REGISTERS) -> TensorTransfer:
    """Covers a thread's elements with the fewest instructions of at most `registers` each."""
    if memory.bits > 32:
        raise LayoutError("A register takes at most the 32 bits of a cell.", hint="bitcast it to a narrower type.")
    bases = [*layout.lanes, *layout.warps]
    bases += [(0,) * layout.rank] * (WARPGROUP_BITS - len(bases))
    moves, offsets = [int(memory.offset(basis)) for basis in bases], layout.offsets(memory.shape)
    if moves[LANE_BITS:WARPGROUP_BITS] != _quarter_offsets(memory):
        raise LayoutError(f"Each warp of a warpgroup must hold part of its own {QUARTER} lanes, and no others.")
    name = next((name for name, shape in SHAPES.items() if _threads_fit(shape, moves, memory)), None)
    if name is None or not _is_additive(bases, moves, offsets, memory):
        raise LayoutError("No instruction deals out lanes and columns to a warp's threads in that way.")
    shape = SHAPES[name]
    if not memory.starts_at(lanes=shape.lanes, columns=(columns := _column_alignment(shape, memory))):
        multiples = f"{shape.lanes} lanes" + f" and of {columns} columns" * (columns > 1)
        raise LayoutError(f"It is not known to start a cell, at a multiple of {multiples}.")
    return TensorTransfer(
        name,
        _is_unpacked(memory),
        None if len(shape.threads) == LANE_BITS else moves[LANE_BITS - 1] // memory.cell,
        (QUARTER << 16, 2 * QUARTER << 16, *(move // memory.cell for move in moves[WARPGROUP_BITS:])),
        tuple(_cover(shape, memory, {int(memory.offset(offset)): offset for offset in offsets}, registers)),
    )


def _threads_fit(shape: Shape, moves: list[int], memory: TensorLayout) -> bool:
    stated = moves[len(shape.threads) : LANE_BITS]
    # The manual does not say in what unit that distance counts where halves are packed.
    if stated and (_is_unpacked(memory) or not 0 < stated[0] < memory.row_pitch):
        return False
    free = (*stated, *moves[WARPGROUP_BITS:])
    in_place = moves[: len(shape.threads)] == [_offset(memory, place) for place in shape.threads]
    return in_place and all(_starts_instruction(shape, memory, move) for move in free)


def _column_alignment(shape: Shape, memory: TensorLayout) -> int:
    """The manual gives no rule, and cards are reported to fault on some odd columns, so each repeat is aligned."""
    return min(_offset(memory, (0, shape.words)) // memory.cell, COLUMN_ALIGNMENT)


def _starts_instruction(shape: Shape, memory: TensorLayout, offset: int) -> bool:
    aligned = offset % (_column_alignment(shape, memory) * memory.cell) == 0
    return aligned and offset // memory.row_pitch in range(0, QUARTER, shape.lanes)


def _is_additive(bases: list[Coord], moves: list[int], offsets: tuple[Coord, ...], memory: TensorLayout) -> bool:
    """Whether every register lies as far from its thread's first as it does in thread 0."""
    firsts, registers = np.array(gf2.span(len(memory.shape), bases)).T, np.array(offsets).T
    bits = np.arange(firsts.shape[1])[:, None] >> np.arange(len(moves)) & 1
    expected = (bits @ np.array(moves))[:, None] + memory.offset(list(registers))
    return bool((memory.offset(list(firsts[:, :, None] ^ registers[:, None, :])) == expected).all())


def _cover(shape: Shape, memory: TensorLayout, left: dict[int, Coord], registers: int) -> Iterator[Instruction]:
    one_repeat = [_offset(memory, place) + at for place in gf2.span(2, shape.registers) for at in _within_word(memory)]
    pitch, most = _offset(memory, (0, shape.words)), max(1, registers >> len(shape.registers))
    for first in sorted(left):
        if first not in left:
            continue
        found = 0
        while found < most and all(first + found * pitch + at in left for at in one_repeat):
            found += 1
        if not found or not _starts_instruction(shape, memory, first):
            raise LayoutError("A thread must hold whole 32-bit words, and all that one instruction gives it.")
        repeats = 1 << found.bit_length() - 1
        held = (left.pop(first + repeat * pitch + at) for repeat in range(repeats) for at in one_repeat)
        yield Instruction(first // memory.cell, repeats, tuple(held))


@functools.lru_cache(maxsize=256)
def transfer_layout(memory: TensorLayout, name: str | None, warps: int) -> Layout:
    """The register layout in which the shape `name` moves a ref. Further warpgroups share out its columns.

    With no name, it is a row for each thread, or for a ref in 16 lanes of each quarter, wgmma's layout if that fits.
    """
    if name is not None:
        return _layout_for(memory, SHAPES[name], warps)
    errors = []
    for shape in ("32x32b", "16x256b" if memory.bits == 32 else "16x128b", "16x64b", "16x32bx2"):
        try:
            return _layout_for(memory, SHAPES[shape], warps)
        except LayoutError as error:
            errors.append(error)
    raise errors[0]


def _layout_for(memory: TensorLayout, shape: Shape, warps: int) -> Layout:
    rank = len(memory.shape)
    units = (u for axis, n in enumerate(memory.shape) for u in gf2.units(rank, axis, 1, power_of_two_factor(n)))
    free, zero = {int(memory.offset(unit)): unit for unit in units}, (0,) * rank
    if any(move and move not in free for move in _quarter_offsets(memory)):
        raise LayoutError(
            "A warpgroup reaches all four quarters of the lanes together, and a power of two must tell them apart.",
            hint="slice columns, not lanes. "
            "If the parts of a split N are no power of two, take `ref.reshape(M, split, -1)`.",
        )
    lanes = [free.pop(_offset(memory, place), zero) for place in shape.threads]
    quarters = [free.pop(move, zero) for move in _quarter_offsets(memory)]
    kept = [*_within_word(memory), *(_offset(memory, place) for place in shape.registers)]
    spare = sorted(
        (move for move in free if move not in kept and _starts_instruction(shape, memory, move)),
        key=lambda move: (move < memory.row_pitch, move),
    )
    stated, warpgroups = LANE_BITS - len(lanes), power_of_two_factor(warps).bit_length() - 3
    shared_out = [free.pop(spare.pop()) if spare else zero for _ in range(stated + warpgroups)]
    if zero in (lanes := lanes + shared_out[:stated]):
        raise LayoutError(f"It does not have the {shape.lanes} lanes by {32 * shape.words} bits of an instruction.")
    layout = Layout(registers=list(free.values()), lanes=lanes, warps=quarters + shared_out[stated:])
    if SHAPES[plan_tensor_transfer(layout, memory).shape] != shape:
        raise LayoutError("It has no second run of columns, which half of a warp's threads would take.")
    return layout
