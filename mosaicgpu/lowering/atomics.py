"""Atomic updates: by the hardware's own instruction where it has one, and otherwise by compare-and-swap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from mosaicgpu.dtypes import DType, bit_width, is_float, is_signed, short_name
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.transfer import MAX_VECTOR_BYTES, plan_transfer
from mosaicgpu.lowering.addresses import Place, Site, places
from mosaicgpu.lowering.context import Context
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.masks import both, covers_whole_vectors, predicate_at
from mosaicgpu.lowering.scalars import FUNCTIONS
from mosaicgpu.nvvm import memory, threads
from mosaicgpu.nvvm.packing import pack, unpack
from mosaicgpu.nvvm.types import I1, I32, register_type

_COMBINERS = {
    "add": "add",
    "min": "minimum",
    "max": "maximum",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}


class Ordering(NamedTuple):
    order: str = "relaxed"
    among: str = "gpu"


def update(
    context: Context,
    site: Site,
    kind: str,
    data: Sequence[FragmentedArray],
    mask: FragmentedArray | None,
    fetch: bool,
    ordering: Ordering,
) -> FragmentedArray | None:
    """Updates each element once. With `fetch` it gives the old values, which only each element's owner holds."""
    e, type = context.emitter, data[0].type
    dtype, owner = type.dtype, context.is_owner(type.layout)
    # Only sums of floats come as vectors, and in shared memory only as pairs of 16 bits.
    widest = MAX_VECTOR_BYTES if memory.space_of(site.address.base) == "global" else 4
    plan = plan_transfer(type.layout, site.memory, matrices=False, widest=widest * (kind == "add" and is_float(dtype)))
    if mask is not None and not covers_whole_vectors(mask, plan):
        plan = plan_transfer(type.layout, site.memory, matrices=False, widest=0)
    native, old = _instruction(kind, dtype, len(plan.offsets)), dict[Coord, ir.Value]()
    for place in places(context, site, plan):
        offsets, predicate = plan.registers(place.corner), predicate_at(mask, place.corner)
        predicate = both(e.builder, owner, predicate)
        operands = [[array.registers[offset] for offset in offsets] for array in data]
        if kind == "wait":
            _spin(context, place, dtype, operands[0][0], predicate, ordering)
        elif native is None:
            values = [update_in_word(context, place, dtype, kind, [each[0] for each in operands], predicate, ordering)]
        else:
            words = (pack(e, each, dtype) for each in operands)
            options = {"predicate": predicate, "fetch": fetch, **ordering._asdict()}
            values = unpack(e, memory.atomic(e, *native, place.pointer, *words, **options), dtype)
        if fetch:
            old.update(zip(offsets, values, strict=True))
    return FragmentedArray(type, old) if fetch else None


def _spin(
    context: Context, place: Place, dtype: DType, least: ir.Value, predicate: ir.Value | None, ordering: Ordering
) -> None:
    """The lanes leave together, as those of `update_in_word` must."""
    e = context.emitter
    loop, after = e.block("spin"), e.block("endspin")
    e.builder.branch(loop)
    e.builder.position_at_end(loop)
    options = {"predicate": predicate, **ordering._asdict()}
    (seen,) = memory.atomic(e, "ld", f"b{bit_width(dtype)}", place.pointer, [least], **options)
    again = both(e.builder, predicate, FUNCTIONS["less"](e, dtype, seen, least))
    e.builder.cbranch(threads.any_lane(e, again), loop, after)
    e.builder.position_at_end(after)


def _instruction(kind: str, dtype: DType, count: int) -> tuple[str, str] | None:
    bits = bit_width(dtype)
    if kind in ("load", "store"):
        return "ld" if kind == "load" else "st", f"b{bits}"
    if kind == "add" and is_float(dtype):
        return ("add", "f32") if bits == 32 else ("add.noftz", short_name(dtype) + "x2" * (count > 1))
    if bits < 32 or (kind in ("min", "max") and is_float(dtype)):
        return None
    family = "u" if kind == "add" else "b" if kind not in ("min", "max") else "s" if is_signed(dtype) else "u"
    return "exch" if kind == "exchange" else kind, f"{family}{bits}"


def update_in_word(
    context: Context,
    place: Place,
    dtype: DType,
    kind: str,
    operands: Sequence[ir.Value],
    predicate: ir.Value | None,
    ordering: Ordering,
) -> ir.Value:
    """Swaps the 32-bit word around an element until no other thread has come between. Gives the old element.

    All lanes must get here together, and they leave together. After a loop that they leave one by one, ptxas may let
    them reach the next barrier apart, which hangs.
    """
    e, builder = context.emitter, context.emitter.builder
    byte = e.word(builder.ptrtoint(place.pointer, I32)) & 3
    pointer, shift = e.offset(place.pointer, byte * -1), e.value(byte * 8 + place.bit)
    field, raw = I32((1 << bit_width(dtype)) - 1), ir.IntType(8 * dtype.itemsize)

    def as_field(value: ir.Value) -> ir.Value:
        return builder.zext(builder.bitcast(value, raw), I32)

    def as_element(bits: ir.Value) -> ir.Value:
        return builder.bitcast(builder.trunc(bits, raw), register_type(dtype))

    before, loop, after = builder.block, e.block("swap"), e.block("swapped")
    builder.branch(loop)
    builder.position_at_end(loop)
    guess, pending = builder.phi(I32), builder.phi(I1)
    old = builder.and_(builder.lshr(guess, shift), field)
    if kind in _COMBINERS:
        new = as_field(FUNCTIONS[_COMBINERS[kind]](e, dtype, as_element(old), operands[0]))
    else:
        new = as_field(operands[-1])
    if kind == "cas":
        new = builder.select(builder.icmp_unsigned("==", old, as_field(operands[0])), new, old)
    changed = builder.xor(guess, builder.shl(builder.xor(old, new), shift))
    (seen,) = memory.atomic(e, "cas", "b32", pointer, [guess], [changed], predicate=pending, **ordering._asdict())
    again = builder.and_(pending, builder.icmp_unsigned("!=", seen, guess))
    guess.add_incoming(I32(0), before)  # A wrong first guess is how the word gets read.
    guess.add_incoming(builder.select(again, seen, guess), loop)
    pending.add_incoming(I1(1) if predicate is None else predicate, before)
    pending.add_incoming(again, loop)
    builder.cbranch(threads.any_lane(e, again), loop, after)
    builder.position_at_end(after)
    return as_element(old)
