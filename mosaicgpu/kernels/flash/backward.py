"""The backward kernel: a persistent grid, in which each task keeps a tile of keys and sweeps the queries that see it.

All tiles are transposed, with keys as rows, so that P and dS feed the products for dV and dK from registers. dQ needs
the dS of both consumers, through shared memory. It runs one step late, so that neither waits for the other's softmax.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.flash import query_sums
from mosaicgpu.kernels.flash.plans import BackwardPlan
from mosaicgpu.kernels.flash.problem import ARCH, ROWS
from mosaicgpu.kernels.flash.tiles import masked, store_by_panels

CONSUMERS = 2


class _Task(NamedTuple):
    batch: Any
    first_head: Any
    kv_head: Any
    first_key: Any
    start: Any
    stop: Any


class _Rings(NamedTuple):
    keys: mg.Ring
    values: mg.Ring
    queries: mg.Ring  # With the gradients of their results, and their statistics.
    d_scores: mg.Ring  # Both consumers fill it, and both consume it.


def backward(
    q: jax.Array, k: jax.Array, v: jax.Array, out: jax.Array, logs: jax.Array, d_out: jax.Array, plan: BackwardPlan
) -> list[jax.Array]:
    """The gradients of q, k and v. `out` and `logs` are the results of the forward pass."""
    p, (statistics, sums) = plan.problem, query_sums.prepare(out, d_out, logs, plan)
    totals = [sums, jnp.zeros_like(k, jnp.float32), jnp.zeros_like(v, jnp.float32)] if plan.shares_results else [sums]
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (totals if plan.shares_results else (sums, k, v))]
    inputs = q, k, v, d_out, statistics
    aliases = {len(inputs) + n: n for n in range(len(totals))}  # The kernel adds to the totals in place.

    @mg.kernel(out_shape=results, grid=plan.schedule.blocks, warps=12, arch=ARCH, input_output_aliases=aliases)
    def attention_backward(q: mg.Ref, k: mg.Ref, v: mg.Ref, d_out: mg.Ref, statistics: mg.Ref, *rest: mg.Ref) -> None:
        key_stages, numbers = 2 if p.depth == 64 else 1, mg.Buffer(statistics.shape[3:], statistics.dtype)
        rings = _Rings(
            mg.Ring(p.tile(plan.tile_keys), stages=key_stages, name="keys"),
            mg.Ring(p.tile(plan.tile_keys), stages=key_stages, name="values"),
            mg.Ring(p.tile(plan.tile_queries), p.tile(plan.tile_queries), numbers, stages=2, name="queries"),
            mg.Ring(mg.Buffer.swizzled((plan.tile_queries, plan.tile_keys), p.dtype), stages=2, name="d_scores"),
        )

        @mg.role(warps=1, registers=24)
        def load_keys() -> None:
            plan.schedule.for_each(lambda *place: _load_keys(plan, _task(plan, *place), rings, k, v))

        @mg.role(warps=1, registers=24)
        def load_queries() -> None:
            plan.schedule.for_each(lambda *place: _load_queries(plan, _task(plan, *place), rings, q, d_out, statistics))

        @mg.role(warps=4, copies=CONSUMERS, registers=240)
        def differentiate(index: mg.Value) -> None:
            consumer = _Consumer(plan, rings, index, rest[len(totals) :])
            plan.schedule.for_each(lambda *place: consumer.take_task(_task(plan, *place)))
            mg.tma.store_wait(0, reads_only=True)

        mg.specialize(load_keys, load_queries, differentiate)

    sums, dk, dv = attention_backward(*inputs, *totals)
    return [query_sums.finish(sums, q, plan), dk.astype(p.dtype), dv.astype(p.dtype)]


def _task(plan: BackwardPlan, index: mg.Value, rank: mg.Value) -> _Task:
    rest, head = divmod(index * plan.task_heads, plan.problem.heads)
    batch, part = divmod(rest, plan.parts)
    return _Task(batch, head, head // plan.problem.group, rank * plan.tile_keys, *plan.steps(rank, part))


def _query_tile(plan: BackwardPlan, task: _Task, step: Any) -> tuple[Any, Any, Any]:
    """Its batch, its head, and its number in that head."""
    tile, member = divmod(step, plan.task_heads)
    return task.batch, task.first_head + member, tile


def _load_keys(plan: BackwardPlan, task: _Task, rings: _Rings, k: mg.Ref, v: mg.Ref) -> None:
    keys, values = (plan.problem.rows(x, task.batch, task.kv_head, task.first_key, plan.tile_keys) for x in (k, v))
    # A task is done with its values first. The next one's keys come as far as L2 while its last dQ still needs its own.
    with rings.values.produce() as ((value_tile,), full):
        mg.tma.load(values, value_tile, full)
    mg.tma.prefetch(keys)
    with rings.keys.produce() as ((key_tile,), full):
        mg.tma.load(keys, key_tile, full)


def _load_queries(plan: BackwardPlan, task: _Task, rings: _Rings, q: mg.Ref, d_out: mg.Ref, statistics: mg.Ref) -> None:
    @mg.loop(task.start, task.stop)
    def _(step: mg.Value) -> None:
        batch, head, tile = _query_tile(plan, task, step)
        with rings.queries.produce() as ((q_tile, do_tile, numbers), full):
            first = tile * plan.tile_queries
            mg.tma.load(plan.problem.rows(q, batch, head, first, plan.tile_queries), q_tile, full)
            mg.tma.load(plan.problem.rows(d_out, batch, head, first, plan.tile_queries), do_tile, full)
            mg.tma.load(statistics.at[batch, head, tile], numbers, full, bulk=True)


class _Consumer:
    """One warpgroup, which has `ROWS` keys, or half the depth of as many, and half the pieces of each dQ."""

    def __init__(self, plan: BackwardPlan, rings: _Rings, index: mg.Value, results: Sequence[mg.Ref]) -> None:
        self.plan, self.rings, self.index, (sums, self.dk, self.dv) = plan, rings, index, results
        width = plan.problem.depth // CONSUMERS if plan.splits_depth else plan.problem.depth
        self.first_row = 0 if plan.splits_depth else index * ROWS
        self.rows, self.columns = mg.ds(self.first_row, ROWS), mg.ds(index * width if plan.splits_depth else 0, width)
        self.scores = mg.wgmma.Accumulator((ROWS, plan.tile_queries), name="scores")
        self.d_weights = mg.wgmma.Accumulator((ROWS, plan.tile_queries), name="d_weights")
        self.d_keys = mg.wgmma.Accumulator((ROWS, width), name="d_keys")
        self.d_values = mg.wgmma.Accumulator((ROWS, width), name="d_values")
        self.d_queries = query_sums.Adder(plan, sums, index, self.dk.dtype)

    def take_task(self, task: _Task) -> None:
        plan, p, rings = self.plan, self.plan.problem, self.rings
        with rings.d_scores.produce() as ((slot,), _):  # For the step before the first.
            self._share(mg.zeros(self.scores.shape, p.dtype, layout=self.scores.layout), slot)
        (key_tile,) = rings.keys.acquire()
        with rings.values.consume() as (value_tile,):
            take_step, plain = functools.partial(self._take_step, task, key_tile, value_tile), task.start
            if p.is_causal:
                past_diagonal = mg.cdiv(task.first_key + plan.tile_keys - 1, plan.tile_queries) * plan.task_heads
                plain = mg.minimum(mg.maximum(past_diagonal, task.start), task.stop)
            if p.keys % plan.tile_keys:
                plain = mg.where(task.first_key + plan.tile_keys > p.keys, task.stop, plain)
            if p.is_causal or p.keys % plan.tile_keys:
                mg.loop(task.start, plain)(functools.partial(take_step, masks=True))
            mg.loop(plain, task.stop)(take_step)

        # The last two steps' dQ, which no later step finishes.
        self.d_queries.send(self._target(task, task.stop - 2))
        last = self._target(task, task.stop - 1)
        with rings.d_scores.consume() as (last_ds,):
            self.d_queries.start(key_tile, last_ds)
            mg.wgmma.wait(0)
            self.d_queries.keep(last)
            self.d_queries.add_others(key_tile, last_ds, last)
        rings.keys.release()
        self.d_queries.send(last)

        keys = mg.ds(task.first_key + self.first_row, ROWS)
        for total, scale, array in ((self.d_values, 1.0, self.dv), (self.d_keys, p.scale, self.dk)):
            rows = array.at[task.batch, keys, task.kv_head, self.columns]
            store_by_panels(
                total.read() * scale, self.d_queries.panel, rows, reduce="add" if plan.shares_results else None
            )
            total.write(0)

    def _take_step(
        self, task: _Task, key_tile: mg.Ref, value_tile: mg.Ref, step: mg.Value, masks: bool = False
    ) -> None:
        plan, p, rings, by_query = self.plan, self.plan.problem, self.rings, self.scores.layout.reduce(0)
        q_tile, do_tile, numbers = rings.queries.acquire()
        mg.wgmma.mma(self.scores, key_tile.at[self.rows], q_tile.T, accumulate=False)
        mg.wgmma.mma(self.d_weights, value_tile.at[self.rows], do_tile.T, accumulate=False)
        self.d_queries.send(self._target(task, step - 2))  # Its fence is slow, so it goes under these products.

        mg.wgmma.wait(1)
        weights = mg.exp2(mg.fma(self.scores.read(), p.exponent_scale, numbers.at[0].load(by_query)), approx=True)
        if masks:
            key = task.first_key + self.first_row + mg.iota((ROWS, 1), 0)
            first_query = key - step // plan.task_heads * plan.tile_queries if p.is_causal else 0
            weights = masked(weights, 0.0, start=mg.where(key < p.keys, first_query, plan.tile_queries))
        mg.wgmma.wait(0)
        ds = (weights * (self.d_weights.read() + numbers.at[1].load(by_query))).astype(p.dtype)
        weights, ds = mg.optimization_barrier((weights.astype(p.dtype), ds))  # dQ needs the float32s' registers.

        mg.wgmma.mma(self.d_values, weights, do_tile.at[:, self.columns])
        (last_ds,) = rings.d_scores.acquire()
        with rings.d_scores.produce() as ((slot,), _):  # Likewise the fence at the end of this block.
            self._share(ds, slot)
            self.d_queries.start(key_tile, last_ds)
            mg.wgmma.mma(self.d_keys, ds, q_tile.at[:, self.columns])
        mg.wgmma.wait(1)
        self.d_queries.keep(self._target(task, step - 1))
        mg.wgmma.wait(0)
        rings.queries.release()
        self.d_queries.add_others(key_tile, last_ds, self._target(task, step - 1))
        rings.d_scores.release()

    def _share(self, ds: mg.Value, slot: mg.Ref) -> None:
        if self.plan.splits_depth:  # Both have the same.
            mg.when(self.index == 0)(lambda: slot.T.store(ds))
        else:
            slot.T[self.rows] = ds

    def _target(self, task: _Task, step: Any) -> query_sums.Target:
        """Where a step's dQ goes. The task's first two steps finish those of steps that it does not have."""
        return query_sums.Target(_query_tile(self.plan, task, mg.maximum(step, 0)), exists=step >= task.start)
