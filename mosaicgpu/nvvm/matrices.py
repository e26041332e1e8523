"""A warp's matrix instructions. ldmatrix and stmatrix move one, two or four matrices of 8 rows by 16 bytes."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dtypes import DType, short_name
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.operands import Operands
from mosaicgpu.nvvm.types import I32, VOID


def _name(instruction: str, count: int, transposed: bool) -> str:
    return f"nvvm.{instruction}.sync.aligned.m8n8.x{count}{'.trans' * transposed}.b16.p3"


def load(e: Emitter, row: ir.Value, count: int, *, transposed: bool) -> list[ir.Value]:
    result = I32 if count == 1 else ir.LiteralStructType([I32] * count)
    loaded = e.intrinsic(_name("ldmatrix", count, transposed), result, row)
    return [loaded] if count == 1 else [e.builder.extract_value(loaded, i) for i in range(count)]


def store(e: Emitter, row: ir.Value, words: Sequence[ir.Value], *, transposed: bool) -> None:
    e.intrinsic(_name("stmatrix", len(words), transposed), VOID, row, *words)


def multiply(
    e: Emitter, a: Sequence[ir.Value], b: Sequence[ir.Value], c: Sequence[ir.Value], operands: DType, result: DType
) -> list[ir.Value]:
    """A 16x16 matrix times a 16x8 one, plus `c`."""
    name, types = Operands(len(c)), ".".join(map(short_name, (result, operands, operands, result)))
    text = f"mma.sync.aligned.m16n8k16.row.col.{types} {name.results}, {name(*a)}, {name(*b)}, {name.results};"
    return e.ptx(text, [word.type for word in c], name.values, initial=c, effects="none", convergent=True)
