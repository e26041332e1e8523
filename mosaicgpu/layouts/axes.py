"""Arithmetic on axes and coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.static import static_ints


def normalize_axes(axis: int | Sequence[int], rank: int) -> tuple[int, ...]:
    given = static_ints(axis, "the axis")
    axes = sorted({d % rank for d in given if -rank <= d < rank})
    if len(axes) != len(given):
        raise LayoutError(f"axis={axis!r} does not name distinct axes of a value of rank {rank}.")
    return tuple(axes)


def permutation(axes: Sequence[Any], rank: int) -> tuple[int, ...]:
    """The arguments of a `transpose` method, which may be one tuple, or none for the reverse order."""
    given = static_ints(axes[0] if len(axes) == 1 else tuple(axes), "the axes") or tuple(reversed(range(rank)))
    if sorted(d % rank for d in given if -rank <= d < rank) != list(range(rank)) or len(given) != rank:
        raise LayoutError(f"{given} is no permutation of {rank} axes.")
    return tuple(d % rank for d in given)


def insert_axes(coord: Coord, axes: Sequence[int], fill: int) -> Coord:
    rest = iter(coord)
    return tuple(fill if d in axes else next(rest) for d in range(len(coord) + len(axes)))


def reindex(coord: Coord, old: Coord, new: Coord) -> Coord:
    """Where a reshape takes an element."""
    flat = 0
    for index, extent in zip(coord, old, strict=True):
        flat = flat * extent + index
    return tuple(flat // math.prod(new[d + 1 :]) % extent for d, extent in enumerate(new))
