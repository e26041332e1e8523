"""The forward kernel: a persistent grid, in which consumers take turns on the tensor cores.

Each step starts its own Q K^T and the last step's P V together, and its softmax runs under the second of them and under
the other consumers' products. That goes on from one task to the next, so the tensor cores never wait for an epilogue.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.flash.plans import ForwardPlan
from mosaicgpu.kernels.flash.problem import ARCH, ROWS
from mosaicgpu.kernels.flash.tiles import ATOM, by_atoms, masked, panel, store_by_panels

LOWEST = float(np.finfo(np.float32).min)  # A first maximum. With -inf, a step that is all masked would give NaN.
REGISTERS = {1: (None, None), 2: (24, 240), 3: (32, 160)}  # Of the producers and of each consumer, by consumers.


class _Task(NamedTuple):
    batch: Any
    part: Any
    head: Any
    first_query: Any
    start: Any
    stop: Any


class _Rings(NamedTuple):
    queries: mg.Ring
    keys: mg.Ring
    values: mg.Ring


class _Softmax(NamedTuple):
    """How far one consumer's rows have come."""

    weights: mg.Value  # Of the last step, which are yet to multiply its values.
    peak: mg.Value  # Each row's greatest exponent.
    sums: mg.Value  # Of all weights, apart for each thread until the end.


