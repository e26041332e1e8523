"""Checks on what a caller passes to a function of the library."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg

LONGEST_AXIS = 2**30  # Indices are int32, and tiles reach past the edge.


@dataclass(frozen=True)
class Arrays:
    """The arrays of one call, by their parameters' names. Making it checks what all functions ask of them."""

    function: str
    named: Mapping[str, Any]

    def __post_init__(self) -> None:
        for name, x in self.named.items():
            if not isinstance(x, jax.Array | np.ndarray | np.number):
                raise mg.KernelError(f"`{self.function}` takes arrays, but `{name}` is of type {type(x).__name__}.")
        sizes = [size for x in self.named.values() for size in x.shape]
        self.require(all(isinstance(size, int) for size in sizes), "only an axis that `jax.vmap` maps is symbolic")
        self.require(max(sizes, default=0) <= LONGEST_AXIS, "no axis is longer than 2^30")

    def require(self, holds: bool, rule: str, hint: str | None = None) -> None:
        if not holds:
            *others, last = (f"{name} is {shown(x)}" for name, x in self.named.items())
            found = f"{', '.join(others)} and {last}" if others else last
            raise mg.KernelError(f"In `{self.function}`, {rule}, but {found}.", hint=hint)


def shown(x: Any) -> str:
    return f"{x.dtype.name}{list(x.shape)}"


def dtype_among(dtype: Any, known: Sequence[np.dtype]) -> np.dtype | None:
    """The one that a caller's `dtype` names, which may be any object."""
    return next((each for each in known if isinstance(dtype, str | type | np.dtype) and each == dtype), None)


def static_number(value: Any, name: str, function: str) -> float:
    return float(_static(value, f"The `{name}` of `{function}`", "a number", np.number))


def static_flag(value: Any, name: str, function: str) -> bool:
    return bool(_static(value, f"The `{name}` of `{function}`", "a bool", np.bool_))


def _static(value: Any, subject: str, description: str, kind: type) -> Any:
    is_array = isinstance(value, np.generic | np.ndarray | jax.Array)
    dtype = value.dtype if is_array else np.dtype(type(value) if isinstance(value, int | float) else object)
    if not jnp.issubdtype(dtype, kind) or dtype.kind == "c" or np.ndim(value):
        raise mg.KernelError(
            f"{subject} is {description}, but got {shown(value) if is_array else reprlib.repr(value)}."
        )
    if isinstance(value, jax.core.Tracer):
        raise mg.KernelError(
            f"{subject} is built into its kernels, so it cannot be traced.",
            hint="compute it in Python and not with `jax.numpy`, and if it is an argument, make it a static one.",
        )
    return value
