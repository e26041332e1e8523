"""Which bytes a TMA copy touches, in the tensor and in shared memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np

from mosaicgpu.sim.asynchronous import Pieces
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.footprints import CHUNK, Footprint, swizzled
from mosaicgpu.sim.lanes import NAN_FILL, Array
from mosaicgpu.sim.memory import Region
from mosaicgpu.sim.tensor_map import Tiling


def box_in_tensor(region: Region, start: int, tiling: Tiling, corner: Sequence[int], *, writes: bool) -> Pieces:
    """The box at `corner` (outermost first) of the tensor at offset `start`, clipped to the tensor."""
    if not 0 <= start <= region.size - tiling.span:
        raise Fault(
            f"out-of-bounds tensor map: its shape {tiling.shape} and strides {tiling.strides} reach from byte {start} "
            f"to byte {start + tiling.span} of {region.name}, which has {region.size} bytes"
        )
    region.check("tensor", start, tiling.span, CHUNK, writes=writes)
    if corner[-1] * tiling.item_size % CHUNK:
        raise Fault(
            f"misaligned TMA copy: the box at {tuple(corner)} of {region.name} starts "
            f"{corner[-1] * tiling.item_size} bytes into a row, which is not a multiple of {CHUNK}"
        )
    if not writes:
        return _clipped(region, start, tiling, corner)
    if min(corner) < 0:
        raise Fault(f"a TMA store to {region.name} starts at {tuple(corner)}; only loads take negative coordinates")
    # Unlike a load, a store is clipped in whole chunks, and so writes on past an edge that cuts one.
    width = tiling.shape[-1] + -tiling.shape[-1] % (CHUNK // tiling.item_size)
    box = _clipped(region, start, replace(tiling, shape=(*tiling.shape[:-1], width)), corner)
    if (end := int(box.offsets.max(initial=-box.unit)) + box.unit) > region.size:
        raise Fault(
            f"out-of-bounds TMA store: it writes whole chunks of {CHUNK} bytes, and so reaches byte {end} of "
            f"{region.name}, which has {region.size} bytes"
        )
    return box


def _clipped(region: Region, start: int, tiling: Tiling, corner: Sequence[int]) -> Pieces:
    start += sum(map(operator.mul, corner, tiling.strides))
    if min(corner) >= 0 and all(map(operator.le, map(operator.add, corner, tiling.box), tiling.shape)):
        return Pieces(region, start + _tensor_offsets(tiling, CHUNK), CHUNK)
    unit = math.gcd(CHUNK, tiling.shape[-1] * tiling.item_size)  # The tensor's edge may cut a chunk.
    indices = [index + steps for index, steps in zip(corner, _box_indices(tiling, unit), strict=True)]
    within = [(index >= 0) & (index < n) for index, n in zip(indices, tiling.shape, strict=True)]
    inside = reduce(np.logical_and.outer, within).reshape(-1)
    offsets = start + _tensor_offsets(tiling, unit)[inside]
    return Pieces(region, offsets, unit, inside, NAN_FILL if tiling.nan_fill else 0)


def box_in_shared(region: Region, start: int, tiling: Tiling) -> Pieces:
    """A box lies densely in row-major order, and is then swizzled by its address."""
    size = tiling.box_bytes
    if tiling.row_bytes < tiling.swizzle:
        raise Fault(
            f"the box has rows of {tiling.row_bytes} bytes under a swizzle of {tiling.swizzle}, "
            "and the manual does not say where those lie",
            hint="make the box as wide as the swizzle.",
        )
    region.check("TMA copy", start, size, 128)
    footprint = _shared_footprint(start, size, tiling.swizzle, tiling.swizzle_unit)
    return Pieces(region, footprint.offsets, CHUNK, footprint=footprint)


def linear_span(region: Region, start: int, size: int, *, writes: bool) -> Pieces:
    if size % CHUNK or not size:
        raise Fault(f"a bulk copy of {size} bytes is not a positive multiple of {CHUNK}")
    region.check("bulk copy", start, size, CHUNK, writes=writes)
    return Pieces(region, np.arange(start, start + size, CHUNK), CHUNK)


def _box_indices(tiling: Tiling, unit: int) -> list[Array]:
    return [*map(np.arange, tiling.box[:-1]), np.arange(0, tiling.box[-1], unit // tiling.item_size)]


@lru_cache(maxsize=64)
def _tensor_offsets(tiling: Tiling, unit: int) -> Array:
    steps = [index * stride for index, stride in zip(_box_indices(tiling, unit), tiling.strides, strict=True)]
    return reduce(np.add.outer, steps).reshape(-1)


@lru_cache(maxsize=256)
def _shared_footprint(start: int, size: int, swizzle: int, unit: int) -> Footprint:
    return Footprint(swizzled(np.arange(start, start + size, CHUNK), swizzle, unit))
