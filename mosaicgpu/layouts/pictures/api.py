"""`mg.picture`, and what it returns."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from mosaicgpu.dtypes import F32
from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import SWIZZLE_ROWS
from mosaicgpu.layouts.pictures.accesses import Loaded
from mosaicgpu.layouts.pictures.fields import Subject
from mosaicgpu.layouts.pictures.grid import Grid, make_grid
from mosaicgpu.layouts.pictures.memories import InSharedMemory, InTensorMemory
from mosaicgpu.layouts.pictures.registers import InRegisters
from mosaicgpu.layouts.pictures.svg import to_svg
from mosaicgpu.layouts.pictures.text import to_text
from mosaicgpu.layouts.pictures.windows import parse_window
from mosaicgpu.layouts.register import MAX_RANK, Layout
from mosaicgpu.layouts.tensor_memory import TensorBuffer
from mosaicgpu.layouts.transforms import Buffer, Swizzle, Tile, Transform
from mosaicgpu.static import static_ints

MAX_SIZE_BITS = 48  # So that every address and register's number fits NumPy's integers.


class Picture:
    """What `mg.picture` drew. It prints as text, shows as SVG in a notebook, and `svg` is that as a whole file."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    @functools.cached_property
    def svg(self) -> str:
        """The picture as a whole SVG file."""
        return to_svg(self._grid)

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return to_text(self._grid)


def picture(
    thing: Layout | Buffer | TensorBuffer | Transform,
    shape: Sequence[int] | None = None,
    *,
    layout: Layout | None = None,
    color: str | None = None,
    label: str | Sequence[str] | None = None,
    window: Any = None,
) -> Picture:
    """Draws where each element lies: in which thread and register, bank and byte, or lane and column.

    Args:
        thing: A layout, a buffer of either kind, or one transform, which is shown on a buffer of float32.
        shape: That of the value in a layout, or of the buffer under a transform. Left out, it shows the pattern.
        layout: With a shared-memory buffer, the layout in which it is loaded. The worst request is then marked.
        color: What colours show: "thread", "warp", "lane" or "register" in a layout; "bank", "unit", "byte" or "bit"
            in shared memory; any of those or "passes" in a load; "lane", "column" or "bit" in tensor memory.
        label: One or more of the same, to write in each box. Neighbours alike in colour and first label share a box.
        window: The part to show, such as `np.s_[:16, 64:]`. Left out, a large shape is cropped to its start.
    """
    subject = _subject(thing, None if shape is None else static_ints(shape, "the shape", 1), layout)
    color, label = subject.color if color is None else color, subject.labels if label is None else label
    labels = tuple(label) if isinstance(label, tuple | list) else (label,)
    if not labels or not all(isinstance(name, str) for name in (color, *labels)):
        raise LayoutError(f"`color` takes a name and `label` one or more, but they are {color!r} and {label!r}.")
    shown = None if window is None else parse_window(window, subject.shape)
    return Picture(make_grid(subject, shown, color, list(dict.fromkeys(labels))))


def _subject(thing: Any, shape: Coord | None, layout: Any) -> Subject:
    if isinstance(thing, Transform):
        thing = Buffer(_pattern(thing) if shape is None else shape, F32, (thing,))
    if not isinstance(thing, Layout | Buffer | TensorBuffer):
        raise LayoutError(f"A picture is of a Layout, Buffer, TensorBuffer, Tile, Transpose or Swizzle, not {thing!r}.")
    if layout is not None and not (isinstance(thing, Buffer) and isinstance(layout, Layout)):
        raise LayoutError(
            f"`layout` is the `mg.Layout` in which an `mg.Buffer` is loaded, but got {layout!r} for {thing!r}."
        )
    if isinstance(thing, Layout):
        return InRegisters(thing, _checked(thing.tile if shape is None else shape))
    if shape not in (None, _checked(thing.shape)):
        raise LayoutError(
            f"{thing!r} has a shape of its own, which is not {shape}.", hint="pass a `window` for a part."
        )
    if isinstance(thing, TensorBuffer):
        return InTensorMemory(thing)
    return InSharedMemory(thing) if layout is None else Loaded(thing, layout)


def _pattern(transform: Transform) -> Coord:
    """A shape that is just large enough to show what `transform` does."""
    if isinstance(transform, Swizzle):
        return SWIZZLE_ROWS, transform.width // F32.itemsize
    if isinstance(transform, Tile):
        return tuple(2 * extent for extent in transform.shape)
    return (*[2] * len(transform.axes), 4, 8)[2:]


def _checked(shape: Coord) -> Coord:
    if len(shape) > MAX_RANK or math.prod(shape) > 1 << MAX_SIZE_BITS:
        raise LayoutError(f"A picture is of at most {MAX_RANK} axes and 2^{MAX_SIZE_BITS} elements, unlike {shape}.")
    return shape
