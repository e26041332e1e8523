"""Checks on the arguments that must be known while tracing."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from mosaicgpu.errors import KernelError


def static_int(value: Any, what: str, minimum: int | None = None) -> int:
    """`value` as a Python integer, or an error that calls it `what`."""
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise KernelError(f"{what} must be a Python integer, but it is {value!r}.")
    try:
        number = operator.index(value)
    except (TypeError, KernelError):
        raise KernelError(f"{what} must be an integer known while tracing, but it is {value!r}.") from None
    if minimum is not None and number < minimum:
        raise KernelError(f"{what} must be at least {minimum}, but it is {number}.")
    return number


def require_options(function: Any, decorator: str) -> None:
    """Refuses a decorator that was applied with no parentheses, and so got the function in place of its options."""
    if function is not None:
        raise KernelError(f"`mg.{decorator}` needs its parentheses.", hint=f"write `@mg.{decorator}(...)`.")


def static_ints(values: Any, what: str, minimum: int | None = None) -> tuple[int, ...]:
    """One integer, or a tuple or list of them, as a tuple."""
    if isinstance(values, tuple | list):
        return tuple(static_int(value, f"Each entry of {what}", minimum) for value in values)
    return (static_int(values, what[0].upper() + what[1:], minimum),)


def static_bool(value: Any, name: str, *, hint: str | None = None) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise KernelError(f"`{name}` must be a Python bool, but it is {value!r}.", hint=hint)
    return bool(value)


def static_bools(**flags: Any) -> dict[str, Any]:
    return {name: static_bool(value, name) for name, value in flags.items()}
