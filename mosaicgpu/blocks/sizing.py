"""Chooses how deep a pipeline is, and how many blocks share its grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mosaicgpu.blocks.grid import Grid
from mosaicgpu.blocks.streams import Pace, Stream
from mosaicgpu.dtypes import byte_count
from mosaicgpu.layouts import Buffer
from mosaicgpu.targets import Target

MOST_STAGES = 4
RUN_STAGES = 2  # Of blocks that last a whole run: the next is fetched while this one is in use.


def ring_stages(pace: Pace, streams: Sequence[Stream], grid: Grid, stages: int) -> int:
    """`stages` is for the inputs that change most often."""
    has_steps = any(s.by_tma and not s.is_output and s.pace(grid) is Pace.STEP for s in streams)
    return 1 if pace is Pace.KERNEL else min(stages, RUN_STAGES) if pace is Pace.RUN and has_steps else stages


def shared_bytes(streams: Sequence[Stream], grid: Grid, scratch: Sequence[Any], stages: int) -> int:
    """Short of what the body allocates, and of padding."""
    counts = [ring_stages(s.pace(grid), streams, grid, stages) if s.by_tma and not s.is_output else 1 for s in streams]
    pairs = [*zip((s.blocked.buffer for s in streams), counts, strict=True), *((b, 1) for b in scratch)]
    return sum(n * byte_count(b.dtype, math.prod(b.shape)) for b, n in pairs if isinstance(b, Buffer))


def choose_blocks(
    streams: Sequence[Stream], grid: Grid, scratch: Sequence[Any], target: Target, processors: int
) -> int:
    if 2 * shared_bytes(streams, grid, scratch, min(MOST_STAGES, grid.steps)) <= target.shared_bytes:
        return grid.runs
    return -(-grid.runs // -(-grid.runs // processors))


def deepest_pipeline(streams: Sequence[Stream], grid: Grid, scratch: Sequence[Any], target: Target, blocks: int) -> int:
    useful = min(MOST_STAGES, grid.steps * -(-grid.runs // blocks))
    return next((n for n in range(useful, 1, -1) if shared_bytes(streams, grid, scratch, n) < target.shared_bytes), 1)
