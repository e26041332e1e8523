"""The launch plan: all that the driver or the simulator needs, besides the code, to start a kernel."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PointerParam:
    """A kernel parameter that is the address of a buffer. Buffers count the call's operands, then its results."""

    buffer: int


@dataclass(frozen=True)
class TensorMapParam:
    """A kernel parameter that is a tiled tensor map over a buffer. Dimensions run from the outermost inwards."""

    buffer: int
    dtype: str  # A NumPy or ml_dtypes name.
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes, one for each dimension; the last is the element's size.
    box: tuple[int, ...]
    swizzle: int = 0  # In bytes: 0, 32, 64 or 128.
    offset: int = 0  # In bytes, from the buffer's start.
    nan_fill: bool = False


@dataclass(frozen=True)
class LaunchPlan:
    """One launch. The PTX entry states its own cluster shape; `cluster` repeats it."""

    entry: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    shared_bytes: int
    params: tuple[PointerParam | TensorMapParam, ...]
