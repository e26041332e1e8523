"""Ops of an author's own, each with a rule that lowers it register by register."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import custom
from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.dtypes import element_type
from mosaicgpu.errors import KernelError
from mosaicgpu.language.recipes import Traced
from mosaicgpu.language.tracing import call_body, definition_of, emit, name_of
from mosaicgpu.language.values import Value, as_value, traced_of
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.thread import Thread
from mosaicgpu.misnomers import publish
from mosaicgpu.static import static_ints

__all__ = ["ArrayType", "FragmentedArray", "Op", "Thread"]
publish(__name__)

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Op:
    """Decorates `check(*operand types, **options)`, which refuses illegal uses and gives the result's `ArrayType`.

    It may give a tuple of types, or None. Calling the op in a kernel, with values and those options, gives values in
    that structure. An op with no results is always run; any other is dropped where its results are unused.
    """

    def __init__(self, check: Callable[..., Any]) -> None:
        self._check = _function(check)
        self._rule: Callable[..., Any] | None = None
        functools.update_wrapper(self, check, updated=())

    def rule(self, function: Rule) -> Rule:
        """Decorates `rule(thread, result, *operands, **options)`, which gives a `FragmentedArray` for each result.

        `result` is what the check gave, with its layouts fitted to its shapes.
        """
        self._rule = _function(function)
        return function

    def __call__(self, *values: Any, **options: Any) -> Any:
        name, rule = name_of(self._check), self._rule
        if rule is None:
            raise KernelError(f"`{name}` has no rule.", hint=f"decorate one with `@{name}.rule`.")
        if any(isinstance(option, Value) for option in options.values()):
            raise KernelError(f"The keywords of `{name}` are static.", hint="pass values by position.")
        operands = _agreeing([traced_of(as_value(value)) for value in values])
        check = functools.partial(self._check, **options)
        given = call_body(check, f"The check of `{name}`", "each operand's type", *(x.type for x in operands))
        several = isinstance(given, tuple | list)
        types = tuple(map(self._normalized, given if several else [] if given is None else [given]))

        def structured(results: Any) -> Any:
            return tuple(results) if several else next(iter(results), None)

        def lower(thread: Thread, *arrays: FragmentedArray) -> Any:
            arguments = thread, structured(result.type for result in op.results), *arrays
            takes = "the thread, the result's type and each operand"
            return call_body(functools.partial(rule, **options), f"The rule of `{name}`", takes, *arguments)

        op = emit(custom.custom, *operands, rule=custom.Rule(name, lower), results=types, pure=bool(types))
        return structured(map(Value, op.results))

    def _normalized(self, type: Any) -> ArrayType:
        if not isinstance(type, ArrayType):
            raise KernelError(
                f"A check must give `ArrayType`s, but this one gives {type!r}.", definition_of(self._check)
            )
        return replace(type, shape=static_ints(type.shape, "a result's shape", 1), dtype=element_type(type.dtype))


def _function(function: Rule) -> Rule:
    if not callable(function):
        raise KernelError(f"Expected a function, but got {function!r}.")
    return function


def _agreeing(operands: list[Traced]) -> list[ir.Value]:
    """What has no layout of its own takes that of the firmest operand of its shape."""
    firmest_first = sorted(operands, key=lambda x: -x.firmness)
    return [x.adapted(next(y.layout for y in firmest_first if y.shape == x.shape)) for x in operands]
