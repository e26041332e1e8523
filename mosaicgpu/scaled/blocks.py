"""Widens an operand to 16 bits in registers, block by block, with no loss of range or bits.

No sum of f16 products can leave the range of float32, so there the whole scale is left for the sums. One of bf16
products can, so there the elements take as much of their scale as they can hold exactly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mosaicgpu.dtypes import BF16, F16, F32, I8, U32, DType
from mosaicgpu.language.functions import maximum, minimum
from mosaicgpu.language.inline import inline_ptx
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.values import Value, where
from mosaicgpu.layouts import Layout
from mosaicgpu.scaled.operands import BLOCK, BLOCKS, LEAST_EXPONENT, Operand, hardware_codes, in_layout, part
from mosaicgpu.scaled.powers import BIAS, exponent_field, inverse, with_exponent_field

RUN = 8  # The neighbours in a block that one thread holds.
SAFE_SCALE = 2.0**100  # Any f16 or narrower element times this, or over it, is exact in bf16.

# Makes four pairs of bf16 of a run of e2m1, from its elements i and i + 4. One product moves each sign to the top, and
# the other bits to where exponent and mantissa meet. So subnormals come out right, and all are short by one factor.
_PLACE_PAIR = "and.b32 ${0}, {1}, {2:#x}; mul.lo.u32 ${0}, ${0}, {3:#x}; and.b32 ${0}, ${0}, 0x81C081C0; "
PLACE_E2M1 = (
    "{ .reg .b32 low, high; mov.b32 low, $4; shr.b32 high, low, 8; "
    + "".join(
        _PLACE_PAIR.format(i, ("low", "high")[i // 2], 0xF000F << i % 2 * 4, 0x1040 >> i % 2 * 4) for i in range(4)
    )
    + "}"
)
E2M1_SHORTFALL = 2.0**126


@dataclass(frozen=True)
class Block:
    """It stands for the sum of its `terms`, each [rows, BLOCK], times the power of two `rest`, which is [rows, 1]."""

    terms: Sequence[Value]
    rest: Value | None = None


def blocks_of(operand: Operand, fragments: Layout, dtype: DType, interleaved: bool) -> Iterator[Block]:
    """The terms have the layout `fragments`, and their columns in an order that both sides of the product share.

    A sum has no order, so a thread loads one run of each block in place of its four pairs. With `interleaved`, the two
    halves of each run alternate.
    """
    lanes = [(0, RUN), (0, 2 * RUN), *fragments.lanes[2:]]
    runs = Layout(registers=[*fragments.registers, (0, 2), (0, 4)], lanes=lanes, warps=fragments.warps)
    data = operand.data if isinstance(operand.data, Ref) else operand.data.to_layout(runs)
    loaded = (in_layout(part(data, slice(None), slice(k, k + BLOCK)), runs) for k in range(0, data.shape[1], BLOCK))
    is_placed = interleaved and operand.is_mxfp4
    if operand.scale is None:
        blocks: Iterator[Block] = (Block(_terms(elements, dtype)) for elements in loaded)
    else:
        scaled = _nvfp4 if operand.is_nvfp4 else _mxfp4_in_bf16 if is_placed else _in_bf16 if dtype == BF16 else _in_f16
        blocks = scaled(loaded, _scales(operand, runs, dtype))
    parts, order = ((4, 2, 4), (0, 3, 1, 2)) if interleaved and not is_placed else ((4, 4, 2), (0, 2, 1, 3))
    for block in blocks:
        yield Block([x.reshape(-1, *parts).transpose(order).reshape(x.shape) for x in block.terms], block.rest)


def finite(x: Value) -> Value:
    return where(abs(x) < float("inf"), x, 0)


def _scales(operand: Operand, runs: Layout, dtype: DType) -> Value:
    """Each thread gets those of its own elements."""
    assert operand.scale is not None
    block, bases = BLOCKS[operand.scale.dtype], (runs.registers, runs.lanes, runs.warps)
    registers, lanes, warps = ([(row, k // block) for row, k in each] for each in bases)
    given = in_layout(operand.scale, Layout(registers=registers, lanes=lanes, warps=warps))
    scales = hardware_codes(given).astype(dtype if operand.is_nvfp4 else BF16)
    return where(given == LEAST_EXPONENT, 2.0**LEAST_EXPONENT, scales) if given.dtype == I8 else scales


def _terms(elements: Value, dtype: DType) -> list[Value]:
    """Values of `dtype` that sum to the elements. The 11 bits of an f16 take two bf16, of one sign."""
    if (elements.dtype, dtype) != (F16, BF16):
        return [elements.astype(dtype)]
    whole = elements.astype(F32)
    leading = (whole.bitcast(U32) >> 16 << 16).bitcast(F32)
    return [leading.astype(dtype), finite(whole - leading).astype(dtype)]


def _nvfp4(loaded: Iterator[Value], scales: Value) -> Iterator[Block]:
    """These products have 6 bits, and fit either type."""
    for i, elements in enumerate(loaded):
        halves = elements.astype(scales.dtype).reshape(-1, 2, BLOCK // 2) * scales[:, 2 * i : 2 * i + 2, None]
        yield Block([halves.reshape(elements.shape)])


def _in_f16(loaded: Iterator[Value], scales: Value) -> Iterator[Block]:
    return (Block(_terms(elements, F16), scales[:, i : i + 1].astype(F32)) for i, elements in enumerate(loaded))


def _mxfp4_in_bf16(loaded: Iterator[Value], scales: Value) -> Iterator[Block]:
    """The elements are exact at any scale below 1, and too short for float32 to lose their products with a bf16."""
    taken, rests = minimum(scales, 1) * E2M1_SHORTFALL, maximum(scales, 1).astype(F32)
    for i, elements in enumerate(loaded):
        yield Block([inline_ptx(PLACE_E2M1, BF16, elements, pack=RUN) * taken[:, i : i + 1]], rests[:, i : i + 1])


def _in_bf16(loaded: Iterator[Value], scales: Value) -> Iterator[Block]:
    for i, elements in enumerate(loaded):
        least, most = _room(elements) if elements.dtype == BF16 else (1 / SAFE_SCALE, SAFE_SCALE)
        scale = scales[:, i : i + 1]
        taken = minimum(maximum(scale, least), most)
        yield Block([term * taken for term in _terms(elements, BF16)], scale.astype(F32) * inverse(taken.astype(F32)))


def _room(elements: Value) -> tuple[Value, Value]:
    """The least and greatest powers of two that keep all finite, normal elements of a block so."""
    fields = exponent_field(elements)
    down = where(elements == 0, 255, fields).min(1, keepdims=True) - 1
    up = 254 - where(fields == 255, 0, fields).max(1, keepdims=True)
    least, most = (BIAS + sign * minimum(maximum(steps, 0), BIAS - 1) for sign, steps in ((-1, down), (1, up)))
    return with_exponent_field(least).astype(BF16), with_exponent_field(most).astype(BF16)
