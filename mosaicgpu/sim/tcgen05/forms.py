"""Instruction descriptors: the shape and types of a `tcgen05.mma`. ptxas checks none of this."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from mosaicgpu.sim.descriptors import Operand
from mosaicgpu.sim.dot_products import OPERAND_BITS
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import WARP_SIZE
from mosaicgpu.sim.tcgen05.areas import LANES, in_each_quarter, span
from mosaicgpu.sim.tcgen05.elements import NIBBLE_PAIR, PADDED_BITS
from mosaicgpu.sim.tcgen05.sources import Source

_NARROW = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
_D_TYPES = ("f16", "f32", "s32", "type 3")


class _Kind(NamedTuple):
    elements: dict[int, str]  # By their codes.
    results: tuple[str, ...]
    reserved: int  # The bits that must be zero.


_PLAIN, _SCALED = 1 << 6 | 1 << 23 | 1 << 29, 0b1001011 | 7 << 24 | 1 << 31
_SATURATE, _NEGATE, _TRANSPOSE, _SHIFT = 1 << 3, 3 << 13, 3 << 15, 3 << 30
KINDS = {
    "f16": _Kind({0: "f16", 1: "bf16"}, ("f16", "f32"), _PLAIN | _SATURATE),
    "tf32": _Kind({2: "tf32"}, ("f32",), _PLAIN | _SATURATE),
    "f8f6f4": _Kind(_NARROW, ("f16", "f32"), _PLAIN | _SATURATE),
    "i8": _Kind({0: "u8", 1: "s8"}, ("s32",), _PLAIN | _NEGATE),
    "mxf8f6f4": _Kind(_NARROW, ("f32",), _SCALED),
    **dict.fromkeys(("mxf4", "mxf4nvf4"), _Kind({1: NIBBLE_PAIR}, ("f32",), _SCALED | _TRANSPOSE)),
}


class Variant(NamedTuple):
    """What the opcode and the look of the operands say."""

    kind: str
    blocks: int
    is_weight_stationary: bool
    a_in_tensor_memory: bool
    scales: int  # For each row, in one instruction.
    d_shift: int  # The old D is divided by two to this power.


class Scaling(NamedTuple):
    element: str
    a_byte: int  # The first that is used, of each cell.
    b_byte: int


class Form(NamedTuple):
    """A block computes `rows` rows of D. Where those are too few to fill the lanes, N is cut into `folds` parts that
    lie one above the other, or else only `height` lanes of each quarter are used."""

    variant: Variant
    rows: int
    n: int
    folds: int
    height: int
    a: Source
    b: Source
    d_type: str
    negated: bool
    saturates: bool
    scaling: Scaling | None

    @property
    def width(self) -> int:
        """The columns that D takes."""
        return self.n // self.folds

    def lanes_from(self, lane: int) -> int:
        """Those of a D whose address has that lane."""
        if lane not in (0, WARP_SIZE - self.height):
            allowed = "0" if self.height == WARP_SIZE else f"0 or {self.height}"
            raise Fault(f"the accumulator's address has lane {lane}, where a tcgen05.mma of this shape needs {allowed}")
        return _lanes(lane, self.height)


@lru_cache
def _lanes(first: int, height: int) -> int:
    return in_each_quarter(span(first, height))


@lru_cache(maxsize=256)
def form_of(variant: Variant, descriptor: int) -> Form:
    if descriptor & 4:
        raise Fault("sparse tcgen05.mma is not supported by the simulator, and the instruction descriptor asks for it")
    try:
        return _decode(variant, descriptor)
    except Fault as fault:
        message = f"illegal instruction descriptor {descriptor:#010x} for kind::{variant.kind}: {fault.message}"
        raise Fault(message) from None


def _decode(variant: Variant, bits: int) -> Form:
    kind = KINDS[variant.kind]
    if stray := bits & (kind.reserved | _SHIFT * (not variant.scales and not variant.is_weight_stationary)):
        raise Fault(f"bit {stray.bit_length() - 1} must be zero")
    m, n = (bits >> 24 & 31) << 4, (bits >> 17 & 63) << 3
    _check_shape(variant, m, n)
    rows = m // variant.blocks
    is_half_used = rows < LANES and variant.blocks == 1 and not variant.is_weight_stationary
    a = _source("A", kind, bits >> 7 & 7, rows, mn_major=bool(bits >> 15 & 1))
    b = _source("B", kind, bits >> 10 & 7, n // variant.blocks, mn_major=bool(bits >> 16 & 1))
    if a.layout.mn_major and variant.a_in_tensor_memory:
        raise Fault("an A in tensor memory cannot be M-major")
    d_type = "f32" if variant.scales else _D_TYPES[bits >> 4 & 3]
    is_mixed = variant.kind == "f16" and a.element != b.element
    if d_type not in kind.results or is_mixed or (a.element, d_type) == ("bf16", "f16"):
        raise Fault(f"there is no product of {a.element} and {b.element} into {d_type}")
    return Form(
        variant,
        rows,
        n,
        folds=1 if is_half_used else LANES // rows,
        height=WARP_SIZE // 2 if is_half_used else WARP_SIZE,
        a=a,
        b=b,
        d_type=d_type,
        negated=(bits & _NEGATE).bit_count() == 1,
        saturates=bool(bits & _SATURATE),
        scaling=_scaling(variant, bits) if variant.scales else None,
    )


def _check_shape(variant: Variant, m: int, n: int) -> None:
    step = 8 * variant.blocks
    if variant.kind == "i8" and (n > 32 or variant.blocks == 2):
        step *= 2
    heights: tuple[int, ...] = (128, 256) if variant.blocks == 2 else (128,) if variant.scales else (64, 128)
    widths, wanted = [*range(step, 257, step)], f"a multiple of {step} up to 256"
    if variant.is_weight_stationary:
        heights, widths, wanted = (32, 64, 128), [64, 128, 256], "64, 128 or 256"
    if m not in heights:
        raise Fault(f"M is {m}, and must be {' or '.join(map(str, heights))}")
    if n not in widths:
        raise Fault(f"N is {n}, and must be {wanted}")


def _source(name: str, kind: _Kind, code: int, rows: int, *, mn_major: bool) -> Source:
    if code not in kind.elements:
        raise Fault(f"{name} has the type code {code}, which this kind lacks")
    element = kind.elements[code]
    size = OPERAND_BITS.get(element, 8) // 8
    if mn_major and element in PADDED_BITS:
        raise Fault(f"{name} is of {element}, which must be K-major")
    if mn_major and size == 1 and rows % 16:
        raise Fault(f"an N-major B of 8 bits needs a multiple of 16 columns from each block, not {rows}")
    return Source(Operand(rows, mn_major, size), element, PADDED_BITS.get(element, 0))


def _scaling(variant: Variant, bits: int) -> Scaling:
    scaling = Scaling("ue8m0" if bits >> 23 & 1 else "ue4m3", bits >> 29 & 3, bits >> 4 & 3)
    if scaling.element == "ue4m3" and variant.scales != 4:
        raise Fault("scales of ue4m3 need kind::mxf4nvf4 and blocks of 16")
    for byte in (scaling.a_byte, scaling.b_byte):
        if byte % variant.scales:
            raise Fault(f"a scale id is {byte}, and must be a multiple of the {variant.scales} scales of a row")
    return scaling
