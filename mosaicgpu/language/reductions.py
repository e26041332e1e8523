"""Reductions and scans by an author's combiner."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax

from mosaicgpu.errors import KernelError
from mosaicgpu.language import combining
from mosaicgpu.language.combining import Combiner, Row
from mosaicgpu.language.recipes import broadcast_shape
from mosaicgpu.language.tracing import call_body, definition_of
from mosaicgpu.language.values import Axes, Value, as_value, traced_of
from mosaicgpu.layouts.axes import normalize_axes
from mosaicgpu.static import static_bool, static_int


def reduce(combiner: Callable[[Any, Any], Any], values: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    """Combines along `axis` by `combiner(a, b)`, which must be associative and commutative.

    `values` is a value or any tree of them. The combiner takes two such trees of scalars, and returns one.
    """
    row, combine, tree, rank = _prepared(combiner, values)
    axes = tuple(range(rank)) if axis is None else normalize_axes(axis, rank)
    return _as_tree(tree, combining.reduce(row, combine, axes, keepdims))


def associative_scan(combiner: Callable[[Any, Any], Any], values: Any, axis: int = 0, *, reverse: bool = False) -> Any:
    """As `jax.lax.associative_scan`. The combiner takes scalars as that of `reduce` does, but need not commute."""
    row, combine, tree, rank = _prepared(combiner, values)
    (along,) = normalize_axes(static_int(axis, "The axis"), rank)
    return _as_tree(tree, combining.scan(row, combine, along, static_bool(reverse, "reverse")))


def _as_tree(tree: Any, row: Row) -> Any:
    return jax.tree.unflatten(tree, list(map(Value, row)))


def _prepared(combiner: Callable[[Any, Any], Any], values: Any) -> tuple[Row, Combiner, Any, int]:
    tree: Any = jax.tree.structure(values)
    operands = list(map(as_value, jax.tree.leaves(values)))
    if not operands:
        raise KernelError("There are no values to combine.")

    def combine(a: Row, b: Row) -> Row:
        results, returned = jax.tree.flatten(
            call_body(combiner, "A combiner", "two operands", *(_as_tree(tree, x) for x in (a, b)))
        )
        if tree != returned:
            raise KernelError(f"The combiner takes {tree}, but returns {returned}.", definition_of(combiner))
        combined = [as_value(result, operand.dtype) for result, operand in zip(results, operands, strict=True)]
        for result, taken in zip(combined, a, strict=True):
            if result.dtype != taken.value.array.dtype or result.shape:
                raise KernelError(
                    f"The combiner takes {Value(taken)!r}, but returns {result!r}.", definition_of(combiner)
                )
        return list(map(traced_of, combined))

    return list(map(traced_of, operands)), combine, tree, len(broadcast_shape(*(x.shape for x in operands)))
