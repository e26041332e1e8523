"""Counts shared-memory bank conflicts."""

from __future__ import annotations

import numpy as np

from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import is_power_of_two
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import MemoryLayout
from mosaicgpu.layouts.register import Layout
from mosaicgpu.layouts.transfer import Transfer, plan_transfer
from mosaicgpu.layouts.transforms import Buffer, memory_layout

BANK_BYTES = 4
BANKS = 32
LINE_BYTES = BANKS * BANK_BYTES  # One word of each bank: what shared memory serves in one pass.


def bank_conflicts(layout: Layout, buffer: Buffer) -> int:
    """The most extra passes that shared memory makes for one request, when all of `buffer` is loaded in `layout`.

    0 means that there are no conflicts, and 31 that every lane waits for the one before. A store has no more.
    """
    if not isinstance(layout, Layout) or not isinstance(buffer, Buffer):
        raise LayoutError(f"Expected an `mg.Layout` and an `mg.Buffer`, but got {layout!r} and {buffer!r}.")
    memory = memory_layout(buffer)
    return passes(plan_transfer(layout.fit(buffer.shape), memory, matrices=True), memory) - 1


def request_lanes(plan: Transfer, bits: int) -> tuple[Coord, ...]:
    """The address bases of the lanes that are served together: as many as fill a line."""
    nbytes = max(len(plan.offsets) * bits // 8, BANK_BYTES) if plan.kind == "vector" else 16
    return plan.address_bases[: (LINE_BYTES // nbytes).bit_length() - 1]


def passes(plan: Transfer, memory: MemoryLayout) -> int:
    """The most distinct words that one request of `plan` needs from one bank."""
    lanes = request_lanes(plan, memory.bits)
    if not _is_linear(memory):
        return _counted_passes(plan, memory, lanes)
    # Words share a bank when they differ by a vector in the kernel of the map from words to banks.
    words = [memory.swizzled(memory.offset(basis)) // (BANK_BYTES * memory.per_byte) for basis in lanes]
    return 1 << gf2.rank([(word,) for word in words]) - gf2.rank([(word % BANKS,) for word in words])


def _is_linear(memory: MemoryLayout) -> bool:
    """Whether each bit of each index that threads can differ in has an address bit to itself."""
    inner = (digit.size for digits in memory.digits for digit in digits[:-1])
    strides = (digit.stride for digits in memory.digits for digit in digits if digit.size > 1)
    return all(map(is_power_of_two, (*inner, *strides)))


def _counted_passes(plan: Transfer, memory: MemoryLayout, lanes: tuple[Coord, ...]) -> int:
    """With a pitch that is no power of two, carries make requests differ, so each is counted."""
    rank, worst = len(memory.shape), 1
    together, requests = (np.array(gf2.span(rank, bases)) for bases in (lanes, plan.address_bases[len(lanes) :]))
    for corner in plan.corners:
        elements = np.moveaxis(requests[:, None] ^ together ^ corner, -1, 0)
        words = np.sort(memory.swizzled(memory.offset(list(elements))) // (BANK_BYTES * memory.per_byte))
        distinct = np.diff(words, prepend=-1) != 0
        slots = np.arange(len(words))[:, None] * BANKS + words % BANKS
        worst = max(worst, int(np.bincount(slots[distinct]).max()))
    return worst
