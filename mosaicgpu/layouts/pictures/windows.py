"""Which elements a picture shows: the author's window, or as many as stay readable."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import ceil_div
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.static import static_int

Window: TypeAlias = tuple[range, ...]

MAX_ELEMENTS = 1 << 16
MAX_BOXES = 8192
# Of the boxes in a picture with no window.
READABLE_BOXES, READABLE_COLUMNS, READABLE_ROWS, READABLE_MATRICES = 2048, 32, 128, 8


def parse_window(window: Any, shape: Coord) -> Window:
    """The ranges that a NumPy index of integers, slices and perhaps `...` selects."""
    entries = list(window) if isinstance(window, tuple) else [window]
    gap = next((i for i, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    before, after = entries[:gap], entries[gap + 1 :]
    if len(before) + len(after) > len(shape):
        raise LayoutError(f"The window has more axes than the shape {shape}.")
    entries = [*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after]
    ranges = tuple(_axis_range(entry, axis, shape[axis]) for axis, entry in enumerate(entries))
    require_at_most(math.prod(map(len, ranges)), MAX_ELEMENTS, "elements")
    return ranges


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        hint = "pass a smaller `window`, or none."
        raise LayoutError(f"A picture shows at most {limit:,} {what}, but this window has {count:,}.", hint=hint)


def first_elements(shape: Coord) -> Window:
    """As many as can be looked at, to learn how many share a box."""
    return _corner(shape, (1,) * len(shape), MAX_ELEMENTS, MAX_ELEMENTS // READABLE_ROWS)


def readable(window: Window, box: Coord) -> Window:
    """The start of `window` that makes a picture of a comfortable size, given the shape of a box."""
    return _corner([len(axis) for axis in window], box, READABLE_BOXES, READABLE_COLUMNS)


def _corner(shape: Sequence[int], box: Coord, total: int, columns: int) -> Window:
    """At most `total` boxes, taking the last axes first. A single row folds, so it can be longer than `columns`."""
    needed = list(map(ceil_div, shape, box))
    is_row, counts = math.prod(needed[:-1]) == 1, list[int]()
    for depth, count in enumerate(reversed(needed)):
        limits = (columns * 16 if is_row else columns, READABLE_ROWS, READABLE_MATRICES // math.prod(counts[2:]))
        counts.append(min(count, limits[min(depth, 2)], total // math.prod(counts)))
    return tuple(range(min(n, count * step)) for n, count, step in zip(shape, counts[::-1], box, strict=True))


def _axis_range(entry: Any, axis: int, extent: int) -> range:
    if isinstance(entry, slice):
        start, stop = (end if end is None else static_int(end, "A window's bound") for end in (entry.start, entry.stop))
        chosen = range(extent)[start:stop]
        if entry.step is not None and static_int(entry.step, "A window's step") != 1:
            raise LayoutError(f"A window's slices have no step, but that of axis {axis} is {entry.step}.")
    elif hasattr(type(entry), "__index__"):
        position = static_int(entry, "A window's index")
        chosen = range(extent)[position:][:1] if position >= -extent else range(0)
    else:
        raise LayoutError(f"A window has integers and slices, unlike {entry!r}.", hint="write it as `np.s_[:16, 8:]`.")
    if not chosen:
        raise LayoutError(f"The window has none of the {extent} elements along axis {axis}.")
    return chosen
