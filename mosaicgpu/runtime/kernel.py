"""`mg.kernel`: a traced body as a JAX function."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from mosaicgpu.dialect.ir import Kernel, Launch
from mosaicgpu.dialect.limits import check_launch
from mosaicgpu.dialect.ops.debug import is_observable
from mosaicgpu.dialect.passes.workspaces import list_workspaces
from mosaicgpu.dtypes import describe, element_type
from mosaicgpu.errors import KernelError, ResourceError, require_options, static_int, static_ints
from mosaicgpu.language.body import trace_kernel
from mosaicgpu.language.tracing import is_tracing, name_of
from mosaicgpu.runtime import ffi
from mosaicgpu.runtime.collector import collector_paused
from mosaicgpu.runtime.compiled import CompiledKernel
from mosaicgpu.runtime.devices import multiprocessor_count, resolve_target
from mosaicgpu.runtime.primitive import launch_p
from mosaicgpu.targets import target_named

_RECEIPT = jax.ShapeDtypeStruct((), np.int32)  # What a call with no outputs returns, so that it can be waited for.


def kernel(
    _body: None = None,
    /,
    *,
    out_shape: Any = None,
    grid: int | Sequence[int] | Literal["resident"] = 1,
    cluster: int | Sequence[int] = 1,
    warps: int = 4,
    arch: str | None = None,
    input_output_aliases: Mapping[int, int] | None = None,
    auto_barriers: bool = True,
) -> Callable[[Callable[..., None]], Callable[..., Any]]:
    """Decorates a body, which gets input refs and then output refs, and gives a JAX function of the inputs.

    Args:
        out_shape: A `jax.ShapeDtypeStruct`, or a tuple of them. The result has the same structure.
        grid: How many blocks run the body, along up to three axes. With "resident", as many as can run at once.
        cluster: How many blocks along each axis form a cluster. It must divide the grid.
        warps: The warps of each block.
        arch: "sm_90a" or "sm_100a". Left out, it is the GPU's, or "sm_90a" on the CPU.
        input_output_aliases: Maps the index of an input to that of the output which starts as it, in place.
        auto_barriers: Whether the compiler adds the barriers and fences that keep a group's accesses in order.
    """
    require_options(_body, "kernel")
    leaves, structure = jax.tree.flatten(out_shape)
    outputs = tuple(map(_output, leaves))
    if isinstance(grid, str) and grid != "resident":
        raise KernelError(f'`grid` is up to three integers, or "resident", but it is {grid!r}.')
    blocks = None if isinstance(grid, str) else _three_axes(grid, "`grid`")
    together = _three_axes(cluster, "`cluster`")
    warps, aliases = static_int(warps, "`warps`", 1), _aliases(input_output_aliases, len(outputs))
    if arch is not None:
        target_named(arch)

    def decorate(body: Callable[..., None]) -> Callable[..., Any]:
        def bind(*operands: Any) -> Any:
            target, operands = resolve_target(arch), tuple(map(_as_array, operands))
            inputs = [jax.ShapeDtypeStruct(operand.shape, operand.dtype) for operand in operands]
            _check_aliases(aliases, inputs, outputs)

            def trace(blocks: tuple[int, int, int]) -> Kernel:
                check_launch(launch := Launch(target, blocks, together, warps))
                with collector_paused():
                    return trace_kernel(body, launch, inputs, outputs, aliases, auto_barriers=bool(auto_barriers))

            if blocks:
                compiled = CompiledKernel(traced := trace(blocks))
            else:
                traced, compiled = _trace_resident(trace, together, multiprocessor_count(arch))
            if not outputs and not is_observable(traced):
                raise KernelError("`out_shape` needs at least one output, unless the kernel prints or asserts.")
            return _launch(traced, compiled, list(operands), list(outputs or (_RECEIPT,)), dict(aliases))

        bind.__name__ = name_of(body)
        jitted = jax.jit(bind, inline=True)

        @functools.wraps(body)
        def call(*operands: Any) -> Any:
            _check_operands(operands)
            with ffi.simulator_errors():
                results = jitted(*operands)
                first = results[0]
                if not isinstance(first, jax.core.Tracer) and next(iter(first.devices())).platform == "cpu":
                    jax.block_until_ready(results)  # A fault that the simulator finds is then raised by this call.
            return jax.tree.unflatten(structure, results[: len(outputs)])

        del call.__wrapped__  # The body's signature, which has the outputs too, is not this function's.
        return call

    return decorate


def _trace_resident(
    trace: Callable[[tuple[int, int, int]], Kernel], cluster: tuple[int, int, int], multiprocessors: int
) -> tuple[Kernel, CompiledKernel]:
    """A kernel knows its grid, and what fits depends on the kernel, so a wrong guess is traced again."""
    clusters, may_grow = max(1, multiprocessors // math.prod(cluster)), True
    while True:
        traced = trace((clusters * cluster[0], cluster[1], cluster[2]))
        compiled = CompiledKernel(traced)
        fitting = compiled.resident_clusters
        if not fitting:
            raise ResourceError(f"The GPU has no room for one cluster of `{traced.name}`.", traced.location)
        if fitting == clusters or (fitting > clusters and not may_grow):
            return traced, compiled
        clusters, may_grow = fitting, False


def _launch(
    traced: Kernel,
    compiled: CompiledKernel,
    operands: list[Any],
    results: list[jax.ShapeDtypeStruct],
    aliases: dict[int, int],
) -> Any:
    """A workspace is one more result, and one that starts as zeros is those zeros in place."""
    kept = len(results)
    for workspace in list_workspaces(traced):
        results.append(jax.ShapeDtypeStruct((-(-workspace.nbytes // 4),), np.uint32))
        if workspace.zeroed:
            aliases[len(operands)] = len(results) - 1
            operands.append(jnp.zeros(results[-1].shape, np.uint32))
    params = {"kernel": compiled, "outputs": tuple(results), "aliases": tuple(aliases.items())}
    return launch_p.bind(*operands, **params)[:kept]


def _output(like: Any) -> jax.ShapeDtypeStruct:
    if not (hasattr(like, "shape") and hasattr(like, "dtype")):
        raise KernelError(f"`out_shape` must hold `jax.ShapeDtypeStruct(shape, dtype)`, but it holds {like!r}.")
    dtype = element_type(like.dtype)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise KernelError(f"JAX has no {dtype.name} arrays while its 64-bit mode is off.")
    return jax.ShapeDtypeStruct(static_ints(like.shape, "an output's shape", 0), dtype)


def _as_array(operand: Any) -> jax.Array:
    """In 64-bit mode too, a Python float means float32, as it does inside a kernel."""
    array = jnp.asarray(operand)
    return array.astype(np.float32) if array.weak_type and array.dtype == np.float64 else array


def _three_axes(sizes: int | Sequence[int], what: str) -> tuple[int, int, int]:
    x, y, z, *_ = (*(given := static_ints(sizes, what, 1)), 1, 1, 1)
    if len(given) > 3:
        raise KernelError(f"{what} has at most three axes, but it is {given}.")
    return x, y, z


def _aliases(given: Mapping[int, int] | None, outputs: int) -> dict[int, int]:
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


def _check_operands(operands: Sequence[Any]) -> None:
    if is_tracing():
        raise KernelError("A kernel cannot call another kernel.", hint="call the plain Python function that it wraps.")
    for position, operand in enumerate(operands):
        if not isinstance(operand, jax.Array | np.ndarray | np.generic | int | float):
            raise KernelError(f"Argument {position} of a kernel must be an array, but it is {type(operand).__name__}.")
