"""Matrices that the tensor cores read from shared memory, through `tcgen05` descriptors."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mosaicgpu.sim.checks.accesses import Access
from mosaicgpu.sim.checks.clocks import Clock
from mosaicgpu.sim.descriptors import Operand, chunk_offsets
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.footprints import CHUNK, Footprint
from mosaicgpu.sim.lanes import Array
from mosaicgpu.sim.memory import Region
from mosaicgpu.sim.tcgen05.elements import widened

_WORD = 4
_WIDE_UNITS, _128_BYTES = 1, 2  # Swizzle codes. The even ones put wgmma's codes in wgmma's bits.


class Source(NamedTuple):
    layout: Operand
    element: str
    padded_bits: int  # The size of elements of which sixteen leave part of a chunk unused, or else zero.

    def check(self, descriptor: int, shared: Region, noun: str) -> None:
        _, low, high = _chunks(self.layout, descriptor)
        if low < 0 or high + CHUNK > shared.size:
            shared.check(f"{noun} operand", low, high + CHUNK - low, CHUNK)

    def read(self, descriptors: tuple[int, ...], shared: Region, access: Access, clock: Clock) -> Array:
        """The bytes of several steps along K, with no padding. `clock` is what the issuer knew at the time."""
        footprint = _footprint(self.layout, descriptors)
        if shared.shadow is not None and self.padded_bits:  # Nobody need have written the padding.
            access.unit, words = _WORD, np.arange(0, 2 * self.padded_bits, _WORD)
            shared.shadow.touch(access, (footprint.offsets[:, None] + words).ravel(), clock)
        elif shared.shadow is not None:
            shared.shadow.touch_footprint(access, footprint, clock)
        data = shared.read(footprint.offsets, CHUNK)
        return widened(data, self.padded_bits) if self.padded_bits else data


@lru_cache(maxsize=512)
def _footprint(layout: Operand, descriptors: tuple[int, ...]) -> Footprint:
    return Footprint(np.concatenate([_chunks(layout, descriptor)[0] for descriptor in descriptors]))


@lru_cache(maxsize=2048)
def _chunks(layout: Operand, descriptor: int) -> tuple[Array, int, int]:
    if flaw := _flaw(layout, descriptor):
        raise Fault(f"illegal shared memory descriptor {descriptor:#018x}: {flaw}")
    if descriptor >> 61 == _WIDE_UNITS:
        return chunk_offsets(descriptor | _128_BYTES << 61, layout, 2 * CHUNK)
    return chunk_offsets(descriptor, layout)


def _flaw(layout: Operand, descriptor: int) -> str | None:
    code = descriptor >> 61
    if descriptor >> 46 & 7 != 1:
        return "bits 46 to 48 must hold 1, unlike those of a wgmma's"
    if descriptor >> 52 & 0x1FF:
        return "bits 52 to 60 must be zero"
    if code % 2 and code != _WIDE_UNITS:
        return f"there is no swizzle of code {code}"
    if (code == _WIDE_UNITS) != (layout.mn_major and layout.element_bytes == _WORD):
        return "an MN-major operand of tf32 needs the swizzle of code 1, and no other operand may have it"
    return None
