"""Packs elements into the words in which memory and the tensor cores hold them, and back."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dtypes import BOOL, DType
from mosaicgpu.nvvm.types import I8, I32, register_type


def vector(builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
    result = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for position, value in enumerate(values):
        result = builder.insert_element(result, value, I32(position))
    return result


def elements(builder: ir.IRBuilder, vector: ir.Value) -> list[ir.Value]:
    return [builder.extract_element(vector, I32(position)) for position in range(vector.type.count)]


def words_type(nbytes: int, dtype: DType) -> ir.VectorType:
    """Words have 32 bits, unless the whole is smaller or an element larger."""
    word_bytes = max(min(nbytes, 4), dtype.itemsize)
    return ir.VectorType(ir.IntType(8 * word_bytes), nbytes // word_bytes)


def pack(builder: ir.IRBuilder, values: Sequence[ir.Value], dtype: DType) -> list[ir.Value]:
    """The first element goes in the low bits. A bool takes a byte."""
    stored = [builder.zext(value, I8) for value in values] if dtype == BOOL else values
    words = words_type(len(values) * dtype.itemsize, dtype)
    each = len(values) // words.count
    groups = (stored[i] if each == 1 else vector(builder, stored[i : i + each]) for i in range(0, len(values), each))
    return [builder.bitcast(group, words.element) for group in groups]


def unpack(builder: ir.IRBuilder, words: Sequence[ir.Value], dtype: DType) -> list[ir.Value]:
    stored, each = I8 if dtype == BOOL else register_type(dtype), words[0].type.width // (8 * dtype.itemsize)
    if each == 1:
        values = [builder.bitcast(word, stored) for word in words]
    else:
        values = [v for word in words for v in elements(builder, builder.bitcast(word, ir.VectorType(stored, each)))]
    return [builder.icmp_unsigned("!=", value, I8(0)) for value in values] if dtype == BOOL else values
