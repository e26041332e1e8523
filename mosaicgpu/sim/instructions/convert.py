"""`cvt`: conversions among integers and floating-point formats, single and in pairs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mosaicgpu.sim import floats
from mosaicgpu.sim.decoder import Decoder, Run, assign, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.floats import ROUNDING_MODES, TO_INTEGRAL, format_of
from mosaicgpu.sim.instructions.floating import float_reader
from mosaicgpu.sim.lanes import TYPE_BITS, UNSIGNED, Array, integer_dtype

Conversion = Callable[[Array], Array]

_INTEGERS = tuple(f"{sign}{bits}" for sign in "us" for bits in (8, 16, 32, 64))
_SCALAR_FLOATS = ("f16", "bf16", "f32", "f64")
_PAIRS = ("f16x2", "bf16x2", "e4m3x2", "e5m2x2")
_INTEGRAL_MODES = tuple(f"{mode}i" for mode in ROUNDING_MODES)


@decodes("cvt")
def _convert(d: Decoder) -> Run:
    to = d.choice(*_INTEGERS, *_SCALAR_FLOATS, *_PAIRS, "tf32")
    if to in _PAIRS:
        return _convert_pair(d, to)
    source = d.choice("f32") if to == "tf32" else d.choice(*_INTEGERS, *_SCALAR_FLOATS)
    if source in _INTEGERS:
        convert = _integer_to_integer(d, to) if to in _INTEGERS else _integer_to_float(d, to)
    else:
        convert = _float_to_integer(d, to, source) if to in _INTEGERS else _float_to_float(d, to, source)
    target, operand = d.operands(2)
    # Registers may be wider than their types: the source is cut, and the result is extended by its own sign.
    narrow, register = integer_dtype(source), UNSIGNED[d.register_bits(target) or TYPE_BITS[to]]
    return assign(
        d.destination(target, to, wider=True),
        lambda raw: convert(raw.astype(narrow, copy=False)).astype(register, copy=False),
        [d.source(operand, source, wider=True)],
    )


def _convert_pair(d: Decoder, to: str) -> Run:
    source = d.choice("f32", *(("e4m3x2", "e5m2x2") if to == "f16x2" else () if to == "bf16x2" else ("f16x2",)))
    convert, register = _float_to_float(d, to, source), UNSIGNED[TYPE_BITS[to]]
    if source != "f32":
        return d.lanewise(lambda pair: convert(pair).view(register), to, source)

    def convert_both(high: Array, low: Array) -> Array:
        both = np.empty(2 * low.size, np.uint32)
        both[0::2], both[1::2] = low, high
        return convert(both).view(register)

    return d.lanewise(convert_both, to, source, source)


def _integer_to_integer(d: Decoder, to: str) -> Conversion:
    dtype = integer_dtype(to)
    if not d.flag("sat"):
        return lambda values: values.astype(dtype)

    def saturate(values: Array) -> Array:
        have, want = np.iinfo(values.dtype), np.iinfo(dtype)
        return values.clip(max(have.min, want.min), min(have.max, want.max)).astype(dtype)

    return saturate


def _integer_to_float(d: Decoder, to: str) -> Conversion:
    mode, saturates, form = d.choice(*ROUNDING_MODES), d.flag("sat"), format_of(to)
    d.flag("ftz")  # No integer is subnormal.

    def convert(integers: Array) -> Array:
        values = integers.astype(np.float64)
        if integers.itemsize == 8:  # Too long for a float64, though each half fits.
            high, low = (integers >> 32) * 2.0**32, (integers & 0xFFFFFFFF).astype(np.float64)
            values = (
                floats.redirect(*floats.two_sum(high, low), mode) if to == "f64" else floats.sum_to_odd(high, low, "rn")
            )
        return form.encode(floats.saturate(values) if saturates else values, mode)

    return convert


def _float_to_integer(d: Decoder, to: str, source: str) -> Conversion:
    round_off = TO_INTEGRAL[d.choice(*_INTEGRAL_MODES)[:-1]]
    read, dtype, bits = float_reader(source, source == "f32" and d.flag("ftz")), integer_dtype(to), TYPE_BITS[to]
    d.flag("sat")  # These conversions always saturate.
    limits = np.iinfo(dtype)
    for_nan = np.array(1 << bits - 1 if source == "f64" or bits == 64 else 0, UNSIGNED[bits]).view(dtype)

    def convert(raw: Array) -> Array:
        values = round_off(read(raw).astype(np.float64))
        result = np.maximum(values, limits.min).astype(dtype)
        result[values >= float(limits.max + 1)] = limits.max
        result[np.isnan(values)] = for_nan
        return result

    return convert


def _float_to_float(d: Decoder, to: str, source: str) -> Conversion:
    form, source_form = format_of(to), format_of(source)
    integral = d.option(*_INTEGRAL_MODES) if to == source else None
    modes = ("rn", "rz", "rna") if to == "tf32" else ("rn",) if form.bits == 8 else ROUNDING_MODES
    narrows = form.bits < source_form.bits or to == "tf32"
    mode = d.choice(*modes) if narrows else d.option(*modes) or "rn"
    flushes, saturates, rectifies, stays_finite = map(d.flag, ("ftz", "sat", "relu", "satfinite"))
    if form.bits == 8 and not stays_finite:
        raise Fault(f"unknown form {d.statement.opcode}: it needs .satfinite")
    read = float_reader(source, flushes and source == "f32")

    def convert(raw: Array) -> Array:
        values = read(raw)
        if integral is not None:
            values = TO_INTEGRAL[integral[:-1]](values)
        if saturates:
            values = floats.saturate(values)
        if rectifies:
            values = floats.rectify(values)
        if stays_finite:
            values = values.clip(-form.largest, form.largest)
        result = form.encode(values, mode)
        return form.flush(result) if flushes and to == "f32" else result

    return convert
