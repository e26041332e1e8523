"""Emits the loads and stores that a transfer plan lists."""

from __future__ import annotations

import functools

from llvmlite import ir

from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.dtypes import DType
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.transfer import Transfer, plan_transfer
from mosaicgpu.lowering import atomics, journal
from mosaicgpu.lowering.addresses import Site, places
from mosaicgpu.lowering.context import Context
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.masks import both, covers_whole_vectors, predicate_at
from mosaicgpu.nvvm import matrices, memory, threads
from mosaicgpu.nvvm.packing import pack, unpack, word_types
from mosaicgpu.nvvm.types import I8

# So few are not worth a branch, and LLVM's time is quadratic in the number of branches on one condition.
PREDICATED_STORES = 4


def load(
    context: Context,
    site: Site,
    type: ArrayType,
    mask: FragmentedArray | None = None,
    fill: FragmentedArray | None = None,
) -> FragmentedArray:
    """Under a mask that may split a vector, threads that are masked nowhere still load whole vectors."""
    e, plan = context.emitter, _plan(context, site, type.layout, mask)
    if mask is None or covers_whole_vectors(mask, plan):
        return _from_words(context, type, plan, _load_words(context, site, type.dtype, plan, mask, fill))

    def one_by_one() -> list[ir.Value]:
        single = _single(site, type.layout)
        array = _from_words(context, type, single, _load_words(context, site, type.dtype, single, mask, fill))
        return [word for corner in plan.corners for word in _words_at(context, array, plan, corner)]

    words = e.either(_all(context, mask), lambda: _load_words(context, site, type.dtype, plan, None, None), one_by_one)
    return _from_words(context, type, plan, words)


def store(context: Context, site: Site, array: FragmentedArray, mask: FragmentedArray | None = None) -> None:
    e, layout = context.emitter, array.type.layout
    plan = _plan(context, site, layout, mask)
    whole_vectors = mask is None or covers_whole_vectors(mask, plan)
    if site.memory.bits < 8 and not (whole_vectors and len(plan.offsets) > 1):
        _store_half_bytes(context, site, array, plan, mask)
        return
    owner = context.is_owner(layout)
    if whole_vectors and plan.kind == "vector" and len(plan.corners) <= PREDICATED_STORES:
        store_as(context, site, array, plan, mask, owner)
        return
    with e.when(owner):
        if mask is None or whole_vectors:
            store_as(context, site, array, plan, mask)
            return
        with e.builder.if_else(_all(context, mask)) as (whole, split):
            with whole:
                store_as(context, site, array, plan)
            with split:
                store_as(context, site, array, _single(site, layout), mask)


def _plan(context: Context, site: Site, layout: Layout, mask: FragmentedArray | None) -> Transfer:
    # With ldmatrix and stmatrix, lanes pass one another's addresses.
    plain_shared = site.address.base is context.emitter.shared and site.displacements is None and mask is None
    return plan_transfer(layout, site.memory, matrices=plain_shared)


def _single(site: Site, layout: Layout) -> Transfer:
    return plan_transfer(layout, site.memory, matrices=False, widest=0)


def _all(context: Context, mask: FragmentedArray) -> ir.Value:
    return functools.reduce(context.emitter.builder.and_, dict.fromkeys(mask.values))


def _words_at(context: Context, array: FragmentedArray, plan: Transfer, corner: tuple[int, ...]) -> list[ir.Value]:
    return pack(context.emitter, [array.registers[offset] for offset in plan.registers(corner)], array.type.dtype)


def _from_words(context: Context, type: ArrayType, plan: Transfer, words: list[ir.Value]) -> FragmentedArray:
    values = unpack(context.emitter, words, type.dtype)
    offsets = [offset for corner in plan.corners for offset in plan.registers(corner)]
    # A lone 4-bit element is the low half of a byte.
    return FragmentedArray(type, dict(zip(offsets, values[:: len(values) // len(offsets)], strict=True)))


def _load_words(
    context: Context,
    site: Site,
    dtype: DType,
    plan: Transfer,
    mask: FragmentedArray | None,
    fill: FragmentedArray | None,
) -> list[ir.Value]:
    e, types, words = context.emitter, word_types(len(plan.offsets), dtype), []
    journal.note_transfer(site, plan, writes=False)
    for corner, pointer, bit in places(context, site, plan):
        if plan.kind != "vector":
            words += matrices.load(e, pointer, len(types), transposed=plan.kind != "matrix")
            continue
        otherwise = [] if fill is None else _words_at(context, fill, plan, corner)
        if bit != 0:
            otherwise = [e.builder.shl(byte, e.value(bit, I8)) for byte in otherwise]
        predicate = predicate_at(mask, corner)
        loaded = memory.load(e, pointer, types, predicate, otherwise, cache=site.cache, read_only=site.read_only)
        words += loaded if bit == 0 else [e.builder.lshr(loaded[0], e.value(bit, I8))]
    return words


def store_as(
    context: Context,
    site: Site,
    array: FragmentedArray,
    plan: Transfer,
    mask: FragmentedArray | None = None,
    active: ir.Value | None = None,
) -> None:
    """By the instructions of `plan`, in every thread that is `active`, whether or not it holds a copy."""
    e = context.emitter
    journal.note_transfer(site, plan, writes=True)
    for place in places(context, site, plan):
        words = _words_at(context, array, plan, place.corner)
        predicate = both(e.builder, active, predicate_at(mask, place.corner))
        if plan.kind != "vector":
            matrices.store(e, place.pointer, words, transposed=plan.kind != "matrix")
        else:
            memory.store(e, place.pointer, words, predicate=predicate, cache=site.cache)


def _store_half_bytes(
    context: Context, site: Site, array: FragmentedArray, plan: Transfer, mask: FragmentedArray | None
) -> None:
    """The other half of a byte may be another thread's, so each half is an atomic, and no lane may branch around it."""
    e, active, needed = context.emitter, context.is_owner(array.type.layout), None
    if mask is not None and len(plan.offsets) > 1:
        whole = _all(context, mask)
        with e.when(both(e.builder, active, whole)):
            store_as(context, site, array, plan)
        active = both(e.builder, active, e.builder.not_(whole))
        needed = threads.any_lane(e, active)
    with e.when(needed):
        for place in places(context, site, _single(site, array.type.layout)):
            predicate = both(e.builder, active, predicate_at(mask, place.corner))
            value = array.registers[place.corner]
            atomics.update_in_word(context, place, array.type.dtype, "exchange", [value], predicate, atomics.Ordering())
