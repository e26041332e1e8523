"""Packs elements into the words in which memory and the tensor cores hold them, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir

from mosaicgpu.dtypes import BF16, BOOL, F16, DType, bit_width
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I8, I32, register_type
from mosaicgpu.nvvm.words import Integer


def vector(builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
    result = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for position, value in enumerate(values):
        result = builder.insert_element(result, value, I32(position))
    return result


def elements(builder: ir.IRBuilder, vector: ir.Value) -> list[ir.Value]:
    return [builder.extract_element(vector, I32(position)) for position in range(vector.type.count)]


def word_types(count: int, dtype: DType) -> list[ir.IntType]:
    """Those that hold `count` elements. Words have 32 bits, unless the whole is smaller or an element larger."""
    total = max(count * bit_width(dtype), 8)
    bits = max(min(total, 32), bit_width(dtype))
    return [ir.IntType(bits)] * (total // bits)


def pack(e: Emitter, values: Sequence[ir.Value], dtype: DType) -> list[ir.Value]:
    """The first element goes in the low bits. A bool takes a byte."""
    types = word_types(len(values), dtype)
    each = len(values) // len(types)
    return [_word(e, values[i : i + each], dtype, types[0]) for i in range(0, len(values), each)]


def unpack(e: Emitter, words: Sequence[ir.Value], dtype: DType) -> list[ir.Value]:
    return [value for word in words for value in _fields(e, word, dtype)]


def in_groups(width: int, function: Callable[..., Sequence[ir.Value]], *columns: Sequence[ir.Value]) -> list[ir.Value]:
    """Applies a function of `width` registers from each column. A last group that is short repeats its end."""
    count, results = len(columns[0]), list[ir.Value]()
    padded = [[*column, *[column[-1]] * (-count % width)] for column in columns]
    for first in range(0, count, width):
        results += function(*(column[first : first + width] for column in padded))
    return results[:count]


def map_words(
    e: Emitter, dtype: DType, function: Callable[..., ir.Value], *columns: Sequence[ir.Value]
) -> list[ir.Value]:
    """Applies a function that only moves bits to as many elements at a time as fill 32 bits."""

    def on_word(*groups: Sequence[ir.Value]) -> list[ir.Value]:
        return unpack(e, [function(*(pack(e, group, dtype)[0] for group in groups))], dtype)

    return in_groups(max(1, 32 // bit_width(dtype)), on_word, *columns)


def opaque(e: Emitter, dtype: DType, values: Sequence[ir.Value], *, ordered: bool = False) -> list[ir.Value]:
    """The same values, through moves that LLVM cannot see into and that ptxas removes."""
    return map_words(e, dtype, lambda word: _moved(e, word, ordered=ordered), values)


def reinterpreted(e: Emitter, dtype: DType, values: Sequence[ir.Value]) -> Sequence[ir.Value]:
    """For bits that may have had another type. LLVM 22 aborts on comparing a bfloat, cast to half or back, with 0."""
    return opaque(e, dtype, values) if dtype in (F16, BF16) else values


def _moved(e: Emitter, word: ir.Value, *, ordered: bool = False) -> ir.Value:
    return e.ptx(f"mov.b{word.type.width} $0, $1;", [word.type], [word], effects="order" if ordered else "none")[0]


def _word(e: Emitter, values: Sequence[ir.Value], dtype: DType, type: ir.IntType) -> ir.Value:
    builder, bits = e.builder, bit_width(dtype)
    if dtype == BOOL:
        values = [builder.zext(value, I8) for value in values]
    if len(values) == 1:
        return builder.bitcast(values[0], type)
    # Elements that are still in the order of the word that they came from need no instructions.
    if values[0] in e.unpacked:
        source, first = e.unpacked[values[0]]
        starts = range(first.start, first.start + type.width, bits)
        if list(map(e.unpacked.get, values)) == [(source, range(start, start + bits)) for start in starts]:
            return e.value(e.word(source) >> first.start, type)
    if bits >= 8:
        return builder.bitcast(vector(builder, values), type)
    word: Integer = 0
    for position, value in enumerate(values):
        word |= e.word(value).resized(type.width, signed=False) << position * bits
    return e.value(word, type)


def _fields(e: Emitter, word: ir.Value, dtype: DType) -> Iterator[ir.Value]:
    builder, bits = e.builder, bit_width(dtype)
    stored, count = I8 if dtype == BOOL else register_type(dtype), word.type.width // bits
    if count == 1:
        values = [builder.bitcast(word, stored)]
    elif bits >= 8:
        # LLVM 22 aborts on widening a vector of two bytes, if it can see that they were a half.
        hidden = _moved(e, word) if word.type.width == 16 else word
        values = elements(builder, builder.bitcast(hidden, ir.VectorType(stored, count)))
    else:
        values = [e.value(e.word(word) >> position * bits & 15, I8) for position in range(count)]
    for position, value in enumerate(values):
        if count > 1:
            e.unpacked[value] = word, range(position * bits, (position + 1) * bits)
        yield builder.icmp_unsigned("!=", value, I8(0)) if dtype == BOOL else value
