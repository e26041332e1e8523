"""The kernels: they summarise each row, and then finish it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.rows.exchange import across_threads, merged, side_by_side
from mosaicgpu.kernels.rows.ops import RowOp, Summary
from mosaicgpu.kernels.rows.pieces import Index, Piece, first_row, pieces_of, tile_layout
from mosaicgpu.kernels.rows.plans import Plan
from mosaicgpu.kernels.rows.staging import Staging
from mosaicgpu.kernels.rows.tiles import Sources, Tile

MOST_SUMMARIES = 128  # Of a row that is read twice. Every warp that finishes a part merges them all.


def run_rows(op: RowOp, plan: Plan, *arrays: jax.Array, arch: str | None = None) -> tuple[jax.Array, ...]:
    """Takes operands of [rows, length] and then any weight. Gives the result, and any column sums in float32."""
    x = arrays[0]
    (rows, length), tiles = x.shape, mg.cdiv(x.shape[0], plan.rows)
    groups, cluster = min(plan.groups or tiles, tiles), 1 if plan.holding == "nowhere" else plan.parts
    weights = [jax.lax.broadcast(weight, (min(plan.period(length), rows),)) for weight in arrays[op.operands :]]
    partial_sums = [jax.ShapeDtypeStruct((groups * plan.rows, length), jnp.float32)] * op.sums_columns

    def body(sources: Sources, summaries: mg.Ref | None, out: mg.Ref, *sums_out: mg.Ref) -> None:
        group, part = divmod(mg.block_index(0), plan.parts)
        staging = Staging(plan, sources.operands, group, groups, part) if plan.holding == "shared" else None

        def take_tile(turn: Index) -> list[mg.Value]:
            number = group + turn * groups
            tile = Tile(op, plan, sources, number, part, staging.advance(turn) if staging else None)
            if staging:
                staging.wait()
            if summaries is None:
                own = tile.summarise(_empty_summary(op, plan))
                return tile.finish(out, own, across_threads(op, plan, own, cluster, turn))
            whole = merged(op, plan, summaries.at[number])
            return tile.finish(out, whole, whole)

        row = first_row(plan, out, group)
        pieces = pieces_of(plan, length, row, part) if op.sums_columns else []
        sums = take_tile(0) if groups == tiles else _summed(take_tile, mg.cdiv(tiles - group, groups), pieces)
        for piece, total in zip(pieces, sums, strict=True):
            piece.store(sums_out[0], row, total)

    body.__name__ = op.name
    sources, results = Sources(arrays[: op.operands], weights), [jax.ShapeDtypeStruct(x.shape, x.dtype), *partial_sums]
    # Threads share nothing but summaries, though the compiler cannot see that of a shifted row.
    kernel = functools.partial(mg.kernel, warps=plan.warps, arch=arch, auto_barriers=False)
    summaries = _summaries(op, plan, sources, kernel) if plan.holding == "nowhere" else None
    out, *sums = kernel(out_shape=results, grid=groups * plan.parts, cluster=cluster)(body)(sources, summaries)
    return out, *(each.sum(0) for each in sums)


def _summaries(op: RowOp, plan: Plan, sources: Sources, kernel: Callable[..., Any]) -> jax.Array:
    """The first of two reads. Blocks take a row's parts in turn, so that a single row can fill the card."""
    tiles = mg.cdiv(sources.operands[0].shape[0], plan.rows)
    blocks = min(1 << plan.parts.bit_length() - 1, MOST_SUMMARIES)

    def body(sources: Sources, out: mg.Ref) -> None:
        number, block = divmod(mg.block_index(0), blocks)

        def take_part(part: mg.Value, summary: Summary) -> Summary:
            return Tile(op, plan, sources, number, part).summarise(summary)

        own = mg.fori_loop(block, plan.parts, take_part, _empty_summary(op, plan), step=blocks)
        out[number, :, mg.ds(block, 1)] = side_by_side(across_threads(op, plan, own, cluster=1, turn=0))

    body.__name__ = f"{op.name}_summaries"
    summaries = jax.ShapeDtypeStruct((tiles, plan.rows, blocks, len(op.empty)), jnp.float32)
    return kernel(out_shape=summaries, grid=tiles * blocks)(body)(sources)


def _empty_summary(op: RowOp, plan: Plan) -> Summary:
    shape = plan.rows, plan.threads, 1
    return tuple(mg.full(shape, x, jnp.float32, layout=tile_layout(plan).fit(shape)) for x in op.empty)


def _summed(terms: Callable[[Index], list[mg.Value]], turns: Index, pieces: list[Piece]) -> Sequence[mg.Value]:
    def add(turn: mg.Value, totals: list[mg.Value]) -> list[mg.Value]:
        return [total + term for total, term in zip(totals, terms(turn), strict=True)]

    return mg.fori_loop(0, turns, add, [piece.zeros() for piece in pieces])
