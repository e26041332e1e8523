"""Takes a tile's sums through the epilogue and shared memory to the result, a panel of columns at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

import mosaicgpu as mg
from mosaicgpu.kernels.gemm.batches import item_of, stacked
from mosaicgpu.kernels.gemm.work import Place
from mosaicgpu.kernels.padding import GRANULE

Finish = Callable[[mg.Value, Place], mg.Value]  # From sums to what is stored at that place.


class Epilogue(NamedTuple):
    """`function(sums, *arrays)`. Each array has the result's rank, and broadcasts to it."""

    function: Callable[..., Any] | None = None
    arrays: Sequence[jax.Array] = ()
    batch: tuple[int, ...] = ()
    approx: bool = False

    @property
    def operands(self) -> list[jax.Array]:
        return [stacked(x) for x in self.arrays]

    def on(self, operands: Sequence[mg.Ref], dtype: Any, tile: tuple[int, int]) -> Finish:
        """In a kernel that was given `operands`, and that covers the result with tiles of that shape."""

        def finish(sums: mg.Value, place: Place) -> mg.Value:
            if self.function is not None:
                items = (item_of(x.shape[:-2], self.batch, place.item) for x in self.arrays)
                values = (_beside(sums, ref.at[item], place, tile) for ref, item in zip(operands, items, strict=True))
                sums = mg.elementwise(self.function, sums, *values, approx=self.approx)
            return sums.astype(dtype)

        return finish


def _beside(sums: mg.Value, matrix: mg.Ref, place: Place, tile: tuple[int, int]) -> mg.Value:
    """The elements that meet `sums`. Along an axis that broadcasts, each thread loads only one."""
    shape = tuple(size if whole > 1 else 1 for size, whole in zip(sums.shape, matrix.shape, strict=True))
    layout, index, inside = sums.layout.fit(shape), [], None
    for axis, (start, size) in enumerate(zip((place.row, place.col), shape, strict=True)):
        index.append(mg.ds(start if size > 1 else 0, size))
        if size > 1 and matrix.shape[axis] % tile[axis]:
            is_before_edge = start + mg.iota(shape, axis, layout=layout) < matrix.shape[axis]
            inside = is_before_edge if inside is None else inside & is_before_edge
    return mg.broadcast_to(matrix.at[tuple(index)].load(layout, mask=inside), sums.shape, layout=sums.layout)


class PanelStores:
    """A group's stores. Two staging buffers alternate, so that one is filled while the other is read."""

    def __init__(self, out: mg.Ref, shape: tuple[int, int], panel: tuple[int, int]) -> None:
        staged = mg.smem(mg.Buffer.swizzled((2, *panel), out.dtype))
        self._out, self._staged, self.panel = out, staged, panel
        self.corners = list(itertools.product(range(0, shape[0], panel[0]), range(0, shape[1], panel[1])))

    def finished(self, sums: mg.Value | mg.Ref, finish: Finish, tile: Place) -> Iterator[mg.Value]:
        """Each panel is worked out only when it is asked for, which keeps few in registers."""
        for row, col in self.corners:
            yield finish(sums[row : row + self.panel[0], col : col + self.panel[1]], tile.moved(row, col))

    def store(self, number: int, value: mg.Value, tile: Place) -> None:
        staged, place = self._staged.at[number % 2], tile.moved(*self.corners[number])
        if place.stop is not None:
            self._store_by_threads(staged, value, place)
            return
        follows_same_buffer = number == 0 and len(self.corners) % 2 == 1
        mg.tma.store_wait(0 if follows_same_buffer else 1, reads_only=True)
        staged[...] = value
        mg.tma.store(staged, self._out.at[place.item, mg.ds(place.row, self.panel[0]), mg.ds(place.col, self.panel[1])])

    def finish(self) -> None:
        mg.tma.store_wait(0, reads_only=True)

    def _store_by_threads(self, staged: mg.Ref, value: mg.Value, place: Place) -> None:
        """For TMA to stop at a group's end, each panel would need a new tensor map, and a fence over the whole GPU."""
        (rows, cols), vector = self.panel, GRANULE // staged.dtype.itemsize
        out, first = self._out.reshape(*self._out.shape[:2], -1, vector), place.col // vector
        shape = rows, cols // vector, vector
        layout = mg.Layout.strided(shape, vector=vector)
        is_own = place.row + mg.iota((rows, 1, 1), 0, layout=layout) < place.stop
        is_inside = first + mg.iota((1, shape[1], 1), 1, layout=layout) < out.shape[2]
        staged[...] = value
        window = out.at[place.item, mg.ds(place.row, rows), mg.ds(first, shape[1])]
        window.store(staged.reshape(shape).load(layout), mask=is_own & is_inside)
