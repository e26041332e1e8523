"""Loops and conditions that run on the device. Each body is traced once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.builder import check_visible
from mosaicgpu.dialect.ops import control
from mosaicgpu.dialect.ops.checks import check_condition, check_index
from mosaicgpu.dtypes import I32
from mosaicgpu.errors import KernelError
from mosaicgpu.language.tracing import call_body, call_procedure, current, definition_of, emit, inside, open_region
from mosaicgpu.language.values import Value, as_value, promoted, scalar_operand, traced_of


class _Decorator:
    """What `loop` and `when` give. Any use but on a function would silently skip the code that was meant."""

    def __init__(self, name: str, run: Callable[[Callable[..., None]], None]) -> None:
        self._run = run
        self._misuse = KernelError(
            f"`mg.{name}(...)` must decorate a function.", hint=f"write `@mg.{name}(...)` above a `def`."
        )
        current().unused[self] = self._misuse

    def __call__(self, body: Callable[..., None]) -> None:
        current().unused.pop(self, None)
        self._run(body)

    def _refuse(self, *args: object) -> NoReturn:
        raise self._misuse

    __enter__ = __exit__ = __iter__ = _refuse


def loop(start: Any, stop: Any = None, step: Any = 1) -> Callable[[Callable[[Value], None]], None]:
    """Decorates a function of the index, and runs it over `range(start, stop, step)` there and then."""
    first, end = (0, start) if stop is None else (start, stop)

    def run(body: Callable[[Value], None]) -> None:
        def trip(index: Value, _: None) -> None:
            call_procedure(body, "A loop's body", "the index", index, hint="carry values with `mg.fori_loop`.")

        fori_loop(first, end, trip, None, step=step)

    return _Decorator("loop", run)


def fori_loop(start: Any, stop: Any, body: Callable[[Value, Any], Any], initial: Any, *, step: Any = 1) -> Any:
    """As `jax.lax.fori_loop`. Each carried value keeps the shape, type and layout that it has in `initial`."""
    bounds = [scalar_operand(bound) for bound in promoted(start, stop, step, as_value(0, I32))[:3]]
    carried, tree = _flatten(initial)
    region = open_region(control.for_, 0, *bounds, *carried)
    with inside(region):
        index, carry = Value(region.arguments[0]), _unflatten(tree, region.arguments[1:])
        _yield(region, body, call_body(body, "A loop's body", "the index and the carry", index, carry), carried, tree)
    return _unflatten(tree, emit(control.for_, *bounds, *carried, regions=[region]).results)


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], initial: Any) -> Any:
    """As `jax.lax.while_loop`. Each carried value keeps the shape, type and layout that it has in `initial`."""
    carried, tree = _flatten(initial)
    test, region = (open_region(control.while_, position, *carried) for position in range(2))
    with inside(test):
        again = call_body(condition, "A loop's condition", "the carry", _unflatten(tree, test.arguments))
        test.yields.append(scalar_operand(again))
    with inside(region):
        result = call_body(body, "A loop's body", "the carry", _unflatten(tree, region.arguments))
        _yield(region, body, result, carried, tree)
    return _unflatten(tree, emit(control.while_, *carried, regions=[test, region]).results)


def when(condition: Any) -> Callable[[Callable[[], None]], None]:
    """Decorates a function of no arguments, and runs it there and then if the scalar `condition` holds."""

    def run(body: Callable[[], None]) -> None:
        def branch() -> None:
            call_procedure(body, "The body of `when`", "no arguments", hint="return values with `mg.cond`.")

        cond(condition, branch, lambda: None)

    return _Decorator("when", run)


def cond(condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """As `jax.lax.cond`. With a Python bool, only the branch that it chooses is traced."""
    if isinstance(condition, bool | np.bool_):
        return call_body(if_true if condition else if_false, "A branch", "the operands", *operands)
    predicate = scalar_operand(condition)
    check_condition(predicate)
    return _branch(control.if_, predicate, (if_true, if_false), operands)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """As `jax.lax.switch`, which clamps the index. With a Python integer, only the branch that it chooses is traced."""
    if not isinstance(branches, tuple | list) or not branches:
        raise KernelError(f"`mg.switch` takes a list of one or more functions, but got {branches!r}.")
    if isinstance(index, int | np.integer):
        return call_body(branches[max(0, min(int(index), len(branches) - 1))], "A branch", "the operands", *operands)
    chosen = scalar_operand(index)
    check_index(chosen, "The index of a switch")
    return _branch(control.switch, chosen, branches, operands)


def optimization_barrier(values: Any) -> Any:
    """Gives back a value, or any tree of them, that LLVM can neither see through nor move across other barriers."""
    operands, tree = _flatten(values)
    return _unflatten(tree, emit(control.optimization_barrier, *operands).results)


def _branch(
    kind: ir.OpKind, selector: ir.Value, branches: Sequence[Callable[..., Any]], operands: Sequence[Any]
) -> Any:
    regions, leaves, trees = (
        [open_region(kind, position, selector) for position in range(len(branches))],
        [],
        list[Any](),
    )
    for region, branch in zip(regions, branches, strict=True):
        with inside(region):
            flat, tree = jax.tree.flatten(call_body(branch, "A branch", "the operands", *operands))
        leaves.append(flat)
        trees.append(tree)
        if tree != trees[0]:
            raise KernelError(f"One branch returns {trees[0]}, but another returns {tree}.")
    for results in zip(*leaves, strict=True):
        # A number or a constant takes after what another branch gives.
        ranks = [(isinstance(leaf, Value), _firmness(leaf), isinstance(leaf, float)) for leaf in results]
        like = None
        for position in sorted(range(len(regions)), key=ranks.__getitem__, reverse=True):
            with inside(regions[position]):
                regions[position].yields.append(_leaving(results[position], like))
            like = like or regions[position].yields[-1]
    return _unflatten(trees[0], emit(kind, selector, regions=regions).results)


def _firmness(leaf: Any) -> float:
    return traced_of(leaf).firmness if isinstance(leaf, Value) else 0


def _leaving(leaf: Any, like: ir.Value | None = None) -> ir.Value:
    traced = traced_of(as_value(leaf, like.array.dtype if like else None))
    check_visible(traced.value, current().region)
    return traced.adapted(like.array.layout) if like and like.array.shape == traced.shape else traced.value


def _flatten(tree: Any) -> tuple[list[ir.Value], Any]:
    leaves, structure = jax.tree.flatten(tree)
    return [_leaving(leaf) for leaf in leaves], structure


def _unflatten(tree: Any, values: Sequence[ir.Value]) -> Any:
    return jax.tree.unflatten(tree, [Value(value) for value in values])


def _yield(region: ir.Region, body: Any, result: Any, carried: Sequence[ir.Value], tree: Any) -> None:
    leaves, returned = jax.tree.flatten(result)
    if returned != tree:
        raise KernelError(f"The loop starts with {tree}, but its body returns {returned}.", definition_of(body))
    region.yields += map(_leaving, leaves, carried)
