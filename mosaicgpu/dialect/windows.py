"""The part of a buffer that a ref shows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mosaicgpu.dialect.affine import Affine
from mosaicgpu.dialect.ir import Region, Value
from mosaicgpu.dialect.types import RefType


@dataclass(frozen=True)
class Window:
    """A box in `root`'s coordinates. Axis i of the ref is axis `axes[i]` of the root.

    A view with another shape or element type is a root of its own, which lies `within` the window that it was taken of.
    """

    root: Value
    starts: tuple[Affine | None, ...]  # None stands for any start.
    sizes: tuple[int, ...]
    axes: tuple[int, ...]
    within: Window | None = None

    def outwards(self) -> Iterator[Window]:
        window: Window | None = self
        while window is not None:
            yield window
            window = window.within

    @property
    def buffer(self) -> Value:
        """The array, buffer or slot whose memory this is."""
        return self.root if self.within is None else self.within.buffer

    @property
    def name(self) -> str:
        return f"`{self.root.name}`"

    def start(self, axis: int) -> Affine:
        start = self.starts[axis]
        assert start is not None, "only passes forget starts"
        return start

    def may_overlap(self, other: Window) -> bool:
        pairs = ((a, b) for a in self.outwards() for b in other.outwards() if a.root is b.root)
        return next((a._may_overlap(b) for a, b in pairs), False)

    def _may_overlap(self, other: Window) -> bool:
        for mine, size, theirs, their_size in zip(self.starts, self.sizes, other.starts, other.sizes, strict=True):
            bounds = None if mine is None or theirs is None else (mine - theirs).bounds()
            if bounds and (bounds[0] >= their_size or bounds[1] <= -size):
                return False
        return True

    def forgetting(self, region: Region) -> Window:
        """What still holds once `region` starts to run again."""
        if self.within is not None and (moved := self.within.forgetting(region)) != self.within:
            return moved
        return replace(self, starts=tuple(None if s is None or s.varies_in(region) else s for s in self.starts))


def window_of(value: Value) -> Window:
    if value.window is not None:
        return value.window
    shape = value.type.shape if isinstance(value.type, RefType) else ()
    return Window(value, (Affine(),) * len(shape), shape, tuple(range(len(shape))))


def overrun(start: Affine, size: int, extent: int) -> int | None:
    """A value of `start` that is known to put `size` elements outside [0, extent)."""
    return next((first for first in start.bounds() or () if not 0 <= first <= extent - size), None)


def surely_inside(start: Affine, size: int, extent: int) -> bool:
    bounds = start.bounds()
    return bounds is not None and bounds[0] >= 0 and bounds[1] + size <= extent
