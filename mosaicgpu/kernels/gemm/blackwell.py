"""A persistent, warp-specialised matmul for Blackwell.

One warp loads, one issues the products, and a warpgroup stores. With two accumulators, a tile is stored while the next
is multiplied. The two blocks of a pair multiply together, so each loads only half of b.
"""

from __future__ import annotations

from collections.abc import Sequence

import jax

import mosaicgpu as mg
from mosaicgpu.kernels.gemm.results import Epilogue, PanelStores
from mosaicgpu.kernels.gemm.work import Task, Work
from mosaicgpu.kernels.transposed import logical


def blackwell_matmul(work: Work, a: jax.Array, b: jax.Array, epilogue: Epilogue, arch: str | None) -> jax.Array:
    problem, tile = work.problem, work.tile
    buffers, own_cols = tile.buffers(problem, b_shares=tile.cluster), tile.n // tile.cluster

    @mg.kernel(out_shape=work.out_shape, grid=work.clusters * tile.cluster, cluster=tile.cluster, warps=6, arch=arch)
    def matmul(a: mg.Ref, b: mg.Ref, table: mg.Ref, epilogue_args: Sequence[mg.Ref], out: mg.Ref) -> None:
        operands = mg.Ring(*buffers, stages=tile.stages)
        accumulators = mg.Ring(mg.TensorBuffer((tile.m, tile.n), problem.sum_dtype), stages=2)

        @mg.role(warps=1)
        def load() -> None:
            def fetch(task: Task) -> None:
                tiles = work.tiles(table, task, a, b, buffers, task.place.col + mg.index_in_cluster(0) * own_cols)

                @mg.loop(task.steps)
                def _(step: mg.Value) -> None:
                    a_source, b_source = tiles(step)
                    with operands.produce() as ((a_tile, b_tile), full):
                        mg.tma.load(a_source, a_tile, full)
                        mg.tma.load(b_source, b_tile, full)

            work.for_each(table, fetch)

        @mg.role(warps=1)
        def multiply() -> None:
            def issue(task: Task) -> None:
                with accumulators.produce() as ((acc,), _):

                    @mg.loop(task.steps)
                    def add(step: mg.Value) -> None:
                        with operands.consume() as (a_tile, b_tile):
                            left, right = logical(a_tile, problem.transpose_a), logical(b_tile, problem.transpose_b)
                            mg.tcgen05.mma(acc, left, right, accumulate=step > 0, collective=tile.cluster == 2)

            work.for_each(table, issue)

        @mg.role(warps=4)
        def store() -> None:
            stores = PanelStores(out, (tile.m, tile.n), (tile.m, tile.panel(out.dtype)[1]))
            finish = epilogue.on(epilogue_args, out.dtype, tile.cluster_shape)

            def empty(task: Task) -> None:
                (acc,) = accumulators.acquire()
                for number, value in enumerate(stores.finished(acc, finish, task.place)):
                    if number == len(stores.corners) - 1:
                        accumulators.release()
                    stores.store(number, value, task.place)

            work.for_each(table, empty)
            stores.finish()

        mg.specialize(store, load, multiply)

    return matmul(a, b, work.table, epilogue.operands)
