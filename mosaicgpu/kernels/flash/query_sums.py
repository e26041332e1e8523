"""dQ, as sums in float32 to which each tile of keys adds its share: one kernel clears them, and one rounds them.

The sums are stored as the backward kernel holds them: transposed, in pieces of `ROWS` of the depth, and within those in
tiles of 8x8. So a warp writes them to shared memory with no bank conflicts, and one bulk copy adds a whole piece.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.flash.plans import BackwardPlan
from mosaicgpu.kernels.flash.problem import ARCH, ROWS
from mosaicgpu.kernels.flash.tiles import panel


def _piece(plan: BackwardPlan) -> mg.Buffer:
    """There are at least two, one for each consumer."""
    queries = plan.tile_queries if plan.problem.depth > ROWS else plan.tile_queries // 2
    return mg.Buffer((ROWS, queries), jnp.float32, (mg.Tile(8, 8),))


def _piece_count(plan: BackwardPlan) -> int:
    return plan.problem.depth * plan.tile_queries // math.prod(_piece(plan).shape)


def _piece_slices(plan: BackwardPlan, number: Any) -> tuple[Any, Any]:
    """The depths and the queries of a piece."""
    _, queries = _piece(plan).shape
    row, column = divmod(number, plan.tile_queries // queries)
    return mg.ds(row * ROWS, ROWS), mg.ds(column * queries, queries)


class Target(NamedTuple):
    tile: tuple[Any, Any, Any]  # A batch, a head, and a tile of its queries.
    exists: Any  # A bool scalar. If it is false, nothing is added.


class Adder:
    """One consumer's half of the pieces of each step. Its first piece takes three calls: `start`, `keep` and `send`."""

    def __init__(self, plan: BackwardPlan, sums: mg.Ref, consumer: mg.Value, panel_dtype: Any) -> None:
        self._plan, self._sums, self._count = plan, sums, _piece_count(plan) // 2
        self._first, self._product = consumer * self._count, mg.wgmma.Accumulator(_piece(plan).shape, name="d_queries")
        # `panel` is for the consumer's other results. The deepest heads leave no room to stage a piece.
        if plan.splits_depth:
            self._staged, self.panel = None, mg.smem(panel(8192, panel_dtype, plan.problem.depth), name="staged")
        else:
            members = _piece(plan), panel(16384, panel_dtype, plan.problem.depth)
            self._staged, self.panel = mg.smem_union(*members, name="staged")

    def start(self, keys: mg.Ref, d_scores: mg.Ref, number: int = 0) -> None:
        depths, queries = _piece_slices(self._plan, self._first + number)
        mg.wgmma.mma(self._product, keys.T.at[depths], d_scores.T.at[:, queries], accumulate=False)

    def keep(self, target: Target, number: int = 0) -> None:
        """Takes the finished product out of its registers."""
        if self._staged is None:
            tiles = self._sums.at[(*target.tile, self._first + number)].reshape(ROWS // 8, -1, 8, 8)
            rows = tiles.transpose(0, 2, 1, 3)
            rows.atomic_add(self._product.read().reshape(rows.shape), mask=target.exists)
        else:
            mg.tma.store_wait(0, reads_only=True)
            self._staged[...] = self._product.read()

    def send(self, target: Target) -> None:
        if self._staged is not None:
            sums = self._sums.at[(*target.tile, self._first)]
            flat = self._staged.reinterpret(mg.Buffer(sums.shape, jnp.float32))
            mg.tma.store(flat, sums, reduce="add", bulk=True, predicate=target.exists)

    def add_others(self, keys: mg.Ref, d_scores: mg.Ref, target: Target) -> None:
        """The pieces after the first, which only the deepest heads have."""
        for number in range(1, self._count):
            self.start(keys, d_scores, number)
            mg.wgmma.wait(0)
            self.keep(target, number)


def prepare(out: jax.Array, d_out: jax.Array, logs: jax.Array, plan: BackwardPlan) -> tuple[jax.Array, jax.Array]:
    """For each tile of queries, its statistics, which are -logs and -sum(out * d_out), and its cleared sums."""
    p, tiles = plan.problem, (plan.problem.batch, plan.problem.heads, plan.query_tiles)
    shapes = (*tiles, 2, plan.tile_queries), (*tiles, _piece_count(plan), math.prod(_piece(plan).shape))

    @mg.kernel(out_shape=[jax.ShapeDtypeStruct(s, jnp.float32) for s in shapes], grid=math.prod(tiles), arch=ARCH)
    def attention_prepare(out: mg.Ref, d_out: mg.Ref, logs: mg.Ref, statistics: mg.Ref, sums: mg.Ref) -> None:
        batch, head, tile = _own_tile(plan)
        first, layout = tile * plan.tile_queries, mg.Layout.strided((plan.tile_queries, p.depth), vector=8)
        is_query = first + mg.iota(plan.tile_queries) < p.queries
        inside = is_query[:, None] & (mg.iota((1, p.depth), 1) < out.shape[3])
        a, b = (p.rows(x, batch, head, first, plan.tile_queries).load(layout, mask=inside) for x in (out, d_out))
        log = logs.at[batch, head, mg.ds(first, plan.tile_queries)].load(layout.reduce(1), mask=is_query)
        sums[batch, head, tile] = 0.0
        statistics[batch, head, tile, 0] = -log
        statistics[batch, head, tile, 1] = -(a.astype(jnp.float32) * b).sum(axis=1)

    statistics, sums = attention_prepare(out, d_out, logs)
    return statistics, sums


def finish(sums: jax.Array, q: jax.Array, plan: BackwardPlan) -> jax.Array:
    """dQ, with the shape and type of `q`."""
    p = plan.problem

    @mg.kernel(out_shape=jax.ShapeDtypeStruct(q.shape, q.dtype), grid=math.prod(sums.shape[:3]), arch=ARCH)
    def attention_finish(sums: mg.Ref, dq: mg.Ref) -> None:
        batch, head, tile = _own_tile(plan)
        pieces, landed = mg.smem(mg.Buffer(sums.shape[3:], jnp.float32)), mg.Barrier()
        staged = mg.smem(p.tile(plan.tile_queries))
        mg.tma.load(sums.at[batch, head, tile], pieces, landed, bulk=True)
        landed.wait()
        for number in range(_piece_count(plan)):
            piece = pieces.at[number].reinterpret(_piece(plan)).load(mg.Layout.wgmma())
            staged.T[_piece_slices(plan, number)] = (piece * p.scale).astype(p.dtype)
        mg.tma.store(staged, p.rows(dq, batch, head, tile * plan.tile_queries, plan.tile_queries))
        mg.tma.store_wait(0, reads_only=True)

    return attention_finish(sums)


def _own_tile(plan: BackwardPlan) -> tuple[mg.Value, mg.Value, mg.Value]:
    """Heads vary fastest, as they do in memory."""
    rest, head = divmod(mg.block_index(0), plan.problem.heads)
    batch, tile = divmod(rest, plan.query_tiles)
    return batch, head, tile
