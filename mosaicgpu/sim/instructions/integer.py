"""Integer arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mosaicgpu.sim.decoder import Decoder, Run, decodes
from mosaicgpu.sim.lanes import TYPE_BITS, UNSIGNED, Array, integer_dtype
from mosaicgpu.sim.machine import Warp

SIGNED_TYPES = ("s16", "s32", "s64")
INTEGER_TYPES = ("u16", "u32", "u64", *SIGNED_TYPES)
_WITH_PACKED = (*INTEGER_TYPES, "u16x2", "s16x2")


def _signless(ptx_type: str) -> str:
    """For results whose bits do not depend on the sign."""
    return "u" + ptx_type[1:]


@decodes("add", "sub", types=_WITH_PACKED)
def _add(d: Decoder) -> Run:
    kind = d.choice(*_WITH_PACKED)
    operation = np.add if d.name == "add" else np.subtract
    if kind == "s32" and d.flag("sat"):
        return d.lanewise(lambda a, b: _saturate(operation(a, b, dtype=np.int64)), kind, kind, kind)
    return d.lanewise(operation, *[_signless(kind)] * 3)


def _saturate(values: Array) -> Array:
    return values.clip(-(1 << 31), (1 << 31) - 1).astype(np.int32)


@decodes("add.cc", "sub.cc", "addc", "subc")
def _add_with_carry(d: Decoder) -> Run:
    kind = d.choice("u32", "s32", "u64", "s64")
    adds, takes_carry, gives_carry = d.name[:3] == "add", d.name[3] == "c", d.name[3] == "." or d.flag("cc")
    target, left, right = d.operands(3)
    result, a, b = d.destination(target, kind), d.source(left, kind), d.source(right, kind)
    flag = d.storage.scratch("carry", 1)
    carry_in = flag if takes_carry else d.source("0", "pred")
    carry_out = flag if gives_carry else d.destination(None, "pred")
    d.writes.append(carry_out)

    def run(warp: Warp) -> None:
        registers = warp.registers
        x, y, carry = registers[a], registers[b], registers[carry_in]
        registers[result] = total = x + y + carry if adds else x - y - carry
        registers[carry_out] = (total < x if adds else total > x) | (carry & (total == x))

    return run


@decodes("mul", "mad", types=INTEGER_TYPES)
def _multiply(d: Decoder) -> Run:
    kind = d.choice(*INTEGER_TYPES)
    bits = TYPE_BITS[kind]
    part = d.choice("lo", "hi") if bits == 64 else d.choice("lo", "hi", "wide")
    wide = f"{kind[0]}{2 * bits}"
    factor, result = _signless(kind) if part == "lo" else kind, _signless(wide if part == "wide" else kind)
    exact, raw = object if bits == 64 else integer_dtype(wide), integer_dtype(result)

    def upper(a: Array, b: Array) -> Array:
        return (a.astype(exact) * b.astype(exact) >> bits) % (1 << bits)

    products: dict[str, Callable[..., Array]] = {
        "lo": np.multiply,
        "hi": lambda a, b: upper(a, b).astype(raw),
        "wide": lambda a, b: np.multiply(a, b, dtype=exact).view(raw),
    }
    product = products[part]
    if d.name == "mul":
        return d.lanewise(product, result, factor, factor)
    return d.lanewise(lambda a, b, c: product(a, b) + c, result, factor, factor, result)


@decodes("div", "rem", types=INTEGER_TYPES)
def _divide(d: Decoder) -> Run:
    kind = d.choice(*INTEGER_TYPES)
    raw, wants_quotient = UNSIGNED[TYPE_BITS[kind]], d.name == "div"

    def divide(a: Array, b: Array) -> Array:
        """Rounds towards zero. Division by zero does not trap; its result is unspecified, and all ones here."""
        quotient, remainder = np.divmod(np.abs(a).view(raw), np.abs(b).view(raw))
        magnitude, negative = (quotient, (a < 0) != (b < 0)) if wants_quotient else (remainder, a < 0)
        return np.where(b == 0, ~raw(0), np.where(negative, -magnitude, magnitude))

    return d.lanewise(divide, kind, kind, kind)


@decodes("min", "max", types=_WITH_PACKED)
def _extreme(d: Decoder) -> Run:
    kind = d.choice(*_WITH_PACKED)
    pick = np.minimum if d.name == "min" else np.maximum
    if kind in ("s32", "s16x2") and d.flag("relu"):
        return d.lanewise(lambda a, b: np.maximum(pick(a, b), 0), kind, kind, kind)
    return d.lanewise(pick, kind, kind, kind)


@decodes("abs", "neg", types=SIGNED_TYPES)
def _sign(d: Decoder) -> Run:
    kind = d.choice(*SIGNED_TYPES)
    return d.lanewise(np.abs if d.name == "abs" else np.negative, kind, kind)


@decodes("sad")
def _absolute_difference(d: Decoder) -> Run:
    kind = d.choice(*INTEGER_TYPES)
    return d.lanewise(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, kind, kind, kind, kind)
