"""Finds the results of a function that kernels write over its arguments."""

from __future__ import annotations

from typing import Any

import jax.extend

from mosaicgpu.runtime.primitive import launch_p


def overwritten(jaxpr: Any) -> dict[int, int]:
    """For each argument that just one result takes the place of, that result's position."""
    origins = _origins(jaxpr)
    return {
        argument: result
        for result, argument in enumerate(origins)
        if argument is not None and origins.count(argument) == 1
        if _same_type(jaxpr.invars[argument].aval, jaxpr.outvars[result].aval)
    }


def _same_type(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and a.dtype == b.dtype)


def _origins(jaxpr: Any) -> list[int | None]:
    """For each result, the argument whose memory it can have."""
    known: dict[int, int | None] = {id(variable): position for position, variable in enumerate(jaxpr.invars)}
    for equation in jaxpr.eqns:
        for operand, result in _kept_in_place(equation):
            known[id(equation.outvars[result])] = known.get(id(equation.invars[operand]))
    return [known.get(id(variable)) for variable in jaxpr.outvars]


def _kept_in_place(equation: Any) -> list[tuple[int, int]]:
    if equation.primitive is launch_p:
        return list(equation.params["aliases"])
    if equation.primitive is jax.lax.reshape_p:
        return [(0, 0)]
    # A call, such as a jit or a function with a custom derivative.
    match list(jax.extend.core.jaxprs_in_params(equation.params)):
        case [body] if (len(body.invars), len(body.outvars)) == (len(equation.invars), len(equation.outvars)):
            return [(operand, result) for result, operand in enumerate(_origins(body)) if operand is not None]
    return []
