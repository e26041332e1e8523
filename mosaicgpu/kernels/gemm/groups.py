"""The tasks of products over groups of rows, whose sizes are known only at run time."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.gemm.problem import Problem, Tiling
from mosaicgpu.kernels.gemm.work import Place, Sweep, Task, Window, Work, banded


def group_bounds(sizes: jax.Array, rows: int) -> jax.Array:
    """Where each group starts, and the last one ends. A negative size counts as 0, and no group passes `rows`."""
    clipped = jnp.clip(sizes, 0, min(rows, jnp.iinfo(sizes.dtype).max)).astype(jnp.uint32)
    # A sum can wrap around only after it has passed `rows`.
    ends = jax.lax.cummax(jnp.minimum(jnp.cumsum(clipped), rows))
    return jnp.pad(ends.astype(jnp.int32), (1, 0))


class RowGroups(Work):
    """Each group of a's rows is multiplied by its own b. Tiles start where their group does, so none serves two.

    XLA lists the tasks, each group's in a sweep of its own. The rows after the last group are one more group, which
    takes a single step on the zeros that TMA reads outside both operands.
    """

    origin = Place(0, 0, 0, stop=0)

    def __init__(self, problem: Problem, tile: Tiling, bounds: jax.Array) -> None:
        height, width = tile.cluster_shape
        cols = mg.cdiv(problem.n, width)
        super().__init__(problem, tile, min(problem.m // height + len(bounds), problem.m) * cols)
        self.clusters = min(self.most_tasks, tile.blocks // tile.cluster)  # The number of rounds is not known.

        stops = jnp.append(bounds[1:], problem.m)
        rows = (stops - bounds + height - 1) // height
        ends, index = jnp.cumsum(rows) * cols, jnp.arange(self.most_tasks, dtype=jnp.int32)
        group = jnp.searchsorted(ends[:-1], index, side="right", method="compare_all")
        row, col = banded(index - ends[group] + rows[group] * cols, rows[group], cols, tile.band)
        tasks = jnp.stack([group, bounds[group] + row * height, col, stops[group]], axis=1)
        self.table = jnp.concatenate([tasks, jnp.tile(ends[-2:], (1, 2))])  # Last, where the rest starts and ends.

    def count(self, table: mg.Ref) -> Any:
        return table[-1, 1]

    def task(self, table: mg.Ref, index: mg.Value) -> Task:
        group, row, col, stop = (table[index, field] for field in range(4))
        is_rest = index >= table[-1, 0]  # Unlike the task's own entry, this is no load for its first step to wait for.
        place = Place(0, *self.tile.block_corner(row, col * self.tile.cluster_shape[1]), stop)
        return Task(place, is_rest.astype(jnp.int32), group, mg.where(is_rest, 1, mg.cdiv(self.problem.k, self.tile.k)))


class DepthGroups(Work):
    """Each group along K gives its own result, as the weights' gradient needs. Both operands are stored K first."""

    def __init__(self, problem: Problem, tile: Tiling, bounds: jax.Array) -> None:
        self._sweep, self.table = Sweep(problem.m, problem.n, tile), bounds
        super().__init__(problem, tile, problem.items * self._sweep.tiles)

    def task(self, table: mg.Ref, index: mg.Value) -> Task:
        group, within = divmod(index, self._sweep.tiles)
        steps = mg.maximum(mg.cdiv(table[group + 1] - table[group], self.tile.k), 1)
        return Task(Place(group, *self._sweep.corner(within)), 0, 0, steps)

    def window(self, table: mg.Ref, task: Task, operand: mg.Ref, item: Any, buffer: mg.Buffer) -> Window:
        """TMA clips only at a map's edge. Zeros in one operand would not do, since the other may hold a NaN there."""
        start, stop = table[task.place.item], table[task.place.item + 1]
        first, shape = operand.at[item, mg.ds(start, 1)], (stop - start, operand.shape[2])
        group = mg.tma.Descriptor(first, shape=shape, block_shape=buffer.shape, transforms=buffer.transforms)
        return lambda row, col: group.at[row, col]
