"""Merges the summaries of all threads that share a row, with at most one barrier."""

from __future__ import annotations

import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.rows.ops import RowOp, Summary
from mosaicgpu.kernels.rows.pieces import Index, tile_layout
from mosaicgpu.kernels.rows.plans import LANES, Plan


def across_threads(op: RowOp, plan: Plan, own: Summary, cluster: int, turn: Index) -> Summary:
    """Each warp posts its summary to every block, and then merges all that its own block has received."""
    warps = mg.cdiv(plan.threads, LANES)
    if warps * cluster == 1:
        if plan.holding == "shared":  # Or ptxas would keep all that the first pass has read in registers.
            mg.sync_threads()
        return op.merge(own, 1)
    posted = side_by_side(op.merge(tuple(x.reshape(plan.rows, warps, -1) for x in own), 2))
    # A block may post for its next tile while others still read for this one, but it cannot get two ahead.
    inbox = mg.smem(mg.Buffer((2, plan.rows, cluster * warps, len(own)), jnp.float32), name="inbox").at[turn % 2]
    if cluster == 1:
        inbox[...] = posted
        mg.sync_threads()
    else:
        for block in range(cluster):
            inbox.peer(block)[:, mg.ds(mg.index_in_cluster(0) * warps, warps)] = posted
        mg.sync_cluster()
    return merged(op, plan, inbox)


def side_by_side(summary: Summary) -> mg.Value:
    """Along the last axis, so that one access moves all its numbers."""
    return mg.concatenate(summary, 2)


def merged(op: RowOp, plan: Plan, summaries: mg.Ref) -> Summary:
    """Of [rows, summaries, numbers]. Every warp reads all those of its rows, so it need meet no other."""
    tile = tile_layout(plan)
    layout = mg.Layout(lanes=tile.lanes, warps=[(row, 0, 0) for row, _, _ in tile.warps])
    received = summaries.load(layout.fit(summaries.shape))
    return op.merge(tuple(received[:, :, number : number + 1] for number in range(summaries.shape[2])), 1)
