"""`mg.block_call`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax

from mosaicgpu.blocks.body import Body
from mosaicgpu.blocks.order import order_grid
from mosaicgpu.blocks.plan import Plan
from mosaicgpu.blocks.spec import specs_of
from mosaicgpu.errors import KernelError, ResourceError
from mosaicgpu.layouts import Buffer, TensorBuffer
from mosaicgpu.runtime import arguments
from mosaicgpu.runtime.devices import multiprocessor_count, resolve_target
from mosaicgpu.runtime.kernel import jax_function, kernel
from mosaicgpu.static import static_int, static_ints


def block_call(
    body: Callable[..., None] | None = None,
    /,
    *,
    out_shape: Any,
    grid: int | Sequence[int] = (),
    in_specs: Any = None,
    out_specs: Any = None,
    scratch: Any = (),
    sequential: int | Sequence[int] = (),
    warps: int = 4,
    stages: int | None = None,
    gpu_blocks: int | None = None,
    arch: str | None = None,
    input_output_aliases: Mapping[int, int] | None = None,
) -> Callable[..., Any]:
    """A JAX function that runs `body` for each point of `grid`, on one block of each array, and pipelines the copies.

    Args:
        body: Gets input refs, output refs and then the scratch. Its `mg.block_index` is the point of the grid. Left
            out, the result is a decorator that takes it.
        out_shape: As for `mg.kernel`.
        grid: The points along any number of axes.
        in_specs: An `mg.BlockSpec` for each input, or one for all. With None, the body gets the array in global memory.
        out_specs: The same for the outputs. A block starts undefined, and is always stored whole.
        scratch: Each entry is an `mg.Buffer`, an `mg.TensorBuffer`, or a function that makes something inside the
            kernel, such as an accumulator. It lasts for the points that differ only along the sequential axes.
        sequential: Axes whose points run in order. Those on which some output's block does not depend always do.
        warps: Those that run the body.
        stages: How many steps' inputs are held at once. Left out, up to four, as far as they fit and are of use.
        gpu_blocks: How many of the GPU's blocks share the grid. Left out, it follows from the shared memory of each.
        arch: As for `mg.kernel`.
        input_output_aliases: As for `mg.kernel`. Blocks that the output's index map never names keep their contents.
    """
    arguments.check_body(body, out_shape, "block_call")
    out_tree, sizes = arguments.output_types(out_shape), static_ints(grid, "`grid`", 0)
    outputs, structure = jax.tree.flatten(out_tree)
    if not outputs:
        raise KernelError("`out_shape` needs at least one output.")
    written, ordered = arguments.as_arguments(out_tree), static_ints(sequential, "`sequential`")
    if not set(ordered) <= set(range(len(sizes))):
        raise KernelError(f"`sequential={sequential}` must name axes of the grid {sizes}.")
    output_specs, extras = specs_of(out_specs, written, "out"), _checked_scratch(scratch)
    with_scratch = written + (None,) * len(extras)
    warps, aliases = static_int(warps, "`warps`", 1), arguments.parse_aliases(input_output_aliases, len(outputs))
    stages = None if stages is None else static_int(stages, "`stages`", 1)
    gpu_blocks = None if gpu_blocks is None else static_int(gpu_blocks, "`gpu_blocks`", 1)

    def bind(body: Callable[..., None], *trees: Any) -> list[Any]:
        target, (trees, inputs) = resolve_target(arch), arguments.checked_inputs(trees, aliases, outputs)
        bound = Body(body, inputs, written, [*specs_of(in_specs, inputs, "in"), *output_specs], extras)
        if arguments.has_nothing_to_do(sizes, outputs):
            return arguments.untouched(jax.tree.leaves(trees), outputs, aliases)
        streams, buffers = bound.streams(target, sizes), [entry for entry in extras if isinstance(entry, Buffer)]
        plan = Plan(streams, order_grid(sizes, ordered, streams, bool(extras)), buffers, target, warps)
        plan = plan.sized(gpu_blocks, stages, multiprocessor_count(arch))
        while True:
            launch: dict[str, Any] = {"grid": plan.blocks, "cluster": plan.grid.cluster, "warps": plan.launched_warps}
            as_kernel = kernel(out_shape=with_scratch, input_output_aliases=aliases, arch=arch, **launch)
            try:
                return jax.tree.leaves(as_kernel(bound.for_kernel(plan))(*trees))
            except ResourceError:
                if stages or plan.stages == 1:
                    raise
                plan = replace(plan, stages=plan.stages - 1)  # The body's own shared memory shows only in tracing it.

    def decorate(body: Callable[..., None]) -> Callable[..., Any]:
        return jax_function(lambda *trees: bind(body, *trees), body, structure)

    return decorate if body is None else decorate(body)


def _checked_scratch(scratch: Any) -> list[Any]:
    entries = list(scratch) if isinstance(scratch, tuple | list) else [scratch]
    for entry in entries:
        if not isinstance(entry, Buffer | TensorBuffer) and not callable(entry):
            raise KernelError(
                f"`scratch` holds buffers, and functions that take no arguments, but not {entry!r}.",
                hint="write `mg.Buffer(shape, dtype)`, or `lambda: mg.wgmma.Accumulator(shape)`.",
            )
    return entries
