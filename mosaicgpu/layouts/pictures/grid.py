"""Joins the elements of a window into a grid of boxes, each with its colour, labels and full description."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.pictures import windows
from mosaicgpu.layouts.pictures.fields import Field, Places, Subject, spell, spell_index
from mosaicgpu.layouts.pictures.windows import Window


class Box(NamedTuple):
    color: int  # The value of the field that colours show.
    labels: tuple[str, ...]  # With no prefixes.
    description: str
    marked: bool | None  # None in a picture that marks nothing.


class Panel(NamedTuple):
    """Part of one matrix. `rows` and `columns` have the first index of each box, or None for an axis that is absent."""

    heading: str
    rows: Sequence[int | None]
    columns: Sequence[int | None]
    boxes: list[list[Box]]


@dataclass(frozen=True)
class Grid:
    title: str
    notes: list[str]
    color: Field
    labels: list[Field]
    box_shape: Coord  # Rows and columns of elements.
    spans: list[list[range]]  # For each axis, the elements of each box.
    boxes: dict[Window, Box]

    @property
    def size(self) -> Coord:
        """The rows and columns of boxes in each matrix."""
        return (1, 1, *map(len, self.spans))[-2:]

    @property
    def key(self) -> str:
        return ", ".join(f"{field.prefix} = {field.name}" for field in self.labels) + "."

    def prefixed(self, box: Box) -> list[str]:
        return [field.prefix + label for field, label in zip(self.labels, box.labels, strict=True)]

    def panels(self, rows: int, columns: int) -> Iterator[Panel]:
        """Every matrix, cut into pieces of at most so many boxes."""
        rank = len(self.spans)
        sizes = (*[1] * rank, rows, columns)[2:]
        pieces = ([axis[i : i + n] for i in range(0, len(axis), n)] for axis, n in zip(self.spans, sizes, strict=True))
        for piece in itertools.product(*pieces):
            starts: list[Sequence[int | None]] = [[None], [None], *([span.start for span in axis] for axis in piece)]
            boxes, width = [self.boxes[elements] for elements in itertools.product(*piece)], len(starts[-1])
            heading = spell_index(range(axis[0].start, axis[-1].stop) for axis in piece) * bool(rank)
            yield Panel(heading, starts[-2], starts[-1], [boxes[i : i + width] for i in range(0, len(boxes), width)])


def make_grid(subject: Subject, window: Window | None, color: str, labels: Sequence[str]) -> Grid:
    advice = " Pass a window to see another part." * (window is None)
    if window is None:
        sample = windows.first_elements(subject.shape)
        window = windows.readable(sample, _box_shape(_places(subject, sample), sample, color, labels[0]))
    places = _places(subject, window)
    colored, *labelled = (_field(places, name) for name in (color, *labels))
    box_shape = _box_shape(places, window, color, labels[0])
    spans = [_cut(axis, step) for axis, step in zip(window, box_shape, strict=True)]
    windows.require_at_most(math.prod(map(len, spans)), windows.MAX_BOXES, "boxes")

    def box(elements: Window) -> Box:
        where = tuple(slice(e.start - w.start, e.stop - w.start) for e, w in zip(elements, window, strict=True))
        numbers = {field.name: field.values[where].ravel().tolist() for field in places.fields}
        facts = ", ".join(_fact(field, numbers[field.name]) for field in places.fields)
        shown = tuple(_label(field, numbers[field.name]) for field in labelled)
        marked = None if places.marked is None else bool(places.marked[where].any())
        return Box(numbers[color][0], shown, f"{spell_index(elements)} {facts}", marked)

    notes, largest = list(places.notes), [max(map(len, axis)) for axis in spans[-2:]]
    if math.prod(largest) > 1:
        notes.append(f"A box is {' x '.join(map(str, largest))} elements.")
    if tuple(map(len, window)) != subject.shape:
        notes.append(f"Cropped to {spell_index(window)} of {subject.shape}.{advice}")
    boxes = {elements: box(elements) for elements in itertools.product(*spans)}
    return Grid(subject.title, notes, colored, labelled, (1, 1, *largest)[-2:], spans, boxes)


def _places(subject: Subject, window: Window) -> Places:
    """With every field in the window's shape."""
    places, shape = subject.places(np.ix_(*(np.arange(r.start, r.stop) for r in window))), tuple(map(len, window))
    return replace(places, fields=[replace(f, values=np.broadcast_to(f.values, shape)) for f in places.fields])


def _field(places: Places, name: str) -> Field:
    for field in places.fields:
        if field.name == name:
            return field
    known = ", ".join(repr(field.name) for field in places.fields)
    raise LayoutError(f"This picture has no {name!r} to show.", hint=f"choose among {known}.")


def _box_shape(places: Places, window: Window, *names: str) -> Coord:
    """The largest aligned block of a matrix in which the fields of these `names` never change."""
    keys = [*(_field(places, name).values for name in names), *places.apart]
    stacked = np.stack(keys if places.marked is None else [*keys, places.marked], axis=-1)
    shape = [1] * len(window)
    for axis in range(len(window))[-2:]:
        changes = np.diff(stacked, axis=axis).any(axis=tuple(d for d in range(stacked.ndim) if d != axis))
        edges = np.flatnonzero(changes) + window[axis].start + 1
        shape[axis] = math.gcd(*edges.tolist()) or window[axis].stop
    return tuple(shape)


def _cut(axis: range, step: int) -> list[range]:
    edges = [axis.start, *range(axis.start + step - axis.start % step, axis.stop, step), axis.stop]
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def _label(field: Field, numbers: list[int]) -> str:
    spelled = spell(numbers, most=4, extent=field.extent)
    return spelled.partition("-")[0] if field.is_address else spelled


def _fact(field: Field, numbers: list[int]) -> str:
    fact = f"{field.name} {spell(numbers, most=16, extent=field.extent)}"
    if field.copies and min(numbers) == max(numbers):
        fact += f" (and {spell(sorted(numbers[0] ^ copy for copy in field.copies), most=8)})"
    return fact


def fitting(count: int, room: int) -> int:
    """How many of `count` boxes go in a line that has `room` for so many: all, or else a power of two."""
    return count if count <= room else 1 << max(room, 1).bit_length() - 1
