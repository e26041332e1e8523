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
        return op.merge(own, 1)
    of_warps = op.merge(tuple(x.reshape(plan.rows, warps, -1) for x in own), 2)
    # A block may post for its next tile while a peer still reads for this one, but it cannot get two ahead.
    inboxes = mg.smem(mg.Buffer((2, len(own), plan.rows, cluster * warps, 1), jnp.float32))
    inbox = inboxes.at[turn % 2]
    for block in range(cluster):
        target = inbox.peer(block).at[:, :, mg.ds(mg.index_in_cluster(0) * warps, warps)] if cluster > 1 else inbox
        for number, x in enumerate(of_warps):
            target[number] = x
    if cluster > 1:
        mg.sync_cluster()
    return merged(op, plan, inbox)


def merged(op: RowOp, plan: Plan, summaries: mg.Ref) -> Summary:
    """Of [numbers, rows, summaries, 1]. Every warp reads all those of its rows, so it need meet no other."""
    tile = tile_layout(plan)
    layout = mg.Layout(lanes=tile.lanes, warps=[(row, 0, 0) for row, _, _ in tile.warps]).fit(summaries.shape[1:])
    return op.merge(tuple(summaries.at[number].load(layout) for number in range(summaries.shape[0])), 1)
