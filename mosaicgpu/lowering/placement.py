"""A block's place: in the grid that its author stated, and in the batch over which that grid is repeated."""

from __future__ import annotations

import math

from llvmlite import ir

from mosaicgpu.dialect.batch import item_stride
from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.nvvm import threads
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I32, I64
from mosaicgpu.nvvm.words import Integer


class Placement:
    """Made at the kernel's start, where the clusters that belong to no item leave."""

    def __init__(self, e: Emitter, kernel: Kernel) -> None:
        self._e, self._launch, self._batch = e, kernel.launch, kernel.batch
        self._copies = kernel.batch.copies(kernel.launch.grid, kernel.launch.target.grid)
        self._item: Integer = 0
        for axis in reversed(range(3)):
            if (copies := self._copies[axis]) > 1:
                self._item = self._item * copies + self._read("ctaid", axis) // self._launch.grid[axis]
        if math.prod(self._copies) > self._batch.items:
            e.exit_if(e.compare(self._item, ">=", self._batch.items))

    @property
    def launched_grid(self) -> tuple[int, int, int]:
        x, y, z = (size * copies for size, copies in zip(self._launch.grid, self._copies, strict=True))
        return x, y, z

    def block(self, axis: int) -> Integer:
        place = self._read("ctaid", axis)
        return place % self._launch.grid[axis] if self._copies[axis] > 1 else place

    def block_number(self) -> Integer:
        """Axis 0 varies fastest."""
        grid, wide = self._launch.grid, math.prod(self._launch.grid) >= 2**31
        places = (self._e.word(self._e.value(self.block(axis), I64 if wide else I32)) for axis in range(3))
        return sum(place * math.prod(grid[:axis]) for axis, place in enumerate(places))

    def cluster(self, axis: int) -> Integer:
        """For %clusterid, ptxas divides by a size that it reads at run time."""
        return self.block(axis) // self._launch.cluster[axis]

    def in_cluster(self, axis: int) -> Integer:
        return self._read("ctaid", axis) % self._launch.cluster[axis]

    def item(self, pointer: int) -> Integer | None:
        """Which of the arrays behind a pointer is this block's. None if all items share one."""
        sizes, axes = self._batch.sizes, self._batch.axes_of(pointer)
        if len(axes) in (0, len(sizes)):
            return self._item if axes else None
        index: Integer = 0
        for axis in axes:
            index = index * sizes[axis] + self._item // math.prod(sizes[axis + 1 :]) % sizes[axis]
        return index

    def own_array(self, pointer: int, nbytes: int) -> ir.Value:
        e, item = self._e, self.item(pointer)
        return e.offset(e.arguments[pointer], 0 if item is None else e.word(e.value(item, I64)) * item_stride(nbytes))

    def _read(self, register: str, axis: int) -> Integer:
        return threads.special_register(self._e, f"{register}.{'xyz'[axis]}")
