"""An author's body, with the trees of its arguments and its scratch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from mosaicgpu.blocks.pipeline import Pipeline
from mosaicgpu.blocks.plan import Plan
from mosaicgpu.blocks.spec import Blocked, BlockSpec
from mosaicgpu.blocks.streams import Stream, probe
from mosaicgpu.language.allocation import smem, tmem
from mosaicgpu.language.body import array_names
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.rehearsal import rehearsal
from mosaicgpu.language.tracing import call_body, call_procedure, check_takes, name_of
from mosaicgpu.layouts import Buffer, TensorBuffer
from mosaicgpu.targets import Target


class Body:
    """`inputs` and `outputs` are trees of types, and `specs` has an entry for each of their leaves."""

    def __init__(
        self,
        function: Callable[..., None],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        specs: Sequence[BlockSpec | None],
        scratch: Sequence[Any],
    ) -> None:
        self._function, self._inputs, self._first_output = function, len(inputs), len(jax.tree.leaves(inputs))
        self._what, self._trees = f"The body `{name_of(function)}`", len(inputs) + len(outputs)
        self._takes = f"{len(inputs)} input refs, {len(outputs)} output refs and {len(scratch)} of scratch"
        self._arrays, self._structure = jax.tree.flatten([*inputs, *outputs])
        names = array_names(function, [*inputs, *outputs, *range(len(scratch))])
        self._names, self._scratch = names[: len(specs)], list(zip(scratch, names[len(specs) :], strict=True))
        self._blocked = {
            i: Blocked(spec, self._arrays[i], names[i], i, is_output=i >= self._first_output)
            for i, spec in enumerate(specs)
            if spec is not None
        }

    def streams(self, target: Target, grid: Sequence[int]) -> list[Stream]:
        with rehearsal(target, self._arrays, self._names, self._first_output) as refs:
            tables = self._tables(refs)
            return [probe(blocked, refs[i], grid, tables) for i, blocked in self._blocked.items()]

    def for_kernel(self, plan: Plan) -> Callable[..., None]:
        """It has the author's name, line and signature, and so takes a None for each entry of the scratch."""
        check_takes(self._function, self._what, self._takes, *range(self._trees), *self._scratch)

        def run(*trees: Any) -> None:
            arrays = jax.tree.leaves(trees)
            Pipeline(plan, arrays, self._tables(arrays)).run(self._make_scratch, self._call)

        return functools.wraps(self._function)(run)

    def _tables(self, refs: Sequence[Ref]) -> list[Any]:
        """The inputs in which no array has a spec."""
        trees = jax.tree.unflatten(self._structure, [self._blocked.get(i, ref) for i, ref in enumerate(refs)])
        whole = (tree for tree in trees[: self._inputs] if jax.tree.leaves(tree))
        return [tree for tree in whole if all(isinstance(leaf, Ref) for leaf in jax.tree.leaves(tree))]

    def _make_scratch(self) -> list[Any]:
        made = []
        for entry, name in self._scratch:
            thing = call_body(entry, "Scratch", "no arguments") if callable(entry) else entry
            if isinstance(thing, Buffer | TensorBuffer):
                thing = smem(thing, name=name) if isinstance(thing, Buffer) else tmem(thing, name=name)
            made.append(thing)
        return made

    def _call(self, refs: list[Ref], scratch: list[Any]) -> None:
        given, hint = jax.tree.unflatten(self._structure, refs), "store results to the output refs."
        call_procedure(self._function, self._what, self._takes, *given, *scratch, hint=hint)
