"""The types of the dialect's values."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TypeAlias

from mosaicgpu.dtypes import DType, describe, short_name
from mosaicgpu.errors import LayoutError, ResourceError
from mosaicgpu.layouts import Buffer, Layout, MemoryLayout, TensorBuffer
from mosaicgpu.layouts.register import SCALAR, register_count

# A thread has 255 registers. Values somewhat larger spill but run; far larger ones would only stall the compiler.
MAX_THREAD_ELEMENTS = 2048
BUFFER_ALIGNMENT = 16  # What XLA promises for every buffer.


class Space(enum.Enum):
    GLOBAL = "global"
    SHARED = "shared"
    PEER = "peer"  # The shared memory of any block of the cluster.
    TENSOR = "tensor"  # Blackwell's memory for the tensor cores.
    DESCRIBED = "described"  # Global memory as a descriptor shows it, which only TMA can reach.

    @property
    def on_chip(self) -> bool:
        return self in (Space.SHARED, Space.PEER, Space.TENSOR)


@dataclass(frozen=True)
class ArrayType:
    """A value in registers. A scalar has shape (), and is the same in every thread."""

    shape: tuple[int, ...]
    dtype: DType
    layout: Layout

    def __str__(self) -> str:
        return describe(self.dtype, self.shape) if self.shape else short_name(self.dtype)


@dataclass(frozen=True)
class RefType:
    space: Space
    dtype: DType
    memory: MemoryLayout
    writable: bool = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.memory.shape

    def __str__(self) -> str:
        return f"{self.space.value} {describe(self.dtype, self.shape)}"


class BarrierKind(enum.Enum):
    OWN = "own"  # An mbarrier of this block.
    PEER = "peer"  # One of any block of the cluster.
    SLOT = "slot"  # That of a ring's slot, which takes any number of copies and is armed when the slot is committed.
    NAMED = "named"  # One of the block's 16 barriers in hardware.


@dataclass(frozen=True)
class BarrierType:
    """A barrier, or an array of `count`."""

    kind: BarrierKind = BarrierKind.OWN
    count: int | None = None

    def __str__(self) -> str:
        one = "barrier" if self.kind is BarrierKind.OWN else f"{self.kind.value} barrier"
        return one if self.count is None else f"array of {self.count} {one}s"


@dataclass(frozen=True)
class RingType:
    buffers: tuple[Buffer | TensorBuffer, ...]
    stages: int

    def __str__(self) -> str:
        return "ring"


@dataclass(frozen=True)
class AccumulatorType:
    """Registers that the tensor cores update in place."""

    array: ArrayType

    def __str__(self) -> str:
        return f"accumulator {self.array}"


Type: TypeAlias = ArrayType | RefType | BarrierType | RingType | AccumulatorType


def scalar_type(dtype: DType) -> ArrayType:
    return ArrayType((), dtype, SCALAR)


def argument_type(shape: tuple[int, ...], dtype: DType, writable: bool) -> RefType:
    return RefType(Space.GLOBAL, dtype, MemoryLayout.row_major(shape, dtype, BUFFER_ALIGNMENT), writable)


def fit_layout(layout: Layout, shape: tuple[int, ...]) -> Layout:
    if not isinstance(layout, Layout):
        raise LayoutError(f"Expected an `mg.Layout`, but got {layout!r}.")
    return layout.fit(shape)


def array_type(shape: tuple[int, ...], dtype: DType, layout: Layout, warps: int) -> ArrayType:
    """The type of an array held by `warps` warps, with its layout fitted to its shape."""
    fitted = fit_layout(layout, shape)
    if warps % (needed := 1 << len(fitted.warps)):
        raise LayoutError(
            f"This layout spreads {describe(dtype, shape)} over {needed} warps, but the code here is run by {warps}.",
            hint="build the layout for the warps of this role or kernel.",
        )
    if (count := register_count(fitted, shape)) > MAX_THREAD_ELEMENTS:
        raise ResourceError(
            f"Each thread would hold {count} elements of this {describe(dtype, shape)}; "
            f"the limit is {MAX_THREAD_ELEMENTS}.",
            hint="work on smaller slices, in a loop or over a grid. Only powers of two spread over threads.",
        )
    return ArrayType(shape, dtype, fitted)
