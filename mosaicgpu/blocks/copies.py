"""Moves one block between its array and shared memory: by TMA, or where that cannot address it, by the threads."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from mosaicgpu import tma
from mosaicgpu.blocks.grid import unflatten
from mosaicgpu.blocks.spec import Blocked
from mosaicgpu.dtypes import E8M0, I32, I64, U8, bit_width
from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import power_of_two_factor, round_up
from mosaicgpu.language.barriers import Barrier
from mosaicgpu.language.control import loop
from mosaicgpu.language.creation import full, iota, zeros
from mosaicgpu.language.indexing import ds
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.tracing import scope
from mosaicgpu.language.values import Value, as_value, where
from mosaicgpu.layouts import Layout
from mosaicgpu.targets import WARP_LANES

Indices = Sequence[int | Value]

ELEMENTS_IN_FLIGHT = 16  # For each thread that copies.


def load_by_tma(
    blocked: Blocked, array: Ref, indices: Indices, tile: Ref, full: Barrier, to_pair: bool = False
) -> None:
    tma.load(*_ends(blocked, array, indices, tile), full, multicast_axis=0 if to_pair else None)


def store_by_tma(blocked: Blocked, array: Ref, indices: Indices, tile: Ref) -> None:
    window, source = _ends(blocked, array, indices, tile)
    tma.store(source, window, commit=False)


def load_by_threads(blocked: Blocked, array: Ref, indices: Indices, tile: Ref) -> None:
    def move(source: Ref, exists: Value, target: Ref, in_tile: Value) -> None:
        target.store(source.load(mask=exists), mask=in_tile)

    if array.dtype == E8M0:  # TMA pads with zero bits, and this type would take the number 0 as NaN.
        array, tile = array.bitcast(U8), tile.bitcast(U8)
    if 0 in array.shape:
        tile[...] = zeros(tile.shape, tile.dtype)
    else:
        _each_element(blocked, array, indices, tile, move)


def store_by_threads(blocked: Blocked, array: Ref, indices: Indices, tile: Ref) -> None:
    def move(target: Ref, exists: Value, source: Ref, in_tile: Value) -> None:
        target.store(source.load(mask=in_tile), mask=exists)

    if 0 not in array.shape:
        _each_element(blocked, array, indices, tile, move)


def _starts(blocked: Blocked, indices: Indices) -> list[Any]:
    """A block outside the array starts just past its end, so that no start wraps around or is negative."""
    starts: list[Any] = []
    for index, count, size in zip(indices, blocked.counts, blocked.sizes, strict=True):
        is_long = (count + 1) * size >= 2**31
        if isinstance(index, Value):
            index = index.astype(I64 if index.dtype.itemsize == 8 else I32)
            index = where((index >= 0) & (index < count), index, count).astype(I64 if is_long else I32)
        elif is_long:
            index = full((), index, I64)  # The offsets would narrow a Python int.
        starts.append(index * size)
    return starts


def _ends(blocked: Blocked, array: Ref, indices: Indices, tile: Ref) -> tuple[Ref, Ref]:
    starts, block = _starts(blocked, indices), list(blocked.block)
    if bit_width(array.dtype) < 8:
        if not block or not block[-1]:
            raise LayoutError("TMA moves whole bytes.")
        array, tile = array.bitcast(U8), tile.bitcast(U8)
        starts[-1], block[-1] = starts[-1] // 2, block[-1] // 2
    return array.at[tuple(ds(start, size) if size else start for start, size in zip(starts, block, strict=True))], tile


def _each_element(
    blocked: Blocked, array: Ref, indices: Indices, tile: Ref, move: Callable[[Ref, Value, Ref, Value], None]
) -> None:
    """Calls `move` on some elements of the array and which of them exist, and then the same of the tile.

    Neighbouring lanes take neighbouring elements, so accesses coalesce whatever the block's shape and alignment.
    """
    if not blocked.shape:
        return move(array, as_value(True), tile, as_value(True))
    starts, total, warps = _starts(blocked, indices), math.prod(blocked.sizes), power_of_two_factor(scope().warps)
    count = min(round_up(total, warps * WARP_LANES), ELEMENTS_IN_FLIGHT * warps * WARP_LANES)
    tile = tile if tile.ndim else tile.reshape(1)

    @loop(0, total, count)
    def _(first: Value) -> None:
        flat = first + iota(count, layout=Layout.strided((count,), 1, warps))
        own, offsets = flat < total, unflatten(flat, blocked.sizes)
        places = [start + offset for start, offset in zip(starts, offsets, strict=True)]
        inside = functools.reduce(operator.and_, map(operator.lt, places, blocked.shape), own)
        kept = tuple(offset for offset, size in zip(offsets, blocked.block, strict=True) if size)
        move(array.at[tuple(places)], inside, tile.at[kept or flat], own)
