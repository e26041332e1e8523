"""The layouts that values get where their author names none: from a shape, or from other layouts."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from mosaicgpu.dtypes import DType, bit_width
from mosaicgpu.errors import LayoutError
from mosaicgpu.integers import power_of_two_factor
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.axes import reindex
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.register import LANE_BITS, Layout, copy_bits, extents
from mosaicgpu.targets import WARP_LANES


def default_layout(shape: Coord, warps: int) -> Layout:
    """The coalesced layout of a value whose author names none.

    It depends on the shape alone, so that values of one shape combine whatever their types. Runs of 4 fill a 16-byte
    access with 32-bit elements; longer ones would split each of their accesses in two.
    """
    warps = power_of_two_factor(warps)
    per_thread = math.prod(map(power_of_two_factor, shape)) // (warps * WARP_LANES)
    return Layout.strided(shape, max(1, min(4, per_thread)), warps)


def widest_layout(shape: Coord, dtype: DType, warps: int) -> Layout:
    """A coalesced layout with runs of 16 bytes, or as near as the last axis allows, even if threads are left over."""
    run = min(128 // bit_width(dtype), power_of_two_factor(shape[-1]) if shape else 1)
    return Layout.strided(shape, run, power_of_two_factor(warps))


def merge_layouts(a: Layout, b: Layout) -> Layout | None:
    """The layout that spreads some axes as `a` does and the others as `b` does, as in an outer product."""
    pairs = itertools.zip_longest(a.lanes + a.warps, b.lanes + b.warps, fillvalue=(0,) * a.rank)
    threads = [gf2.bits_used(a.rank, pair) for pair in pairs]
    try:
        return Layout(registers=a.registers + b.registers, lanes=threads[:LANE_BITS], warps=threads[LANE_BITS:])
    except LayoutError:
        return None


def spread_over(layout: Layout, shape: Coord, axes: Sequence[int], warps: int) -> Layout:
    """Gives threads that would hold copies parts of `axes`, along which `layout` spreads nothing, to hold instead."""
    rank, count = layout.rank, LANE_BITS + power_of_two_factor(warps).bit_length() - 1
    threads = [*layout.lanes, *layout.warps, *[(0,) * rank] * count][:count]
    idle = [bit for bit, basis in enumerate(threads) if not any(basis)]
    bits = [u for d in sorted(axes, reverse=True) for u in gf2.units(rank, d, 1, power_of_two_factor(shape[d]))]
    run = max(0, min(2, len(bits) - len(idle)))  # Runs of up to 4, as in the default layout.
    for bit, basis in zip(idle, bits[run:], strict=False):
        threads[bit] = basis
    return Layout(registers=[*layout.registers, *bits[:run]], lanes=threads[:LANE_BITS], warps=threads[LANE_BITS:])


@functools.lru_cache(maxsize=1024)
def with_plain_copies(layout: Layout) -> Layout:
    """The same owners, with every copy held in the same register as its original."""
    copies, threads = copy_bits(layout, 1 << len(layout.warps)), layout.lanes + layout.warps
    bases = [(0,) * layout.rank if copies >> bit & 1 else basis for bit, basis in enumerate(threads)]
    return Layout(registers=layout.registers, lanes=bases[:LANE_BITS], warps=bases[LANE_BITS:])


def in_registers(layout: Layout, axis: int) -> Layout:
    """The nearest layout in which each thread holds all of `axis`."""
    return layout.reduce(axis, keepdims=True)


@functools.lru_cache(maxsize=1024)
def reshaped(layout: Layout, old: Coord, new: Coord) -> Layout | None:
    """The layout in which every element stays in its thread, if the bits that threads decide are bits of `new` too."""
    twisted = [basis for basis in layout.registers if not gf2.is_unit(basis)]
    bound = gf2.bits_used(layout.rank, (*twisted, *layout.lanes, *layout.warps))
    images = [
        reindex(gf2.unit(len(old), d, 1 << bit), old, new) for d, used in enumerate(bound) for bit in gf2.set_bits(used)
    ]
    if not all(gf2.is_unit(image) and new[image.index(max(image))] % (2 * max(image)) == 0 for image in images):
        return None
    free = [u for d, tile in enumerate(extents(len(new), images)) for u in gf2.units(len(new), d, 1, tile)]
    registers, lanes, warps = (
        [reindex(basis, old, new) for basis in bases]
        for bases in ([r for r in layout.registers if gf2.masked(r, bound) == r], layout.lanes, layout.warps)
    )
    return Layout(registers=registers + [u for u in free if u not in images], lanes=lanes, warps=warps)
