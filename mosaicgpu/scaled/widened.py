"""The product by `mma.sync`, on operands that are widened to 16 bits in registers.

Each block of K is multiplied on its own, and its float32 sums then take the scales. In f16 no such sum can leave the
range of float32. In bf16 one could, so there the elements first take as much of their scale as they can hold exactly.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mosaicgpu.dtypes import BF16, E2M1, F16, F32, I8, I32, U32, DType
from mosaicgpu.language.creation import zeros
from mosaicgpu.language.functions import fma, maximum, minimum
from mosaicgpu.language.inline import inline_ptx
from mosaicgpu.language.products import mma
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.values import Value, where
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.fragments import operand_layouts
from mosaicgpu.scaled.operands import BIAS, BLOCK, BLOCKS, LEAST_EXPONENT, Operand, hardware_codes, in_layout, part

SAFE_SCALE = 2.0**100  # Any f16 or narrower element times this, or over it, is exact in bf16.
MANTISSA_BITS = 23
ONE = BIAS << MANTISSA_BITS
EXPONENT_MASK = 0xFF << MANTISSA_BITS
BF16_MASK = 0xFFFF0000
RUN = 8  # The neighbours in a block that one thread holds.

# Puts the sign of each of 8 codes in that of a bf16, and its other bits at the low end of the exponent and the high end
# of the mantissa. One product moves both, and subnormals come out right. Each result is short by a constant factor.
PLACE_E2M1 = (
    "{ .reg .b32 even, odd; and.b32 even, $4, 0x0F0F0F0F; shr.b32 odd, $4, 4; and.b32 odd, odd, 0x0F0F0F0F; "
    + "".join(
        f"prmt.b32 ${i}, even, odd, 0x8{4 + i}8{i}; mul.lo.u32 ${i}, ${i}, 0x1040; and.b32 ${i}, ${i}, 0x81C081C0; "
        for i in range(4)
    )
    + "}"
)
E2M1_SHORTFALL = 2.0**126


@dataclass(frozen=True)
class _Block:
    """It stands for the sum of its `terms`, each [rows, BLOCK], times the power of two `rest`, which is [rows, 1]."""

    terms: Sequence[Value]
    rest: Value | None


def widened_product(a: Operand, b: Operand, total: Value) -> Value:
    dtype = BF16 if BF16 in (a.data.dtype, b.data.dtype) else F16
    left, right = operand_layouts(total.layout)
    for x, y in zip(_blocks(a, left, dtype), _blocks(b, right.T, dtype), strict=True):
        rests = [rest for rest in (x.rest, None if y.rest is None else y.rest.T) if rest is not None]
        sums = zeros(like=total) if rests else total
        for (i, p), (j, q) in itertools.product(enumerate(x.terms), enumerate(y.terms)):
            # An infinity counts once, with the other side's first term. Times a second term of 0 it would be NaN.
            sums = mma(_finite(p) if j else p, (_finite(q) if i else q).T, sums)
        factors = [rest.to_layout(total.layout.fit(rest.shape)) for rest in rests]
        total = _scaled_sum(sums, factors, total) if factors else sums
    return total


def _scaled_sum(sums: Value, factors: Sequence[Value], total: Value) -> Value:
    if len(factors) == 1:
        return fma(sums, factors[0], total)
    # The product of two scales may lie beyond float32, but each of two equal halves of it is within.
    (a_low, a_high), (b_low, b_high) = map(_halves, factors)
    return fma(sums * (a_low * b_high), a_high * b_low, total)


def _blocks(operand: Operand, fragments: Layout, dtype: DType) -> Iterator[_Block]:
    """A sum has no order, so on both sides a thread takes one run of each block in place of four pairs."""
    data, lanes = operand.data, [(0, RUN), (0, 2 * RUN), *fragments.lanes[2:]]
    runs = Layout(registers=[*fragments.registers, (0, 2), (0, 4)], lanes=lanes, warps=fragments.warps)
    data = data if isinstance(data, Ref) else data.to_layout(runs)
    scales = None if operand.scale is None else _scales(operand, runs, dtype)
    is_mxfp4 = data.dtype == E2M1 and dtype == BF16 and scales is not None and not operand.is_nvfp4
    if is_mxfp4:
        # These elements are exact at any scale below 1, and too short to be lost beside a small bf16.
        raised, excess = minimum(scales * E2M1_SHORTFALL, E2M1_SHORTFALL), maximum(scales, 1)
    for index, first in enumerate(range(0, data.shape[1], BLOCK)):
        elements, own = in_layout(part(data, slice(None), slice(first, first + BLOCK)), runs), slice(index, index + 1)
        if is_mxfp4:
            terms, rest = [inline_ptx(PLACE_E2M1, BF16, elements, pack=RUN) * raised[:, own]], excess[:, own].astype(F32)
        else:
            terms, rest = _terms(elements, dtype), None
        if scales is not None and operand.is_nvfp4:
            halves = terms[0].reshape(-1, 2, BLOCK // 2) * scales[:, 2 * index : 2 * index + 2, None]
            terms = [halves.reshape(elements.shape)]  # These products have 6 bits, and fit either type.
        elif scales is not None and not is_mxfp4:
            scale = scales[:, own]
            rest = scale.astype(F32)
            if dtype == BF16:
                least, most = _room(elements)
                taken = minimum(maximum(scale, least), most)
                terms, rest = [term * taken for term in terms], rest * _inverse(taken.astype(F32))
        yield _Block([term.reshape(-1, 4, 4, 2).transpose(0, 2, 1, 3).reshape(term.shape) for term in terms], rest)


def _scales(operand: Operand, runs: Layout, dtype: DType) -> Value:
    """Each thread gets those of its own elements."""
    assert operand.scale is not None
    block = BLOCKS[operand.scale.dtype]
    registers, lanes, warps = ([(row, k // block) for row, k in bases] for bases in (runs.registers, runs.lanes, runs.warps))
    given = in_layout(operand.scale, Layout(registers=registers, lanes=lanes, warps=warps))
    scales = hardware_codes(given).astype(dtype if operand.is_nvfp4 else BF16)
    return where(given == LEAST_EXPONENT, 2.0**LEAST_EXPONENT, scales) if given.dtype == I8 else scales


def _terms(elements: Value, dtype: DType) -> list[Value]:
    """Values of `dtype` that sum to the elements. The 11 bits of an f16 take two bf16, of one sign."""
    if (elements.dtype, dtype) != (F16, BF16):
        return [elements.astype(dtype)]
    whole = elements.astype(F32)
    leading = (whole.bitcast(U32) & BF16_MASK).bitcast(F32)
    return [leading.astype(dtype), _finite(whole - leading).astype(dtype)]


def _room(elements: Value) -> tuple[Value | float, Value | float]:
    """The least and greatest powers of two by which all of a block can be multiplied exactly in bf16."""
    if elements.dtype != BF16:
        return 1 / SAFE_SCALE, SAFE_SCALE
    exponents = (elements.astype(F32).bitcast(I32) & EXPONENT_MASK) >> MANTISSA_BITS
    down = where(elements == 0, 255, exponents).min(1, keepdims=True) - 1
    up = 254 - where(exponents == 255, 0, exponents).max(1, keepdims=True)
    least, most = (BIAS + sign * minimum(maximum(steps, 0), BIAS - 1) for sign, steps in ((-1, down), (1, up)))
    return _with_exponent(least).astype(BF16), _with_exponent(most).astype(BF16)


def _finite(x: Value) -> Value:
    return where(abs(x) < float("inf"), x, 0)


def _with_exponent(biased: Value) -> Value:
    return (biased << MANTISSA_BITS).bitcast(F32)


def _inverse(power: Value) -> Value:
    """For powers of two from 2^-126 to 2^126."""
    return (2 * ONE - power.bitcast(U32)).bitcast(F32)


def _halves(power: Value) -> tuple[Value, Value]:
    """2^e as 2^floor(e/2) and 2^ceil(e/2). NaN stays in the second."""
    low = _with_exponent(power.bitcast(U32) + ONE >> MANTISSA_BITS + 1)
    return low, power * _inverse(low)
