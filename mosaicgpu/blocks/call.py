"""`mg.block_call`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax

from mosaicgpu.blocks import sizing
from mosaicgpu.blocks.pipeline import Pipeline, Plan
from mosaicgpu.blocks.spec import Blocked, specs_of
from mosaicgpu.blocks.streams import Stream, order_grid, probe
from mosaicgpu.errors import KernelError, ResourceError, static_int, static_ints
from mosaicgpu.language.allocation import smem, tmem
from mosaicgpu.language.body import array_names
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.rehearsal import rehearsal
from mosaicgpu.language.tracing import call_body, call_procedure, name_of
from mosaicgpu.layouts import Buffer, TensorBuffer
from mosaicgpu.runtime import arguments
from mosaicgpu.runtime.devices import multiprocessor_count, resolve_target
from mosaicgpu.runtime.kernel import jax_function, kernel
from mosaicgpu.targets import Target


def block_call(
    body: Callable[..., None],
    *,
    out_shape: Any,
    grid: int | Sequence[int] = (),
    in_specs: Any = None,
    out_specs: Any = None,
    scratch: Any = (),
    sequential: int | Sequence[int] = (),
    warps: int = 4,
    stages: int | None = None,
    blocks: int | None = None,
    arch: str | None = None,
    input_output_aliases: Mapping[int, int] | None = None,
) -> Callable[..., Any]:
    """A JAX function that runs `body` for each point of `grid`, on one block of each array, and pipelines the copies.

    Args:
        body: Gets input refs, output refs and then the scratch. Its `mg.block_index` is the point of the grid.
        out_shape: As for `mg.kernel`.
        grid: The points along any number of axes.
        in_specs: An `mg.BlockSpec` for each input, or one for all. With None, the body gets the array in global memory.
        out_specs: The same for the outputs. An output's block starts undefined.
        scratch: Each entry is an `mg.Buffer`, an `mg.TensorBuffer`, or a function that makes something inside the
            kernel, such as an accumulator. It lasts for the points that differ only along the sequential axes.
        sequential: Axes whose points run in order. Those on which some output's block does not depend always do.
        warps: Those that run the body.
        stages: How many steps' inputs are held at once. Left out, up to four, as far as they fit and are of use.
        blocks: How many of the GPU's blocks share the grid. Left out, it follows from the shared memory of each.
        arch: As for `mg.kernel`.
        input_output_aliases: As for `mg.kernel`. Blocks of the output that no point writes keep the input's contents.
    """
    if not callable(body):
        raise KernelError(f"`mg.block_call` takes the body first, but got {body!r}.")
    out_tree, sizes = arguments.output_types(out_shape), static_ints(grid, "`grid`", 0)
    outputs, structure = jax.tree.flatten(out_tree)
    if not outputs:
        raise KernelError("`out_shape` needs at least one output.")
    written, ordered = arguments.as_arguments(out_tree), static_ints(sequential, "`sequential`")
    if not set(ordered) <= set(range(len(sizes))):
        raise KernelError(f"`sequential={sequential}` must name axes of the grid {sizes}.")
    output_specs, extras = specs_of(out_specs, written, "out"), _checked_scratch(scratch)
    warps, aliases = static_int(warps, "`warps`", 1), arguments.parse_aliases(input_output_aliases, len(outputs))
    stages, blocks = (n if n is None else static_int(n, w, 1) for n, w in ((stages, "`stages`"), (blocks, "`blocks`")))

    def bind(*trees: Any) -> list[Any]:
        target, trees = resolve_target(arch), jax.tree.map(arguments.as_array, trees)
        inputs = jax.tree.map(arguments.type_of, trees)
        arguments.check_aliases(aliases, jax.tree.leaves(inputs), outputs)
        call = _Call(body, inputs, written, [*specs_of(in_specs, inputs, "in"), *output_specs], extras)
        if arguments.has_nothing_to_do(sizes, outputs):
            return arguments.untouched(jax.tree.leaves(trees), outputs, aliases)
        streams = call.streams(target, len(sizes))
        order = order_grid(sizes, ordered, streams)
        count = min(
            order.runs, blocks or sizing.choose_blocks(streams, order, extras, target, multiprocessor_count(arch))
        )
        depth = stages or sizing.deepest_pipeline(streams, order, extras, target, count)
        fills = 2 * sizing.shared_bytes(streams, order, extras, depth) > target.shared_bytes
        plan = Plan(streams, order, count, depth, warps, fills)
        while True:
            options: dict[str, Any] = {"grid": count, "warps": plan.launched_warps, "input_output_aliases": aliases}
            try:
                return jax.tree.leaves(kernel(out_shape=written, arch=arch, **options)(call.kernel_body(plan))(*trees))
            except ResourceError:
                if stages or plan.stages == 1:
                    raise
                plan = replace(plan, stages=plan.stages - 1)  # The body's own shared memory shows only in tracing it.

    return jax_function(bind, body, structure)


def _checked_scratch(scratch: Any) -> list[Any]:
    entries = list(scratch) if isinstance(scratch, tuple | list) else [scratch]
    for entry in entries:
        if not isinstance(entry, Buffer | TensorBuffer) and not callable(entry):
            raise KernelError(
                f"`scratch` holds buffers, and functions that take no arguments, but not {entry!r}.",
                hint="write `mg.Buffer(shape, dtype)`, or `lambda: mg.wgmma.Accumulator(shape)`.",
            )
    return entries


class _Call:
    """A body with the types of its arguments. `specs` has an entry for each leaf of the inputs and outputs."""

    def __init__(
        self,
        body: Callable[..., None],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        specs: list[Any],
        scratch: list[Any],
    ) -> None:
        self._body, self._specs, self._scratch = body, specs, scratch
        self._counts, self._first_output = (len(inputs), len(outputs)), len(jax.tree.leaves(inputs))
        self._arrays, self._structure = jax.tree.flatten([*inputs, *outputs])
        self._names = array_names(body, [*inputs, *outputs, *[0] * len(scratch)])

    def streams(self, target: Target, axes: int) -> list[Stream]:
        with rehearsal(target, self._arrays, self._names[: len(self._arrays)], self._first_output) as refs:
            tables = self._tables(refs)
            return [
                probe(
                    i,
                    Blocked(spec, self._arrays[i], self._names[i]),
                    refs[i],
                    i >= self._first_output,
                    axes,
                    tables,
                    jax.tree.leaves(tables),
                )
                for i, spec in enumerate(self._specs)
                if spec is not None
            ]

    def kernel_body(self, plan: Plan) -> Callable[..., None]:
        """It has the body's name, line and names of arguments."""
        return functools.wraps(self._body)(lambda *trees: self._run(plan, jax.tree.leaves(trees)))

    def _tables(self, refs: Sequence[Ref]) -> list[Any]:
        """The inputs in which no array has a spec."""
        whole = [ref if spec is None else spec for ref, spec in zip(refs, self._specs, strict=True)]
        trees = jax.tree.unflatten(self._structure, whole)[: self._counts[0]]
        return [tree for tree in trees if (leaves := jax.tree.leaves(tree)) and all(isinstance(x, Ref) for x in leaves)]

    def _run(self, plan: Plan, arrays: list[Ref]) -> None:
        def begin() -> list[Any]:
            return list(map(_made, self._scratch, self._names[len(arrays) :]))

        def step(refs: list[Ref], scratch: list[Any]) -> None:
            takes = "{} input refs, {} output refs and {} of scratch".format(*self._counts, len(scratch))
            given = *jax.tree.unflatten(self._structure, refs), *scratch
            call_procedure(
                self._body, f"The body `{name_of(self._body)}`", takes, *given, hint="store results to the output refs."
            )

        Pipeline(plan, arrays, self._tables(arrays)).run(begin, step)


def _made(entry: Any, name: str) -> Any:
    if isinstance(entry, Buffer):
        return smem(entry, name=name)
    return tmem(entry, name=name) if isinstance(entry, TensorBuffer) else call_body(entry, "Scratch", "no arguments")
