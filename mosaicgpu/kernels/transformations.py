"""What the library's rules for JAX's transformations have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax

import mosaicgpu as mg
from mosaicgpu.kernels.sharding import resharded, spec_of

Function = Callable[..., Any]


def with_vmap_rule(plain: Function, rule: Function | None = None) -> Function:
    """Under `vmap`, `rule(itself, items, is_mapped, *arrays)` gives the results, with the items along their first axis.

    It gets unsharded arrays, and a count that is positive. For any other, or with no rule, the kernels are mapped.
    """
    itself = jax.custom_batching.custom_vmap(plain)

    @itself.def_vmap
    def _(items: Any, is_mapped: list[bool], *arrays: jax.Array) -> tuple[Any, Any]:
        mapped, whole = arrays[is_mapped.index(True)], [resharded(x, ()) for x in arrays]
        if rule is None or jax.export.is_symbolic_dim(items) or not items:
            results = item_by_item(plain, is_mapped, *whole)
        else:
            results = rule(itself, items, is_mapped, *whole)
        results = jax.tree.map(lambda x: resharded(x, spec_of(mapped)[:1], mapped), results)
        return results, jax.tree.map(lambda _: True, results)

    return itself


def item_by_item(function: Function, is_mapped: Sequence[bool], *arrays: jax.Array) -> Any:
    return jax.vmap(function, tuple(0 if mapped else None for mapped in is_mapped))(*arrays)


def without_derivative(function: Function, message: str, hint: str) -> Function:
    """For a pass of a gradient's rule, so that differentiating it again names the library's function, not a kernel."""

    def refuse(*_: Any) -> NoReturn:
        raise mg.KernelError(message, hint=hint)

    refusing = jax.custom_jvp(function)
    refusing.defjvp(refuse)
    return refusing
