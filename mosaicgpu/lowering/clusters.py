"""Ranks of the blocks in a cluster. Axis 0 varies fastest."""

from __future__ import annotations

import contextlib
import itertools
import math

from mosaicgpu.dialect.ops.peers import Team
from mosaicgpu.lowering.context import Context
from mosaicgpu.nvvm.types import I32
from mosaicgpu.nvvm.words import Integer


def pair_leader(context: Context, collective: bool) -> contextlib.AbstractContextManager[None]:
    """Code for the even block of each pair, if it is `collective`, or else for every block."""
    e = context.emitter
    return e.when(e.compare(context.placement.in_cluster(0) & 1, "==", 0) if collective else None)


def member_rank(context: Context, team: Team, member: Integer) -> Integer:
    """The rank of block number `member` of this block's team."""
    cluster = context.kernel.launch.cluster
    rank: Integer = 0
    for axis, (extent, step) in enumerate(zip(team.extents, team.steps, strict=True)):
        corner = 0 if extent == cluster[axis] else context.placement.in_cluster(axis) // extent * extent
        place, member = member % (extent // step) * step, member // (extent // step)
        rank += (corner + place) * math.prod(cluster[:axis])
    return rank


def team_mask(context: Context, team: Team) -> Integer | None:
    """One bit for the rank of each block of the team, or None if this block is alone in it."""
    if team.is_alone:
        return None
    width, height, _ = context.kernel.launch.cluster
    places = itertools.product(*(range(0, extent, step) for extent, step in zip(team.extents, team.steps, strict=True)))
    pattern = sum(1 << x + width * (y + height * z) for x, y, z in places)
    return context.emitter.word(I32(pattern)) << member_rank(context, team, 0)
