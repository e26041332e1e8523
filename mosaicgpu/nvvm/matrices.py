"""ldmatrix and stmatrix: a warp moves one, two or four matrices of 8 rows by 16 bytes."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I32, VOID


def _name(instruction: str, count: int, transposed: bool) -> str:
    return f"nvvm.{instruction}.sync.aligned.m8n8.x{count}{'.trans' * transposed}.b16.p3"


def load(e: Emitter, row: ir.Value, count: int, *, transposed: bool) -> list[ir.Value]:
    result = I32 if count == 1 else ir.LiteralStructType([I32] * count)
    loaded = e.intrinsic(_name("ldmatrix", count, transposed), result, row)
    return [loaded] if count == 1 else [e.builder.extract_value(loaded, i) for i in range(count)]


def store(e: Emitter, row: ir.Value, words: Sequence[ir.Value], *, transposed: bool) -> None:
    e.intrinsic(_name("stmatrix", len(words), transposed), VOID, row, *words)
