"""A persistent, warp-specialised matmul for Hopper. One warp loads, and each consumer takes a share of the tile."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax

import mosaicgpu as mg
from mosaicgpu.kernels.gemm.overlap import multiply_and_store, staggering
from mosaicgpu.kernels.gemm.results import Epilogue
from mosaicgpu.kernels.gemm.work import Task, Work
from mosaicgpu.kernels.transposed import logical


def hopper_matmul(work: Work, a: jax.Array, b: jax.Array, epilogue: Epilogue, arch: str | None) -> jax.Array:
    problem, tile = work.problem, work.tile
    buffers, (rows, cols) = tile.buffers(problem), tile.share
    grid, warps = work.clusters * tile.cluster, 4 + 4 * tile.consumers
    a_axis, b_axis = (0, None) if tile.side_by_side else (None, 0)

    @mg.kernel(out_shape=work.out_shape, grid=grid, cluster=tile.cluster, warps=warps, arch=arch)
    def matmul(a: mg.Ref, b: mg.Ref, table: mg.Ref, epilogue_args: Sequence[mg.Ref], out: mg.Ref) -> None:
        operands = mg.Ring(*buffers, stages=tile.stages)

        @mg.role(warps=1, registers=40)
        def load() -> None:
            def fetch(task: Task) -> None:
                tiles = work.tiles(table, task, a, b, buffers, task.place.col)

                @mg.loop(task.steps)
                def _(step: mg.Value) -> None:
                    a_source, b_source = tiles(step)
                    with operands.produce() as ((a_tile, b_tile), full):
                        mg.tma.load(a_source, a_tile, full, multicast_axis=a_axis)
                        mg.tma.load(b_source, b_tile, full, multicast_axis=b_axis)

            work.for_each(table, fetch)
            if tile.cluster > 1:
                operands.drain()

        @mg.role(warps=4, copies=tile.consumers, registers=232)
        def multiply(consumer: mg.Value) -> None:
            acc = mg.wgmma.Accumulator((cols, rows) if tile.swapped else (rows, cols), problem.sum_dtype)
            row, col = (0, consumer * cols) if tile.swapped else (consumer * rows, 0)
            stagger = staggering(tile, consumer)

            def start_product(accumulate: mg.Value | bool) -> None:
                a_tile, b_tile = operands.acquire()
                left = logical(a_tile, problem.transpose_a).at[mg.ds(row, rows)]
                right = logical(b_tile, problem.transpose_b).at[:, mg.ds(col, cols)]
                mg.wgmma.mma(acc, *((right.T, left.T) if tile.swapped else (left, right)), accumulate=accumulate)

            def accumulated(task: Task, meanwhile: Callable[[mg.Value], None]) -> mg.Value:
                @mg.loop(task.steps)
                def _(step: mg.Value) -> None:
                    start_product(step > 0)
                    mg.wgmma.wait(1)  # This product stays in flight while the slot of the one before is freed.
                    mg.when(step > 0)(operands.release)
                    meanwhile(step)
                    stagger(task, step)

                mg.wgmma.wait(0)
                operands.release()
                return acc.read()

            def promoted(task: Task) -> mg.Value:
                def add(_: mg.Value, total: mg.Value) -> mg.Value:
                    start_product(False)
                    mg.wgmma.wait(0)  # The other consumer's product keeps the tensor cores busy.
                    operands.release()
                    return total + acc.read()

                return mg.fori_loop(0, task.steps, add, mg.zeros(acc.shape, layout=acc.layout))

            def sums_of(task: Task, meanwhile: Callable[[mg.Value], None]) -> mg.Value:
                sums = promoted(task) if problem.promotes else accumulated(task, meanwhile)
                return sums.T if tile.swapped else sums

            finish = epilogue.on(epilogue_args, out.dtype, tile.cluster_shape)
            multiply_and_store(work, table, sums_of, finish, out, (row, col))

        mg.specialize(load, multiply)

    return matmul(a, b, work.table, epilogue.operands)
