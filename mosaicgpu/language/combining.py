"""Reductions and scans, by any combiner."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import arithmetic, arrays, reductions
from mosaicgpu.dtypes import I32
from mosaicgpu.integers import power_of_two_factor
from mosaicgpu.language import shaping
from mosaicgpu.language.recipes import Traced, aligned, apply, broadcast, with_new_axes
from mosaicgpu.language.tracing import emit, inside, open_region
from mosaicgpu.layouts import Layout, gf2
from mosaicgpu.layouts.derived import in_registers, with_plain_copies
from mosaicgpu.layouts.register import register_bases
from mosaicgpu.static import static_bool

Row: TypeAlias = Sequence[Traced]  # One value for each operand.
Combiner: TypeAlias = Callable[[Row, Row], Row]

MAX_RADIX = 16


def reduce(operands: Row, combine: Combiner, axes: tuple[int, ...], keepdims: bool) -> Row:
    keepdims = static_bool(keepdims, "keepdims", hint="to choose a type, use `.astype`.")
    given = aligned(operands)
    if not axes:
        return list(map(Traced, given))
    layout = given[0].array.layout
    # Threads that held an element's copies in another order would round otherwise, and then disagree on a scalar.
    values = [shaping.convert(Traced(value), with_plain_copies(layout)).value for value in given]
    results = emit(reductions.reduce, *values, regions=[_traced(combine, values)], axes=axes).results
    return [with_new_axes(shaping.convert(Traced(x), layout.reduce(axes)), axes if keepdims else ()) for x in results]


def scan(operands: Row, combine: Combiner, axis: int, reverse: bool) -> Row:
    """An inclusive scan, whose results keep the operands' layout."""
    values = aligned(operands)
    combiner = _traced(combine, values)
    reductions.check_combiner(values, combiner)
    return _scan(list(map(Traced, values)), functools.partial(_replay, combiner), axis, reverse, inclusive=True)


def _traced(combine: Combiner, values: Sequence[ir.Value]) -> ir.Region:
    region = open_region(reductions.reduce, 0, *values, axes=())
    with inside(region):
        arguments = list(map(Traced, region.arguments))
        region.yields += [result.value for result in combine(arguments[: len(values)], arguments[len(values) :])]
    return region


def _replay(combiner: ir.Region, a: Row, b: Row) -> Row:
    """Does to whole arrays what the combiner does to scalars."""
    known = dict(zip(combiner.arguments, (*a, *b), strict=True))
    for op in combiner.ops:
        operands = aligned([known.get(value, Traced(value)) for value in op.operands])
        known.update(zip(op.results, map(Traced, emit(op.kind, *operands, **op.attributes).results), strict=True))
    return [broadcast(known.get(value, Traced(value)), a[0].shape, a[0].layout) for value in combiner.yields]


def _scan(row: Row, combine: Combiner, axis: int, reverse: bool, *, inclusive: bool) -> Row:
    """Scans short runs, each within a thread, then their totals, and combines the two.

    An exclusive scan has no first element, and leaves anything in its place, so a combiner needs no identity.
    """
    shape = row[0].shape
    if shape[axis] == 1:
        return row
    radix, order = _radix(row[0].layout, shape, axis), slice(None, None, -1 if reverse else 1)
    runs = [shaping.split_axis(x, axis, radix) for x in row]
    gathered = [shaping.convert(x, in_registers(x.layout, axis + 1)) for x in runs]
    first, *later = [[_column(x, axis + 1, index) for x in gathered] for index in range(radix)][order]
    prefixes: list[Row] = [first]
    for column in later:
        prefixes.append(combine(prefixes[-1], column))
    carry = _scan(prefixes[-1], combine, axis, reverse, inclusive=False)
    results = prefixes if inclusive else prefixes[:-1]
    if radix < shape[axis]:
        start = Traced(emit(arithmetic.constant, value=(shape[axis] // radix - 1) * reverse, dtype=I32).result)
        follows = apply(arithmetic.not_equal, shaping.indices(first[0].shape, axis, first[0].layout), start)
        results = [
            [apply(arithmetic.select, follows, *pair) for pair in zip(combine(carry, prefix), prefix, strict=True)]
            for prefix in results
        ]
    columns = (results if inclusive else [carry, *results])[order]
    stacked = (
        emit(arrays.concatenate, *(column.value for column in each), axis=axis + 1, layout=first[0].layout).result
        for each in zip(*columns, strict=True)
    )
    return [shaping.reshape(shaping.convert(Traced(x), runs[0].layout), shape, row[0].layout) for x in stacked]


def _radix(layout: Layout, shape: tuple[int, ...], axis: int) -> int:
    """How many neighbours to scan at once: those in one thread, or across warps, but only two across lanes."""
    if shape[axis] % 2:
        return shape[axis]
    in_thread = gf2.Subspace(register_bases(layout, shape))
    in_warp = gf2.Subspace([*register_bases(layout, shape), *layout.lanes])
    bits = gf2.units(len(shape), axis, 1, min(power_of_two_factor(shape[axis]), MAX_RADIX))
    levels = ["thread" if bit in in_thread else bit if bit in in_warp else "block" for bit in bits]
    return 1 << next((count for count, level in enumerate(levels) if level != levels[0]), len(levels))


def _column(traced: Traced, axis: int, index: int) -> Traced:
    return shaping.take(
        traced, [range(index, index + 1) if d == axis else range(n) for d, n in enumerate(traced.shape)]
    )
