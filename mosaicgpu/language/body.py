"""Traces a kernel's body to the dialect."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.passes import finalize
from mosaicgpu.dialect.types import argument_type
from mosaicgpu.dtypes import element_type
from mosaicgpu.errors import Location
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.tracing import call_procedure, definition_of, here, name_of, tracing


def trace_kernel(
    body: Callable[..., None],
    launch: ir.Launch,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    aliases: Mapping[int, int],
    *,
    auto_barriers: bool,
) -> ir.Kernel:
    """Each input and output is a tree of `jax.ShapeDtypeStruct`s, and `aliases` counts their leaves.

    An aliased input and its output are one argument, so that passes see that they are the same memory.
    """
    region, location = ir.Region(ir.Scope(launch)), definition_of(body) or here()
    trees, first_output = [*inputs, *outputs], len(jax.tree.leaves(list(inputs)))
    arrays, structure = jax.tree.flatten(trees)
    refs, buffers = argument_refs(region, arrays, array_names(body, trees), first_output, aliases, location)
    with tracing(region):
        takes = f"{len(inputs)} input and {len(outputs)} output refs"
        hint = "store results to the output refs."
        call_procedure(body, f"The kernel `{name_of(body)}`", takes, *jax.tree.unflatten(structure, refs), hint=hint)
    kernel = ir.Kernel(name_of(body), region, buffers, location)
    finalize(kernel, auto_barriers=auto_barriers)
    return kernel


def argument_refs(
    region: ir.Region,
    arrays: Sequence[jax.ShapeDtypeStruct],
    names: Sequence[str],
    first_output: int,
    aliases: Mapping[int, int],
    location: Location | None,
) -> tuple[list[Ref], tuple[int, ...]]:
    """A ref for each array, and the positions of those that became arguments of `region`."""
    arguments = {}
    for buffer, (array, name) in enumerate(zip(arrays, names, strict=True)):
        if buffer not in aliases:
            dtype = element_type(array.dtype, f", which `{name}` has")
            type = argument_type(tuple(array.shape), dtype, writable=buffer >= first_output)
            arguments[buffer] = region.add_argument(type, location, name)
    return [Ref(arguments[first_output + aliases[i] if i in aliases else i]) for i in range(len(arrays))], (*arguments,)


def array_names(body: Any, trees: Sequence[Any]) -> list[str]:
    """Each leaf as the body would spell it."""
    named = zip(_parameter_names(body, len(trees)), trees, strict=True)
    return [name + jax.tree_util.keystr(path) for name, tree in named for path, _ in jax.tree.leaves_with_path(tree)]


def _parameter_names(body: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(body).parameters.values())
    except ValueError:
        parameters = []
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "refs")
    return (named + [f"{rest}[{i}]" for i in range(count)])[:count]
