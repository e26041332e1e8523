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
from mosaicgpu.dialect.ops import profile
from mosaicgpu.dialect.ops.debug import is_observable
from mosaicgpu.dialect.passes.logs import add_logs
from mosaicgpu.dialect.passes.workspaces import list_workspaces
from mosaicgpu.errors import KernelError, ResourceError
from mosaicgpu.integers import ceil_div
from mosaicgpu.language.body import trace_kernel
from mosaicgpu.language.regions import log_sizes
from mosaicgpu.language.tracing import name_of
from mosaicgpu.runtime import arguments, ffi
from mosaicgpu.runtime.collector import collector_paused
from mosaicgpu.runtime.compiled import CompiledKernel
from mosaicgpu.runtime.devices import multiprocessor_count, resolve_target
from mosaicgpu.runtime.logs import send_p
from mosaicgpu.runtime.primitive import launch_p
from mosaicgpu.static import static_bool, static_int
from mosaicgpu.targets import target_named

_RECEIPT = jax.ShapeDtypeStruct((), np.int32)  # What a call with no outputs returns, so that it can be waited for.


def kernel(
    body: Callable[..., None] | None = None,
    /,
    *,
    out_shape: Any = None,
    grid: int | Sequence[int] | Literal["resident"] = 1,
    cluster: int | Sequence[int] = 1,
    warps: int = 4,
    arch: str | None = None,
    input_output_aliases: Mapping[int, int] | None = None,
    auto_barriers: bool = True,
) -> Callable[..., Any]:
    """Makes a JAX function of the inputs from a body, which gets input refs and then output refs.

    Args:
        body: Left out, the result is a decorator that takes it.
        out_shape: A `jax.ShapeDtypeStruct`, or any tree of them. The result has the same structure. The body gets each
            entry of a tuple or list as an argument, and any other tree as one, as it does each input.
        grid: How many blocks run the body, along up to three axes. With "resident", as many as can run at once.
            With no blocks, or only empty outputs, nothing is traced or launched.
        cluster: How many blocks along each axis form a cluster. It must divide the grid.
        warps: The warps of each block.
        arch: "sm_90a" or "sm_100a". Left out, it is the GPU's, or "sm_90a" on the CPU.
        input_output_aliases: Maps the index of an input to that of the output which starts as it, in place. Both
            count the arrays of the flattened trees.
        auto_barriers: Whether the compiler adds the barriers and fences that keep a group's accesses in order.
    """
    arguments.check_body(body, out_shape, "kernel")
    out_tree = arguments.output_types(out_shape)
    outputs, structure = jax.tree.flatten(out_tree)
    if isinstance(grid, str) and grid != "resident":
        raise KernelError(f'`grid` is up to three integers, or "resident", but it is {grid!r}.')
    blocks = None if isinstance(grid, str) else arguments.three_axes(grid, "`grid`", 0)
    together = arguments.three_axes(cluster, "`cluster`", 1)
    warps, aliases = static_int(warps, "`warps`", 1), arguments.parse_aliases(input_output_aliases, len(outputs))
    auto_barriers = static_bool(auto_barriers, "auto_barriers")
    if arch is not None:
        target_named(arch)

    def decorate(body: Callable[..., None]) -> Callable[..., Any]:
        def bind(*trees: Any) -> Any:
            target, (trees, inputs) = resolve_target(arch), arguments.checked_inputs(trees, aliases, outputs)
            operands = jax.tree.leaves(trees)
            if arguments.has_nothing_to_do(blocks, outputs):
                return arguments.untouched(operands, outputs or [_RECEIPT], aliases)

            def trace(blocks: tuple[int, int, int]) -> Kernel:
                check_launch(launch := Launch(target, blocks, together, warps))
                with collector_paused():
                    written = arguments.as_arguments(out_tree)
                    traced = trace_kernel(body, launch, inputs, written, aliases, auto_barriers=auto_barriers)
                if log_sizes.value is not None:
                    add_logs(traced, *log_sizes.value)
                return traced

            if blocks:
                compiled = CompiledKernel(traced := trace(blocks))
            else:
                traced, compiled = _trace_resident(trace, together, multiprocessor_count(arch))
            if not outputs and not is_observable(traced):
                raise KernelError("`out_shape` needs at least one output, unless the kernel prints or asserts.")
            with jax.named_scope(compiled.name):  # What JAX's profiler and the HLO call it.
                return _launch(traced, compiled, operands, list(outputs or [_RECEIPT]), dict(aliases))

        return jax_function(bind, body, structure)

    return decorate if body is None else decorate(body)


def jax_function(bind: Callable[..., Sequence[Any]], body: Callable[..., None], structure: Any) -> Callable[..., Any]:
    """Traces `bind` once for each type of argument. It gives the leaves of the result, and then any receipt."""
    bind.__name__ = name_of(body)
    jitted = jax.jit(bind, inline=True)

    @functools.wraps(body)
    def call(*operands: Any) -> Any:
        arguments.check_operands(operands)
        with ffi.simulator_errors():
            results = jitted(*operands)
            first = results[0]
            if not isinstance(first, jax.core.Tracer) and next(iter(first.devices())).platform == "cpu":
                jax.block_until_ready(results)  # A fault that the simulator finds is then raised by this call.
        return jax.tree.unflatten(structure, results[: structure.num_leaves])

    del call.__wrapped__  # The body's signature, which has the outputs too, is not this function's.
    return call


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
    for workspace in (workspaces := list_workspaces(traced)):
        results.append(jax.ShapeDtypeStruct((ceil_div(workspace.nbytes, 4),), np.uint32))
        if workspace.zeroed:
            aliases[len(operands)] = len(results) - 1
            operands.append(jnp.zeros(results[-1].shape, np.uint32))
    params = {"kernel": compiled, "outputs": tuple(results), "aliases": tuple(aliases.items())}
    arrays = launch_p.bind(*operands, **params)
    if logs := [array for w, array in zip(workspaces, arrays[kept:], strict=True) if w.owner.kind is profile.start]:
        send_p.bind(*logs, kernel=traced)
    return arrays[:kept]
