"""The axes that `jax.vmap` adds to a launch. The body speaks of one item, and each item gets a whole grid of blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mosaicgpu.dialect.types import BUFFER_ALIGNMENT
from mosaicgpu.errors import KernelError, ResourceError
from mosaicgpu.integers import ceil_div, round_up

MAX_ITEMS = 2**30  # An item's index is a TMA coordinate, and must stay in 32 bits where the launch is rounded up.


@dataclass(frozen=True)
class Batch:
    """An argument holds one array for each index along its own `axes`, in row-major order. Workspaces have all axes."""

    sizes: tuple[int, ...] = ()  # Outermost first.
    axes: tuple[tuple[int, ...], ...] = ()  # For each of the kernel's arguments.

    def __post_init__(self) -> None:
        known = range(len(self.sizes))
        if min(self.sizes, default=1) < 1 or any(list(a) != sorted(set(a) & set(known)) for a in self.axes):
            raise KernelError("A batch has positive sizes, and each argument has some of its axes, in order.")
        if self.items > MAX_ITEMS:
            raise ResourceError(f"A batch has at most {MAX_ITEMS:,} items, but this has {self.items:,}.")

    @property
    def items(self) -> int:
        return math.prod(self.sizes)

    def within(self, size: int, has_axis: Sequence[bool]) -> Batch:
        """With a new outermost axis."""
        inner = zip(has_axis, self.axes or [()] * len(has_axis), strict=True)
        return Batch((size, *self.sizes), tuple((0,) * has + tuple(a + 1 for a in axes) for has, axes in inner))

    def axes_of(self, pointer: int) -> tuple[int, ...]:
        """For an argument, or for one of the workspaces that follow them."""
        return self.axes[pointer] if pointer < len(self.axes) else tuple(range(len(self.sizes)))

    def shape_of(self, pointer: int) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in self.axes_of(pointer))

    def copies(self, grid: Sequence[int], limits: Sequence[int]) -> tuple[int, ...]:
        """How often the grid is repeated along each of its axes, which may be a little too often in all.

        The last axis takes all that it can, since blocks start in order and those of one item share their data.
        """
        copies, left = list[int](), self.items
        for size, limit in zip(grid[::-1], limits[::-1], strict=True):
            beyond = ceil_div(left, limit // size)
            copies.insert(0, ceil_div(left, beyond))
            left = beyond
        if left > 1:
            raise ResourceError(f"{self.items:,} grids of {tuple(grid)} exceed CUDA's limit of {tuple(limits)}.")
        return tuple(copies)


def item_stride(nbytes: int) -> int:
    """Each item starts as aligned as a whole array does, so that the body's vectors and copies stay legal."""
    return round_up(nbytes, BUFFER_ALIGNMENT)
