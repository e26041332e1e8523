"""The tasks of a persistent product, and the order in which its clusters take them."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import LONGEST_AXIS
from mosaicgpu.kernels.gemm.batches import item_of
from mosaicgpu.kernels.gemm.problem import Problem, Tiling
from mosaicgpu.kernels.orders import least, mirrored
from mosaicgpu.kernels.padding import GRANULE

Shape = tuple[int, ...]
Window = Callable[[Any, Any], mg.Ref]  # A stored tile, by its first row and column as stored.


class Place(NamedTuple):
    """Where a tile of the result goes. Rows from `stop` on belong to another."""

    item: Any
    row: Any
    col: Any
    stop: Any = None

    def moved(self, rows: Any, cols: Any) -> Place:
        return self._replace(row=self.row + rows, col=self.col + cols)


class Task(NamedTuple):
    """One block's tile: `steps` steps, at least one, from `depth` along K."""

    place: Place
    a_item: Any
    b_item: Any
    steps: Any
    depth: Any = 0


def clusters_for(tasks: int, tile: Tiling) -> int:
    """As few as finish in the least number of rounds: more would only compete for memory and power."""
    return mg.cdiv(tasks, mg.cdiv(tasks, tile.blocks // tile.cluster))


class Work(abc.ABC):
    """Cluster c takes the tasks c, c + `clusters` and so on. Operands and the result are stacks of matrices."""

    origin = Place(0, 0, 0)  # With the same fields set as a task's.
    table: jax.Array | None = None  # What the kernel reads its tasks from, if they are known only at run time.

    def __init__(self, problem: Problem, tile: Tiling, most_tasks: int) -> None:
        if max(most_tasks, problem.k) > LONGEST_AXIS:
            found = f"{most_tasks} tiles, and sums of {problem.k} terms"
            raise mg.ResourceError(f"A product has at most 2^30 tiles, and terms in a sum, but this one has {found}.")
        self.problem, self.tile, self.most_tasks = problem, tile, most_tasks
        self.clusters = clusters_for(most_tasks, tile)

    @property
    def out_shape(self) -> jax.ShapeDtypeStruct:
        """With rows that TMA can store."""
        problem = self.problem
        cols = problem.n + -problem.n % (GRANULE // problem.out_dtype.itemsize)
        return jax.ShapeDtypeStruct((self.tile.splits * problem.items, problem.m, cols), problem.out_dtype)

    def for_each(self, table: mg.Ref, body: Callable[..., Any], *carry: Any) -> Any:
        """In a kernel, runs `body(task, *carry)` for each of the block's tasks. It returns any new carry."""

        def run(index: mg.Value, carry: tuple[Any, ...]) -> Any:
            return body(self.task(table, index), *carry) or ()

        return mg.fori_loop(mg.cluster_index(0), self.count(table), run, carry, step=self.clusters)

    def tiles(
        self, table: mg.Ref, task: Task, a: mg.Ref, b: mg.Ref, buffers: tuple[mg.Buffer, mg.Buffer], col: Any
    ) -> Callable[[mg.Value], tuple[mg.Ref, mg.Ref]]:
        """What fills `buffers` at each step of a task, with b from column `col`."""
        a_window = self.window(table, task, a, task.a_item, buffers[0])
        b_window = self.window(table, task, b, task.b_item, buffers[1])

        def at(step: mg.Value) -> tuple[mg.Ref, mg.Ref]:
            row, depth = task.place.row, task.depth + step * self.tile.k
            return (
                a_window(depth, row) if self.problem.transpose_a else a_window(row, depth),
                b_window(col, depth) if self.problem.transpose_b else b_window(depth, col),
            )

        return at

    def window(self, table: mg.Ref, task: Task, operand: mg.Ref, item: Any, buffer: mg.Buffer) -> Window:
        """An operand may be smaller than the product needs, and the last tiles ragged: TMA reads zeros there."""
        return lambda row, col: operand.at[item, mg.ds(row, buffer.shape[0]), mg.ds(col, buffer.shape[1])]

    def count(self, table: mg.Ref) -> Any:
        return self.most_tasks

    @abc.abstractmethod
    def task(self, table: mg.Ref, index: mg.Value) -> Task: ...


class Sweep:
    """The order of the clusters' tiles in one matrix: down each column of a band, and along the bands to and fro."""

    def __init__(self, m: int, n: int, tile: Tiling) -> None:
        self._tile = tile
        self._rows, self._cols = map(mg.cdiv, (m, n), tile.cluster_shape)
        self.tiles = self._rows * self._cols

    def corner(self, index: mg.Value) -> tuple[mg.Value, mg.Value]:
        """The first row and column of this block's part of a tile."""
        height, width = self._tile.cluster_shape
        row, col = banded(index, self._rows, self._cols, self._tile.band)
        return self._tile.block_corner(row * height, col * width)


def banded(index: Any, rows: Any, cols: int, band: int) -> tuple[Any, Any]:
    """A tile's row and column. A band starts where the last one ended, whose columns of b are still in L2."""
    number, within = divmod(index, band * cols)
    col, row = divmod(within, least(band, rows - number * band))
    return number * band + row, mirrored(col, cols, number)


class DenseWork(Work):
    """Every tile of every product in a batch, to which the batches of a and b broadcast."""

    def __init__(self, problem: Problem, tile: Tiling, batches: tuple[Shape, Shape, Shape] = ((), (), ())) -> None:
        self._sweep, self._batches = Sweep(problem.m, problem.n, tile), batches
        super().__init__(problem, tile, tile.splits * problem.items * self._sweep.tiles)

    def task(self, table: mg.Ref, index: mg.Value) -> Task:
        tile, (batch, *own_batches) = self.tile, self._batches
        steps = mg.cdiv(self.problem.k, tile.k * tile.splits)
        result, within = divmod(index, self._sweep.tiles) if self.most_tasks > self._sweep.tiles else (0, index)
        split, item = divmod(result, self.problem.items) if tile.splits > 1 else (0, result)
        a_item, b_item = (item_of(own, batch, item) for own in own_batches)
        return Task(Place(result, *self._sweep.corner(within)), a_item, b_item, steps, split * steps * tile.k)
