"""What a picture can say of an element, and how numbers are spelled in it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from mosaicgpu.layouts.gf2 import Coord

Index: TypeAlias = Sequence[np.ndarray]  # For each axis, coordinates that broadcast against the others.


@dataclass(frozen=True)
class Field:
    """One number for each element, such as its thread or its bank."""

    name: str
    prefix: str  # Of a label.
    values: np.ndarray
    extent: int = 1  # How many consecutive numbers one element takes.
    family: int = 1  # So many consecutive numbers belong together, and are shades of one hue.
    family_name: str = ""
    is_address: bool = False  # A label then has only the first of a run.
    copies: Sequence[int] = ()  # XORs that give the numbers of an element's other copies.


@dataclass(frozen=True)
class Places:
    """Where some elements lie."""

    fields: list[Field]
    apart: list[np.ndarray] = field(default_factory=list)  # Elements that differ in these never share a box.
    marked: np.ndarray | None = None  # Those that stand out from the rest.
    notes: list[str] = field(default_factory=list)


class Subject(Protocol):
    """What a picture is of. `color` and `labels` name the fields that it shows unless others are chosen."""

    title: str
    shape: Coord
    color: str
    labels: tuple[str, ...]

    def places(self, index: Index) -> Places: ...


def spell(numbers: Iterable[int], *, most: int, extent: int = 1) -> str:
    """`5`, `0-3`, `1,0` or `0,4..28`, in the order given. A list with no pattern ends in `..` after `most` numbers."""
    distinct = list(dict.fromkeys(numbers))
    first, last = distinct[0], distinct[-1]
    steps = {b - a for a, b in itertools.pairwise(distinct)}
    if steps <= {extent}:
        return f"{first}-{last + extent - 1}" if last + extent - 1 > first else str(first)
    if len(steps) == 1 and len(distinct) > 3:
        return f"{first},{distinct[1]}..{last}"
    return ",".join(map(str, distinct[:most])) + ".." * (len(distinct) > most)


def spell_index(ranges: Iterable[range]) -> str:
    """As it is written in Python: `[2, 0:16]`."""
    return f"[{', '.join(f'{r.start}:{r.stop}' if len(r) > 1 else str(r.start) for r in ranges)}]"


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"
