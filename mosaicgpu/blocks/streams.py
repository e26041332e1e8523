"""Learns from each spec how often its block changes, and whether TMA can move it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from mosaicgpu.blocks import copies
from mosaicgpu.blocks.grid import Grid
from mosaicgpu.blocks.spec import Blocked
from mosaicgpu.errors import KernelError, warn
from mosaicgpu.language.allocation import smem
from mosaicgpu.language.barriers import Barrier
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.rehearsal import extremes, follows, sources_among, unknown_index

NOTABLE_BYTES = 4 * 2**20  # A smaller array takes about as long as the launch, however it is copied.


class Pace(enum.Enum):
    """How long one block of an array serves."""

    KERNEL = enum.auto()
    RUN = enum.auto()
    STEP = enum.auto()


@dataclass(frozen=True)
class Stream:
    """The blocks of one array, as the grid's points ask for them."""

    blocked: Blocked
    axes: frozenset[int]  # Of the grid: those on which its index map depends.
    followed: frozenset[int]  # Those among them whose different indices surely give different blocks.
    reads_tables: bool
    by_tma: bool

    @property
    def is_fetched(self) -> bool:
        return self.by_tma and not self.blocked.is_output

    def pace(self, grid: Grid) -> Pace:
        if not self.axes.isdisjoint(grid.sequential):
            return Pace.STEP
        return Pace.RUN if self.axes or self.blocked.is_output else Pace.KERNEL


def probe(blocked: Blocked, array: Ref, grid: Sequence[int], tables: Sequence[Any]) -> Stream:
    """Call it in a rehearsal."""
    place = [unknown_index() for _ in grid]
    indices = blocked.indices(place, grid, tables)
    used = frozenset(axis for axis, is_source in enumerate(sources_among(place, indices)) if is_source)
    followed = frozenset(axis for axis in used if any(follows(index, place[axis]) for index in indices))
    reads_tables = any(sources_among(jax.tree.leaves(tables), indices))
    for axis, index in enumerate(indices):
        _warn_if_far_outside(blocked, axis, extremes(index, place, grid))
    return Stream(blocked, used, followed, reads_tables, _suits_tma(blocked, array, indices))


def _warn_if_far_outside(blocked: Blocked, axis: int, reached: tuple[int, int] | None) -> None:
    """One block past an edge is what a halo takes."""
    count = blocked.counts[axis]
    for index in (index for index in reached or () if not -1 <= index <= count):
        message = f"The index map of `{blocked.name}` reaches block {index} along axis {axis}, which has {count}."
        warn(f"{message} It counts blocks, not elements.", blocked.location)


def _suits_tma(blocked: Blocked, array: Ref, indices: copies.Indices) -> bool:
    """The copy's own checks know best what the hardware takes."""
    tile = smem(blocked.buffer, name=blocked.name)
    try:
        if blocked.is_output:
            copies.store_by_tma(blocked, array, indices, tile)
        else:
            copies.load_by_tma(blocked, array, indices, tile, Barrier())
    except KernelError as error:
        if ref_operand(array).ref.memory.nbytes >= NOTABLE_BYTES:
            message = f"The blocks of `{blocked.name}` are copied by threads, which is slower. {error.message}"
            warn(message, blocked.location)
        return False
    return True
