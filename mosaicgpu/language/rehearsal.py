"""Traces code that will never run, to learn what is legal and what depends on what."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import jax

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.affine import Affine, affine_of
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.language.body import argument_refs
from mosaicgpu.language.control import optimization_barrier
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.tracing import here, tracing
from mosaicgpu.language.values import Value, traced_of
from mosaicgpu.targets import Target


@contextlib.contextmanager
def rehearsal(
    target: Target, arrays: Sequence[jax.ShapeDtypeStruct], names: Sequence[str], first_output: int
) -> Iterator[list[Ref]]:
    region = ir.Region(ir.Scope(ir.Launch(target, (1, 1, 1), (1, 1, 1), warps=4)))
    refs, _ = argument_refs(region, arrays, names, first_output, {}, here())
    with tracing(region):
        yield refs


def unknown_index() -> Value:
    return optimization_barrier(0)


def follows(index: object, unknown: Value) -> bool:
    """Whether `index` is a constant plus a multiple of `unknown`, and so differs wherever that does."""
    terms = affine_of(traced_of(index).value).terms if isinstance(index, Value) else ()
    return [symbol.key for symbol, _ in terms] == [traced_of(unknown).value]


def extremes(index: object, unknowns: Sequence[Value], extents: Sequence[int]) -> tuple[int, int] | None:
    """The least and greatest values of `index` as each unknown runs up to its extent, if it is affine in them."""
    if not isinstance(index, Value):
        return None
    form = affine_of(traced_of(index).value)
    known: dict[object, int] = {traced_of(unknown).value: n for unknown, n in zip(unknowns, extents, strict=True)}
    terms = ((replace(symbol, extent=known.get(symbol.key)), factor) for symbol, factor in form.terms)
    return Affine(form.constant, frozenset(terms)).bounds()


def sources_among(candidates: Sequence[Value | Ref], results: Sequence[object]) -> list[bool]:
    """For each candidate, whether any of the results is computed from it."""
    seen, pending = set[ir.Value](), [traced_of(result).value for result in results if isinstance(result, Value)]
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if (op := value.op) is not None:
                pending += [*op.operands, *(yielded for region in op.regions for yielded in region.yields)]
    return [
        (traced_of(c).value if isinstance(c, Value) else window_of(ref_operand(c)).buffer) in seen for c in candidates
    ]
