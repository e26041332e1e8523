"""Checks what a kernel is declared with and called on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mosaicgpu.dtypes import describe, element_type, integer_range
from mosaicgpu.errors import KernelError
from mosaicgpu.language.tracing import is_tracing
from mosaicgpu.static import require_options, static_int, static_ints


def output_types(out_shape: Any) -> Any:
    return jax.tree.map(_output, out_shape)


def as_arguments(outputs: Any) -> tuple[Any, ...]:
    """As in Pallas, the entries of a tuple or list are arguments of their own, and any other tree is one."""
    return () if outputs is None else tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


def _output(like: Any) -> jax.ShapeDtypeStruct:
    if not (hasattr(like, "shape") and hasattr(like, "dtype")):
        raise KernelError(f"`out_shape` must hold `jax.ShapeDtypeStruct(shape, dtype)`, but it holds {like!r}.")
    dtype = element_type(like.dtype)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise KernelError(f"JAX has no {dtype.name} arrays while its 64-bit mode is off.")
    return jax.ShapeDtypeStruct(static_ints(like.shape, "an output's shape", 0), dtype)


def check_operands(operands: Sequence[Any]) -> None:
    if is_tracing():
        raise KernelError("A kernel cannot call another kernel.", hint="call the plain Python function that it wraps.")
    for position, operand in enumerate(operands):
        for leaf in (operand,) if isinstance(operand, jax.Array) else jax.tree.leaves(operand):
            if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
                raise KernelError(
                    f"Argument {position} of a kernel must be an array, a number or a tree of them, "
                    f"but it {'is' if leaf is operand else 'holds'} a {type(leaf).__name__}.",
                    hint="let the body close over what is known while tracing.",
                )
            if type(leaf) is int and leaf not in integer_range(dtype := jax.dtypes.canonicalize_dtype(int)):
                raise KernelError(f"Argument {position} of a kernel has {leaf}, which does not fit in JAX's {dtype}.")


def check_run_at_once(tool: str, function: Any, arrays: Any) -> None:
    """`arrays` are arguments or results. With a tracer among them, kernels would run after the tool has ended."""
    if not callable(function):
        raise KernelError(
            f"`mg.{tool}` takes a function, but got {type(function).__name__}.",
            hint=f"write `mg.{tool}(f, x)`, not `mg.{tool}(f(x))`.",
        )
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays)):
        raise KernelError(
            f"`mg.{tool}` runs at once, so it cannot be inside `jax.jit` or another transformation.",
            hint=f"write `mg.{tool}(jax.jit(f), x)`.",
        )


def checked_inputs(
    trees: tuple[Any, ...], aliases: Mapping[int, int], outputs: Sequence[jax.ShapeDtypeStruct]
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The same trees of JAX arrays, and of their types."""
    arrays = jax.tree.map(_as_array, trees)
    types = jax.tree.map(_type_of, arrays)
    _check_aliases(aliases, jax.tree.leaves(types), outputs)
    return arrays, types


def _as_array(operand: Any) -> jax.Array:
    """In 64-bit mode too, a Python float means float32, as it does inside a kernel."""
    array = jnp.asarray(operand)
    return array.astype(np.float32) if array.weak_type and array.dtype == np.float64 else array


def _type_of(array: jax.Array) -> jax.ShapeDtypeStruct:
    if not all(isinstance(size, int) for size in array.shape):
        raise KernelError(
            f"A kernel is compiled for fixed shapes, but this argument's is {array.shape}.",
            hint="export it for each shape that you need. Only an axis that `jax.vmap` maps can be symbolic.",
        )
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def three_axes(sizes: int | Sequence[int], what: str, minimum: int) -> tuple[int, int, int]:
    x, y, z, *_ = (*(given := static_ints(sizes, what, minimum)), 1, 1, 1)
    if len(given) > 3:
        raise KernelError(f"{what} has at most three axes, but it is {given}.")
    return x, y, z


def parse_aliases(given: Mapping[int, int] | None, outputs: int) -> dict[int, int]:
    if given is not None and not isinstance(given, Mapping):
        raise KernelError(f"`input_output_aliases` must be a dict from inputs to outputs, but it is {given!r}.")
    aliases = {
        static_int(i, "An input's index", 0): static_int(o, "An output's index", 0) for i, o in (given or {}).items()
    }
    if len(set(aliases.values()) & set(range(outputs))) < len(aliases):
        raise KernelError(f"`input_output_aliases={aliases}` must name distinct outputs, of which there are {outputs}.")
    return aliases


def _check_aliases(
    aliases: Mapping[int, int], inputs: Sequence[jax.ShapeDtypeStruct], outputs: Sequence[jax.ShapeDtypeStruct]
) -> None:
    for i, o in aliases.items():
        if i >= len(inputs):
            raise KernelError(f"`input_output_aliases` names input {i}, but there are {len(inputs)}.")
        if inputs[i] != outputs[o]:
            given, wanted = (describe(array.dtype, array.shape) for array in (inputs[i], outputs[o]))
            raise KernelError(f"Input {i} is {given}, so it cannot be output {o}, which is {wanted}.")


def has_nothing_to_do(grid: Sequence[int] | None, outputs: Sequence[jax.ShapeDtypeStruct]) -> bool:
    return 0 in (grid or ()) or (bool(outputs) and not any(output.size for output in outputs))


def untouched(
    operands: Sequence[jax.Array], outputs: Sequence[jax.ShapeDtypeStruct], aliases: Mapping[int, int]
) -> list[jax.Array]:
    """The results of a call that launches nothing."""
    kept = {output: operands[i] for i, output in aliases.items()}
    results = [kept[o] if o in kept else jnp.zeros(output.shape, output.dtype) for o, output in enumerate(outputs)]
    varying = varying_axes(map(jax.typeof, operands))
    missing = (tuple(varying - varying_axes([jax.typeof(result)])) for result in results)
    return [jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in zip(results, missing, strict=True)]


def varying_axes(types: Iterable[Any]) -> frozenset[Any]:
    """Under `shard_map`, a result that did not vary over all its operands' mesh axes would silently be one shard's."""
    return frozenset().union(*(type.manual_axis_type.varying for type in types))


def check_body(body: Any, out_shape: Any, function: str) -> None:
    """A body with no `out_shape` is what a decorator with no parentheses gets."""
    if body is not None and not callable(body):
        raise KernelError(f"`mg.{function}` takes the body first, but got {body!r}.", hint="write `out_shape=`.")
    if out_shape is None:
        require_options(body, function)