def forward(q: jax.Array, k: jax.Array, v: jax.Array, plan: ForwardPlan, *, with_logs: bool) -> list[jax.Array]:
    """The result. With `with_logs`, also the log2 of each row's sum of exponentials, as [batch, heads, queries]."""
    p, (few, many), warps = plan.problem, REGISTERS[plan.consumers], 4 + 4 * plan.consumers
    # Parts follow one another along the batch.
    results = [jax.ShapeDtypeStruct((plan.parts * p.batch, *q.shape[1:]), p.dtype if plan.parts == 1 else jnp.float32)]
    if with_logs or plan.parts > 1:
        results.append(jax.ShapeDtypeStruct((plan.parts * p.batch, p.heads, p.queries), jnp.float32))

    @mg.kernel(out_shape=results, grid=plan.schedule.blocks, warps=warps, arch=ARCH)
    def attention_forward(q: mg.Ref, k: mg.Ref, v: mg.Ref, out: mg.Ref, logs: mg.Ref | None = None) -> None:
        rings = _Rings(
            mg.Ring(p.tile(plan.tile_queries), stages=plan.query_stages, name="queries"),
            mg.Ring(p.tile(plan.tile_keys), stages=plan.stages, name="keys"),
            mg.Ring(p.tile(plan.tile_keys), stages=plan.stages, name="values"),
        )

        def fetch(ring: mg.Ring, array: mg.Ref, batch: Any, head: Any, first: Any) -> None:
            with ring.produce() as ((slot,), full):
                mg.tma.load(p.rows(array, batch, head, first, slot.shape[0]), slot, full)

        def fetch_queries(*place: mg.Value) -> None:
            task = _task(plan, *place)
            fetch(rings.queries, q, task.batch, task.head, task.first_query)

        def fetch_steps(ring: mg.Ring, array: mg.Ref, *place: mg.Value) -> None:
            task = _task(plan, *place)

            @mg.loop(task.stop - 1, task.start - 1, -1)  # Backwards, so that the tiles with a mask come first.
            def _(step: mg.Value) -> None:
                fetch(ring, array, task.batch, task.head // p.group, step * plan.tile_keys)

        # Each ring has a warp to itself, so that none waits for a slot of another.
        @mg.role(warps=1, registers=few)
        def load_queries() -> None:
            plan.schedule.for_each(fetch_queries)

        @mg.role(warps=1, registers=few)
        def load_keys() -> None:
            plan.schedule.for_each(functools.partial(fetch_steps, rings.keys, k))

        @mg.role(warps=1, registers=few)
        def load_values() -> None:
            fetch(rings.values, v, 0, 0, p.keys)  # Zeros from past the edge, for the step before the first.
            plan.schedule.for_each(functools.partial(fetch_steps, rings.values, v))

        @mg.role(warps=4, copies=plan.consumers, registers=many)
        def attend(index: mg.Value) -> None:
            _Consumer(plan, rings, index, out, logs).take_tasks()

        mg.specialize(load_queries, load_keys, load_values, attend)

    found = attention_forward(q, k, v)
    return list(found if plan.parts == 1 else _combined(plan, *found))[: 1 + with_logs]


def _task(plan: ForwardPlan, head: mg.Value, rank: mg.Value) -> _Task:
    rest, head = divmod(head, plan.problem.heads)
    batch, part = divmod(rest, plan.parts)
    return _Task(batch, part, head, plan.first_query(rank), *plan.steps(rank, part))


def _combined(plan: ForwardPlan, outs: jax.Array, logs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each part counts by its share of the row's sum."""
    outs, logs = (x.reshape(plan.parts, -1, *x.shape[1:]) for x in (outs, logs))
    peak = logs.max(axis=0)
    sums = jnp.exp2(logs - peak[None])
    shares = (sums / sums.sum(axis=0)[None]).swapaxes(2, 3)[..., None]
    out = jnp.where(shares == 0, 0, outs * shares).sum(axis=0)  # A part whose scores are all -inf gives 0 / 0.
    return out.astype(plan.problem.dtype), peak + jnp.log2(sums.sum(axis=0))


def _times_towards_zero(x: mg.Value, factor: float) -> mg.Value:
    """An fma keeps this rounding error in the exponent. Under a score like -1e30 it would overflow, if positive."""
    return mg.inline_ptx("mul.rz.f32 $0, $1, $2;", jnp.float32, x, np.float32(factor))


class _Consumer:
    """One warpgroup, which has `ROWS` queries of each task."""

    def __init__(self, plan: ForwardPlan, rings: _Rings, index: mg.Value, out: mg.Ref, logs: mg.Ref | None) -> None:
        self.plan, self.rings, self.first_row, self.out, self.logs = plan, rings, index * ROWS, out, logs
        self.turn = mg.Turns(name="turn")
        self.staged = mg.smem(panel(plan.staging_bytes, out.dtype, plan.problem.depth), name="staged")
        self.scores = mg.wgmma.Accumulator((ROWS, plan.tile_keys), name="scores")
        self.result = mg.wgmma.Accumulator((ROWS, plan.problem.depth), name="result")

    def take_tasks(self) -> None:
        zeros = functools.partial(mg.zeros, layout=self.scores.layout)
        nothing = _Softmax(zeros(self.scores.shape, self.plan.problem.dtype), zeros((ROWS, 1)), zeros((ROWS, ATOM)))
        place, softmax = self.plan.schedule.for_each(self._take_task, (0, 0, -ROWS), nothing)
        with self.rings.values.consume() as (value_tile,):
            mg.wgmma.mma(self.result, softmax.weights, value_tile)
            mg.wgmma.wait(0)
        self._store(place, softmax)
        mg.tma.store_wait(0, reads_only=True)

    def _take_task(self, head: mg.Value, rank: mg.Value, last_place: Any, last: _Softmax) -> tuple[Any, _Softmax]:
        """Its first step ends the last task, and it leaves its own end to the next."""
        plan, p, task = self.plan, self.plan.problem, _task(self.plan, head, rank)
        first, step = task.first_query + self.first_row, task.stop - 1
        queries: Any = self.rings.queries.acquire()[0].at[mg.ds(self.first_row, ROWS)]
        if plan.holds_queries:
            queries = queries.load(self.scores.layout)
            self.rings.queries.release()

        def visible(step: Any) -> Any:
            stop = mg.minimum(first + 1 + mg.iota((ROWS, 1), 0), p.keys) if p.is_causal else p.keys
            return stop - step * plan.tile_keys if p.is_causal or p.keys % plan.tile_keys else None

        def take_step(step: mg.Value, old: _Softmax, masks: bool = False) -> _Softmax:
            new = self._advance(queries, old.weights, old.peak, visible(step) if masks else None)
            shrink = mg.exp2(old.peak - new.peak, approx=True)
            self.result.scale(shrink)
            return new._replace(sums=mg.fma(old.sums, shrink, new.sums))

        softmax = self._advance(queries, last.weights, LOWEST, visible(step))
        self._store(last_place, last)
        self.result.write(0)
        if p.is_causal and (plan.tile_keys % plan.tile_queries or plan.first_query(0) % plan.tile_queries):
            # The diagonal crosses more tiles than one.
            plain = mg.minimum(mg.maximum(first + 1, 0) // plan.tile_keys, step)
            softmax = mg.fori_loop(step - 1, plain - 1, functools.partial(take_step, masks=True), softmax, step=-1)
            step = plain
        softmax = mg.fori_loop(task.start, step, take_step, softmax)  # With no mask, they are only counted.
        if not plan.holds_queries:
            self.rings.queries.release()
        return (task.part * p.batch + task.batch, task.head, first), softmax

    def _advance(self, queries: Any, last_weights: mg.Value, peak: Any, visible: Any) -> _Softmax:
        """One step, with the sums of its own weights alone. `visible` counts each row's keys, if it sees not all."""
        p, rings = self.plan.problem, self.rings
        (key_tile,) = rings.keys.acquire()
        with self.turn:
            mg.wgmma.mma(self.scores, queries, key_tile.T, accumulate=False)
            (value_tile,) = rings.values.acquire()
            mg.wgmma.mma(self.result, last_weights, value_tile)
        mg.wgmma.wait(1)
        rings.keys.release()
        scores = self.scores.read() if visible is None else masked(self.scores.read(), -math.inf, stop=visible)
        peak = mg.maximum(peak, _times_towards_zero(scores.max(axis=1, keepdims=True), p.exponent_scale))
        weights = mg.exp2(mg.fma(scores, p.exponent_scale, -peak), approx=True)
        sums = by_atoms(weights).sum(axis=1)
        mg.wgmma.wait(0)
        rings.values.release()
        return _Softmax(weights.astype(p.dtype), peak, sums)

    def _store(self, place: tuple[Any, Any, Any], softmax: _Softmax) -> None:
        p, (batch, head, first) = self.plan.problem, place
        total = softmax.sums.sum(axis=1, keepdims=True)
        rows = self.result.read() * mg.divide(1.0, total, approx=True)
        store_by_panels(rows, self.staged, p.rows(self.out, batch, head, first, ROWS), predicate=first >= 0)
        if self.logs is not None:
            logs = softmax.peak + mg.log2(total, approx=True)
            inside = (first >= 0) & (first + mg.iota(ROWS) < p.queries)
            self.logs.at[batch, head, mg.ds(first, ROWS)].store(logs[:, 0], mask=inside)
