"""The rule for `mma.sync`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import mma
from mosaicgpu.dtypes import F32
from mosaicgpu.layouts.fragments import COLUMNS, DEPTH, ROWS, left_offsets
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import matrices
from mosaicgpu.nvvm.packing import pack, unpack


@rule(mma.mma)
def _mma(context: Context, op: Op, a: FragmentedArray, b: FragmentedArray, c: FragmentedArray) -> FragmentedArray:
    e, dtype, registers = context.emitter, c.type.dtype, dict(c.registers)
    corners = [(m, n) for m, n in sorted(registers) if not m % ROWS and not n % COLUMNS]

    def words(array: FragmentedArray, offsets: Iterable[Coord]) -> list[ir.Value]:
        return pack(e, [array.registers[offset] for offset in offsets], array.type.dtype)

    # With K outermost, neighbouring instructions do not wait for one another.
    for k, (m, n) in itertools.product(range(0, a.type.shape[1], DEPTH), corners):
        left = words(a, left_offsets(m, k, a.type.dtype.itemsize))
        right = words(b, ((k + half + i, n) for half in (0, 8) for i in (0, 1)))
        offsets = [(m + row, n + i) for row in (0, 8) for i in (0, 1)]
        sums = [registers[offset] for offset in offsets]
        sums = matrices.multiply(e, left, right, sums if dtype == F32 else pack(e, sums, dtype), a.type.dtype, dtype)
        registers.update(zip(offsets, sums if dtype == F32 else unpack(e, sums, dtype), strict=True))
    return FragmentedArray(c.type, registers)
