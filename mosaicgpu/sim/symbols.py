"""What the author knows and the PTX does not say: the names and shapes of things, for messages."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from mosaicgpu.errors import Location
from mosaicgpu.sim.footprints import CHUNK, swizzled


class Elements(NamedTuple):
    """Where an array's elements lie. Each axis is a list of digits, least significant first, as (size, stride).

    Strides count bytes, or half bytes for 4-bit elements. With no digits, the array is in row-major order.
    """

    shape: Sequence[int]
    bits: int
    digits: Sequence[Sequence[Sequence[int]]] = ()
    swizzle: int = 0
    swizzle_unit: int = CHUNK

    @property
    def size(self) -> int:
        return -(-math.prod(self.shape) * self.bits // 8)

    @property
    def axes(self) -> Sequence[Sequence[Sequence[int]]]:
        """The digits, also where they are implied."""
        item, shape = max(self.bits // 8, 1), self.shape
        return self.digits or [[(size, item * math.prod(shape[axis + 1 :]))] for axis, size in enumerate(shape)]

    def name_at(self, offset: int) -> str:
        """The words that go before the array's name, to say which of its elements a byte belongs to."""
        offset = swizzled(offset, self.swizzle, self.swizzle_unit)
        address, index = offset * 8 // min(self.bits, 8), [0] * len(self.shape)
        steps = [
            (stride, size, axis, math.prod(inner for inner, _ in digits[:place]))
            for axis, digits in enumerate(self.axes)
            for place, (size, stride) in enumerate(digits)
            if size > 1
        ]
        for stride, size, axis, weight in sorted(steps, reverse=True):  # Padding may follow any digit.
            digit, address = divmod(address, stride)
            index[axis] += digit % size * weight
        return f"element {index} of " if index else ""


class SharedBuffer(NamedTuple):
    """Its `stages` items for each of `copies` copies of a role lie `stride` bytes apart."""

    name: str
    offset: int
    size: int
    elements: Elements | None = None
    stride: int = 0
    stages: int = 1
    copies: int = 1
    views: Sequence[SharedBuffer] = ()  # Other ways to read an item's bytes, each at an offset within it.

    def describe_element(self, offset: int) -> str:
        item, offset = divmod(offset, self.stride or self.size)
        copy, stage = divmod(item, self.stages)
        which = [f"stage {stage}"] * (self.stages > 1) + [f"copy {copy}"] * (self.copies > 1)
        views = [view for view in self.views if 0 <= offset - view.offset < view.size]
        names = (view.describe_element(offset - view.offset) for view in views[:2])
        element = f"byte {offset} of " if self.elements is None else self.elements.name_at(offset)
        place = " or ".join(names) or f"{element}shared buffer '{self.name}'"
        return f"{place} ({', '.join(which)})" if which else place


class TensorBuffer(NamedTuple):
    """Some columns of tensor memory, counted from the base of the block's allocation."""

    name: str
    column: int
    columns: int


class RingBarriers(NamedTuple):
    """Each side of a ring is an mbarrier for each stage, in a row."""

    name: str
    stages: int
    sides: tuple[int, int]  # The offsets of those that tell of full slots, and of free ones.


def _elements(table: Mapping[str, Any] | None) -> Elements | None:
    return None if table is None else Elements(**table)


def _shared_buffer(table: Mapping[str, Any]) -> SharedBuffer:
    parsed: dict[str, Any] = {
        "elements": _elements(table.get("elements")),
        "views": list(map(_shared_buffer, table.get("views", ()))),
    }
    return SharedBuffer(**{key: parsed.get(key, value) for key, value in table.items() if key in SharedBuffer._fields})


class Symbols:
    def __init__(self, table: Mapping[str, Any], entry: str) -> None:
        self.kernel: str = table.get("kernel") or entry
        self.location = Location(*table["location"]) if table.get("location") else None
        self.unwritten: Sequence[int] = table.get("unwritten", ())  # The arguments that start with no contents.
        self.outputs: Sequence[int] = table.get("outputs", ())  # Those that should end with contents throughout.
        self.fences_reads = bool(table.get("fences_reads"))
        self.tensor_fences = bool(table.get("tensor_fences"))
        self.rings = [RingBarriers(r["name"], r["stages"], (r["full"], r["empty"])) for r in table.get("rings", ())]
        self._parameters = table.get("params", ())
        self._elements = list(map(_elements, table.get("elements", ())))
        self._shared = list(map(_shared_buffer, table.get("shared", ())))
        self._tensor = [TensorBuffer(item["name"], item["column"], item["columns"]) for item in table.get("tensor", ())]
        self._roles = [(role["name"], role["first_warp"], role["warps"]) for role in table.get("roles", ())]
        self._checks = table.get("checks", ())

    def argument(self, index: int) -> str:
        return f"argument '{self._parameters[index]}'" if index < len(self._parameters) else f"argument {index}"

    def output(self, index: int) -> str:
        return f"'{self._parameters[index]}'" if index < len(self._parameters) else f"argument {index}"

    def elements(self, index: int) -> Elements | None:
        return self._elements[index] if index < len(self._elements) else None

    def shared_buffer(self, offset: int) -> SharedBuffer | None:
        return next((buffer for buffer in self._shared if 0 <= offset - buffer.offset < buffer.size), None)

    def shared_buffer_before(self, offset: int) -> SharedBuffer | None:
        earlier = [buffer for buffer in self._shared if buffer.offset <= offset]
        return max(earlier, key=lambda buffer: buffer.offset, default=None)

    def tensor_buffers(self, column: int) -> list[TensorBuffer]:
        return [buffer for buffer in self._tensor if 0 <= column - buffer.column < buffer.columns]

    def role(self, warp: int) -> str | None:
        return next((name for name, first, count in self._roles if 0 <= warp - first < count), None)

    def check_message(self, index: int, values: Sequence[int]) -> str:
        if not 0 <= index < len(self._checks):
            return f"check {index} failed" + (f" with the values {', '.join(map(str, values))}" if values else "")
        return "".join(f"{text}{value}" for text, value in zip_longest(self._checks[index], values, fillvalue=""))
