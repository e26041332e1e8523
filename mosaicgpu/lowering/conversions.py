"""Converts between element types, several elements at a time where the hardware can.

A conversion with no step of its own goes through a type that holds its source exactly, so that it rounds once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from mosaicgpu.dtypes import (
    BF16,
    BOOL,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    F16,
    F32,
    I4,
    I8,
    U4,
    U8,
    DType,
    bit_width,
    compute_type,
    integer_range,
    is_float,
    is_integer,
    is_signed,
    largest_finite,
    short_name,
)
from mosaicgpu.lowering.scalars import FUNCTIONS, overloaded
from mosaicgpu.nvvm import types
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.packing import elements, in_groups, pack, unpack
from mosaicgpu.nvvm.types import constant, register_type
from mosaicgpu.nvvm.words import Integer
from mosaicgpu.targets import Target

Registers: TypeAlias = Sequence[ir.Value]

FP8 = (E4M3, E5M2)
_MAGIC = 2.0**23  # Adding it rounds a small float32 to an integer, and leaves that in the low bits.


def convert(
    e: Emitter, target: Target, values: Registers, old: DType, new: DType, *, saturate: bool = False
) -> Registers:
    """As `jax.numpy` does: floats round to nearest even, and to integers they truncate and saturate."""

    def through(middle: DType) -> Registers:
        return convert(e, target, convert(e, target, values, old, middle), middle, new, saturate=saturate)

    def packed(width: int, step: Callable[..., Registers], *options: object) -> Registers:
        return in_groups(width, functools.partial(step, e, old, new, *options), values)

    if old == new and not (saturate and is_float(old)):
        return values
    if bit_width(old) == 4:
        if new in (E4M3, F16, BF16) or (is_integer(old) and new == compute_type(old)):
            return packed(8, _look_up)
        return through(BF16 if is_float(old) or is_float(new) else compute_type(old))
    if old in FP8:
        return packed(2, _from_fp8) if new == F16 and not saturate else through(F16)
    if old == E8M0:
        return packed(4, _from_e8m0) if new == BF16 else through(BF16)
    if new == BOOL:
        return [FUNCTIONS["not_equal"](e, old, value, constant(0, old)) for value in values]
    if not is_float(new):
        return [_to_integer(e, value, old, new, saturate) for value in values]
    if new in FP8 and old in (F16, F32):
        return packed(2, _to_fp8, saturate)
    if old in (I8, U8) and new in (F16, BF16):
        return packed(4, _bytes_to_halves)
    if old == BF16:
        return convert(e, target, [_from_bfloat(e, value) for value in values], F32, new, saturate=saturate)
    if old != F32:
        # Float32 holds every narrower float exactly, and NumPy and XLA round integers through it too.
        widen = e.builder.fpext if is_float(old) else e.builder.sitofp if is_signed(old) else e.builder.uitofp
        return convert(e, target, [widen(value, types.F32) for value in values], F32, new, saturate=saturate)
    if saturate:
        low, high = 2.0**-127 if new == E8M0 else -largest_finite(new), largest_finite(new)
        values = [_clamped(e, value, F32, low, high) for value in values]
    if new == E2M1:
        return packed(2, _to_e2m1, "e2m1 conversion" in target.features)
    return values if new == F32 else packed(1, _to_e8m0) if new == E8M0 else packed(2, _to_halves)


def _clamped(e: Emitter, value: ir.Value, dtype: DType, low: float, high: float) -> ir.Value:
    return FUNCTIONS["minimum"](
        e, dtype, FUNCTIONS["maximum"](e, dtype, value, constant(low, dtype)), constant(high, dtype)
    )


def _to_integer(e: Emitter, value: ir.Value, old: DType, new: DType, saturate: bool) -> ir.Value:
    type = register_type(new)
    if is_float(old):
        # Out of range saturates, and NaN gives 0.
        name = f"fpto{'s' if is_signed(new) else 'u'}i.sat.{type.intrinsic_name}.f32"
        value, old, saturate = e.intrinsic(name, type, e.builder.fpext(value, types.F32)), compute_type(new), True
    if saturate and old not in (BOOL, new):
        have, want = integer_range(old), integer_range(new)
        value = _clamped(e, value, old, max(have.start, want.start), min(have.stop, want.stop) - 1)
    resized = e.word(value).resized(type.width, signed=is_signed(old))
    return e.value(resized & 15 if new in (I4, U4) else resized, type)


def _permute(e: Emitter, low: Integer, high: Integer, selector: Integer) -> Integer:
    """Four of the eight bytes of two words, each chosen by a hexadecimal digit of `selector`."""
    return e.word(e.intrinsic("nvvm.prmt", types.I32, *map(e.value, (low, high, selector))))


def _look_up(e: Emitter, old: DType, new: DType, values: Registers) -> Registers:
    """Four 4-bit codes are a selector as they stand, so a table of 16 bytes takes three instructions."""
    table = np.arange(16, dtype=np.uint8).view(old).astype(np.float32).astype(new).view(np.uint8).reshape(16, -1)
    codes, words = e.word(pack(e, values, old)[0]), []
    selectors = codes & 0x77777777, codes >> 1 & 0x44444444 | 0x32103210
    for within, which in (selectors, (selector >> 16 for selector in selectors)):
        planes: list[Integer] = []
        for plane in table.T:
            a, b, c, d = map(int, np.ascontiguousarray(plane).view("<i4"))
            low = _permute(e, a, b, within) if plane.any() else 0
            planes.append(low if (a, b) == (c, d) else _permute(e, low, _permute(e, c, d, within), which))
        words += planes if len(planes) == 1 else [_permute(e, planes[0], planes[1], how) for how in (0x5140, 0x7362)]
    return unpack(e, list(map(e.value, words)), new)


def _bytes_to_halves(e: Emitter, old: DType, new: DType, values: Registers) -> Registers:
    """Puts each byte in the mantissa of a power of two and subtracts that, which is faster than the conversion unit."""
    word, pair = e.word(pack(e, values, old)[0]), ir.VectorType(register_type(new), 2)

    def halves(bits: Integer) -> ir.Value:
        return e.builder.bitcast(e.value(bits), pair)

    results = []
    for order in (0x4140, 0x4342):
        if new == F16:
            # Each half is 1024 plus its byte, to which a signed one has first added 128.
            spread = _permute(e, word ^ -0x7F7F7F80 if old == I8 else word, 0x64, order)
            result = e.builder.fsub(halves(spread), halves(0x64806480 if old == I8 else 0x64006400))
        else:  # With only 7 bits of mantissa, the top bit goes its own way.
            spread = _permute(e, word, 0x43, order)
            top = spread & 0x00800080
            bias = top | 0x43004300 if old == I8 else (top ^ 0x00800080) * 0x86  # 128 or 256; if unsigned, 128 or 0.
            result = e.builder.fsub(halves(spread & ~0x00800080), halves(bias))
        results += elements(e.builder, result)
    return results


def _from_bfloat(e: Emitter, value: ir.Value) -> ir.Value:
    """The high half of a word needs only a mask, where ptxas would move it down and up again."""
    word, bits = e.unpacked.get(value, (None, None))
    if word is None or bits != range(16, 32):
        return e.builder.fpext(value, types.F32)
    return e.builder.bitcast(e.value(e.word(word) & -0x10000), types.F32)


def _to_halves(e: Emitter, old: DType, new: DType, values: Registers) -> Registers:
    """One instruction rounds and packs two neighbours, as a store or an MMA will want them."""
    # LLVM's own would merge with a conversion from an integer, and that from one bit to bfloat loses the sign.
    text = f"cvt.rn.{short_name(new)}x2.f32 $0, $2, $1;"
    return unpack(e, e.ptx(text, [types.I32], values, effects="none"), new)


def _from_fp8(e: Emitter, old: DType, new: DType, values: Registers) -> Registers:
    text = f"cvt.rn.f16x2.{short_name(old)}x2 $0, $1;"
    return unpack(e, e.ptx(text, [types.I32], pack(e, values, old), effects="none"), new)


def _to_fp8(e: Emitter, old: DType, new: DType, saturate: bool, values: Registers) -> Registers:
    """The hardware always saturates. In both types, the code after the largest finite one is what overflow gives."""
    source, operands = ("f32 $0, $2, $1", values) if old == F32 else ("f16x2 $0, $1", pack(e, values, old))
    (codes,) = e.ptx(f"cvt.rn.satfinite.{short_name(new)}x2.{source};", [types.I16], operands, effects="none")
    if not saturate:
        # Half way to the next value, a tie goes to the even code: the largest in e4m3, but the one after it in e5m2.
        relation, limit = (">", 464) if new == E4M3 else (">=", 61440)
        for value, step in zip(values, (1, 0x100), strict=True):
            overflows = e.builder.fcmp_ordered(relation, overloaded(e, "fabs", value), constant(limit, old))
            codes = e.builder.add(codes, e.builder.select(overflows, types.I16(step), types.I16(0)))
    return unpack(e, [codes], new)


def _from_e8m0(e: Emitter, old: DType, new: DType, values: Registers) -> Registers:
    """A code is the exponent of a bfloat16. That makes 0 of the least and infinity of NaN, which are then mended."""
    word, results = e.word(pack(e, values, old)[0]), []
    for order in (0x4140, 0x4342):
        pair, least, zero = (
            e.builder.bitcast(e.value(bits), ir.VectorType(register_type(new), 2))
            for bits in (_permute(e, word, 0, order) << 7, 0x00400040, 0)
        )
        results += elements(e.builder, overloaded(e, "fma", pair, zero, overloaded(e, "maxnum", pair, least)))
    return results


def _to_e8m0(e: Emitter, old: DType, new: DType, values: Registers) -> Registers:
    """The nearest power of two, with ties upwards. Zero, negative values and overflow give NaN."""
    builder, bits = e.builder, e.word(e.builder.bitcast(values[0], types.I32))
    # The exponent field of a subnormal is 0, but that code stands for 2^-127.
    code = builder.select(bits.compare("<", 0x00600000), types.I32(0), e.value(bits + 0x00400000 >> 23))
    in_range = e.compare(bits - 1, "<", 0x7F400000 - 1, signed=False)
    return [builder.select(in_range, builder.trunc(code, types.I8), types.I8(-1))]


def _to_e2m1(e: Emitter, old: DType, new: DType, in_hardware: bool, values: Registers) -> Registers:
    """The type has no NaN and no infinity. NaN gives -0, as in XLA, and the rest saturates."""
    builder = e.builder
    values = [builder.select(builder.fcmp_unordered("uno", v, v), constant(-0.0, F32), v) for v in values]
    if in_hardware:
        text = "{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, $2, $1; cvt.u16.u8 $0, pair; }"
        return unpack(e, e.ptx(text, [types.I8], values, effects="none"), new)
    codes = []
    for value in values:
        # Codes count halves up to 2, ones up to 4 and twos up to 6: the least of four lines.
        size, code = overloaded(e, "fabs", value), constant(_MAGIC + 7, F32)
        for slope, intercept in ((2, 0), (1, 2), (0.5, 4)):
            line = overloaded(e, "fma", size, constant(slope, F32), constant(_MAGIC + intercept, F32))
            code = overloaded(e, "minnum", code, line)
        magnitude, sign = (e.word(builder.bitcast(x, types.I32)) for x in (code, value))
        codes.append(e.value(magnitude & 7 | sign >> 28 & 8, types.I8))
    return codes
