"""The order in which the points of a grid are taken."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mosaicgpu.language.functions import minimum
from mosaicgpu.language.values import Value

BAND = 8  # Rows of points that sweep the columns together, so that the blocks which they share stay in L2.


@dataclass(frozen=True)
class Grid:
    """A run is the points that differ only along the sequential axes. One block takes its steps, in order."""

    sizes: tuple[int, ...]
    sequential: tuple[int, ...]
    banded: bool = False  # Whether the last two of the other axes are swept in bands.
    paired: int | None = None  # An axis along which runs 2n and 2n + 1 are neighbours, for a cluster to take together.

    @property
    def parallel(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.sizes)) if axis not in self.sequential)

    @property
    def runs(self) -> int:
        return math.prod(self.sizes[axis] for axis in self.parallel)

    @property
    def steps(self) -> int:
        return math.prod(self.sizes[axis] for axis in self.sequential)

    @property
    def cluster(self) -> int:
        return 1 if self.paired is None else 2

    def start(self, run: Value) -> list[Value]:
        """The first point of a run."""
        sizes = [self.sizes[axis] // (2 if axis == self.paired else 1) for axis in self.parallel]
        if self.paired is not None:
            run, half = divmod(run, 2)
        if self.banded:
            *outer, rows, columns = sizes
            *indices, inner = unflatten(run, [*outer, rows * columns])
            band, within = divmod(inner, BAND * columns)
            column, row = divmod(within, minimum(BAND, rows - band * BAND))
            indices += [band * BAND + row, column]
        else:
            indices = unflatten(run, sizes)
        known = dict(zip(self.parallel, indices, strict=True))
        if self.paired is not None:
            known[self.paired] = 2 * known[self.paired] + half
        return [known[axis] if axis in known else run * 0 for axis in range(len(self.sizes))]

    def advanced(self, start: Sequence[Value], step: Value) -> list[Value]:
        moved = dict(zip(self.sequential, unflatten(step, [self.sizes[a] for a in self.sequential]), strict=True))
        return [moved.get(axis, index) for axis, index in enumerate(start)]


def unflatten(flat: Value, sizes: Sequence[int]) -> list[Value]:
    """The coordinates of an index in row-major order, which is not negative."""
    coordinates: list[Value] = []
    for size in sizes[:0:-1]:
        flat, coordinate = divmod(flat, size)
        coordinates.insert(0, coordinate)
    return [flat, *coordinates][: len(sizes)]
