"""Finds the strides with which a matrix descriptor describes an operand in shared memory."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from mosaicgpu.errors import LayoutError
from mosaicgpu.layouts.memory import SWIZZLE_ROWS, SWIZZLE_UNIT, WIDE_UNIT, MemoryLayout, Swizzling

STEP_BYTES = 32  # Of K, in one instruction.


@dataclass(frozen=True)
class Operand:
    """The fields of a descriptor. Each instruction starts at the offset of its corner."""

    k_major: bool
    swizzle: Swizzling
    leading_bytes: int
    stride_bytes: int


def is_k_major(memory: MemoryLayout, k_axis: int) -> bool:
    return memory.digits[k_axis][0].stride == memory.itemsize


@functools.lru_cache(maxsize=256)
def plan_operand(memory: MemoryLayout, rows: int, name: str, step_bytes: int = STEP_BYTES) -> Operand:
    """Describes a ref of shape [M or N, K] to instructions that each read `rows` of it and `step_bytes` of K.

    The tensor cores read atoms of 8 rows, each row as wide as the swizzle, or 16 bytes without one; with wide units,
    of 4 rows. Atoms lie at one constant stride along each axis. The strides are read off the first atoms, then held to
    every element.
    """
    width, itemsize = memory.swizzle or SWIZZLE_UNIT, memory.itemsize
    k_major = is_k_major(memory, 1)
    needs_wide_units = memory.bits == 32 and not k_major
    if (memory.swizzle_unit == WIDE_UNIT) != needs_wide_units:
        raise LayoutError(
            f"The tensor cores cannot read {name}: a swizzle has {WIDE_UNIT}-byte units for float32 whose innermost "
            "axis is not K, and for nothing else.",
            hint=f"allocate it as `mg.Buffer.swizzled(shape, dtype{', unit=32' * needs_wide_units})`.",
        )
    height = SWIZZLE_ROWS * SWIZZLE_UNIT // memory.swizzle_unit
    contiguous, across = (width // itemsize, itemsize), (height, width)
    atom = (across, contiguous) if k_major else (contiguous, across)
    period = height * width if memory.swizzle else SWIZZLE_UNIT
    strides = []
    for axis, step in enumerate((rows, step_bytes // itemsize)):
        (extent, pitch), index = atom[axis], np.arange(step)
        offsets = memory.axis_offsets(axis).reshape(-1, step)
        corners = offsets[:, :1]
        stride = int(offsets[0, extent]) if extent < step else 0
        expected = corners + index // extent * stride + index % extent * pitch
        if (offsets != expected).any() or stride % period or ((corners - corners % width) % period).any():
            raise LayoutError(
                f"The tensor cores cannot read {name}: they need tiles of {height} consecutive rows, each row as "
                f"wide as the swizzle, or {SWIZZLE_UNIT} bytes without one.",
                hint="allocate it as `mg.Buffer.swizzled(shape, dtype)`.",
            )
        strides.append(stride)
    if memory.alignment % memory.swizzle_unit or memory.row_alignment % period:
        raise LayoutError(
            f"The tensor cores cannot read {name}: it is not known to start at a multiple of {height} stored "
            f"rows and of {memory.swizzle_unit} bytes along a row.",
            hint="move the slice, or assert its alignment with `mg.multiple_of`.",
        )
    along_rows, along_k = strides
    if memory.swizzle and not k_major:
        return Operand(k_major, memory.swizzling, leading_bytes=along_rows, stride_bytes=along_k)
    return Operand(k_major, memory.swizzling, leading_bytes=along_k, stride_bytes=along_rows)
