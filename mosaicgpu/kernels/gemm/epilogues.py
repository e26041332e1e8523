"""Checks a caller's epilogue, and makes of it something that `jax.jit` can take as a static argument."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.extend
import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import shown

SUBJECT = "The `epilogue` of `matmul`"
SOME_SHAPE = 67, 71  # It stands for the panels on which a kernel runs the function.


def is_number(x: Any) -> bool:
    return isinstance(x, int | float) and not isinstance(x, np.generic)


@dataclass(frozen=True)
class CheckedEpilogue:
    """Takes the sums and the arrays among `epilogue_args`. It equals another only while both compute the same."""

    function: Callable[..., Any] = field(hash=False)
    numbers: tuple[Any, ...]  # For each of `epilogue_args`, a Python number, which stays weakly typed, or None.
    outline: tuple[Any, ...] = ()

    def __call__(self, sums: Any, *arrays: Any) -> Any:
        remaining = iter(arrays)
        return self.function(sums, *(next(remaining) if number is None else number for number in self.numbers))

    @property
    def __name__(self) -> str:
        return "epilogue"


def checked(
    function: Callable[..., Any], arguments: Sequence[Any], shape: Sequence[int], sum_dtype: Any
) -> tuple[CheckedEpilogue, Any]:
    """Also gives the type of its result."""
    numbers = tuple(x if is_number(x) else None for x in arguments)
    types = sum_dtype, *(x.dtype for x in arguments if not is_number(x))
    outline, dtype = _traced(CheckedEpilogue(function, numbers), shape, types)
    if _traced(CheckedEpilogue(function, numbers), SOME_SHAPE, types)[0] != outline:
        raise mg.KernelError(
            f"{SUBJECT} depends on the shape of its arguments, but it runs on a part of the result at a time.",
            hint="take sizes from the operands, outside the function.",
        )
    return CheckedEpilogue(function, numbers, outline), dtype


def _traced(function: CheckedEpilogue, shape: Sequence[int], types: Sequence[Any]) -> tuple[tuple[Any, ...], Any]:
    shapes = (jax.ShapeDtypeStruct(shape, dtype) for dtype in types)
    try:
        # JAX would not trace a function again that it has seen, though what that closes over may have changed.
        traced, result = jax.make_jaxpr(lambda *arrays: function(*arrays), return_shape=True)(*shapes)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        raise mg.KernelError(
            f"{SUBJECT} cannot be traced: {str(error).partition(chr(10))[0]}",
            hint="write it with `jax.numpy`, to take the sums and then each of `epilogue_args`.",
        ) from error
    outline = tuple(_outline(traced))
    if not isinstance(result, jax.ShapeDtypeStruct) or result.shape != tuple(shape):
        found = shown(result) if isinstance(result, jax.ShapeDtypeStruct) else reprlib.repr(type(result).__name__)
        raise mg.KernelError(f"{SUBJECT} gives one array of shape {list(shape)}, but gave {found}.")
    return outline, result.dtype


def _outline(traced: Any) -> Iterator[Any]:
    """All that a jaxpr computes, but for shapes."""
    for constant in getattr(traced, "consts", ()):
        if isinstance(constant, jax.core.Tracer) or np.size(constant) > 1:
            raise mg.KernelError(f"{SUBJECT} closes over an array.", hint="pass it in `epilogue_args`.")
        yield np.asarray(constant).tobytes()
    jaxpr, numbers = getattr(traced, "jaxpr", traced), dict[Any, int]()

    def names(atoms: Sequence[Any]) -> Iterator[Any]:
        for atom in atoms:
            is_literal = isinstance(atom, jax.extend.core.Literal)
            yield (
                atom.aval.dtype,
                np.asarray(atom.val).tobytes() if is_literal else numbers.setdefault(atom, len(numbers)),
            )

    yield from names(jaxpr.invars)
    for equation in jaxpr.eqns:
        yield equation.primitive.name, *names([*equation.invars, *equation.outvars])
        for name, parameter in equation.params.items():
            if hasattr(parameter, "eqns"):
                yield from _outline(parameter)
            elif isinstance(parameter, int | float) and not name.startswith(("ax", "dim")):
                yield parameter
    yield from names(jaxpr.outvars)
