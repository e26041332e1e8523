"""A program, and its two interpreters: its text runs as a kernel, and each of its steps has a reference."""

import dataclasses
import linecache
import textwrap
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from tests.generated import elements, reference


@dataclasses.dataclass(eq=False)
class Variable:
    """A value or a ref."""

    name: str
    shape: tuple
    dtype: np.dtype
    example: object  # What the reference might give it.
    layout: str | None = None  # Equal for values that are known to agree. None where it takes any layout.

    def __str__(self):
        return self.name

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return int(np.prod(self.shape))


@dataclasses.dataclass
class Step:
    code: str
    reference: Callable  # From a function for each block, and then the operands, to a list of the results.
    operands: list
    results: list  # The values that it makes, and the refs that it changes.
    blocks: list


@dataclasses.dataclass
class Block:
    """A function inside the kernel."""

    name: str
    parameters: list
    steps: list
    results: list


@dataclasses.dataclass
class Program:
    warps: int
    wide: bool  # Whether it uses 64-bit integers.
    inputs: list = dataclasses.field(default_factory=list)
    scratch: list = dataclasses.field(default_factory=list)  # Global arrays that it uses as working memory.
    preamble: list = dataclasses.field(default_factory=list)  # Lines that name layouts and allocate buffers.
    steps: list = dataclasses.field(default_factory=list)
    values: list = dataclasses.field(default_factory=list)
    outputs: list = dataclasses.field(default_factory=list)
    kinds: set = dataclasses.field(default_factory=set)


def plus_zero(x):
    """Settles the sign of a zero, which a tie in a minimum or maximum leaves open."""
    return mg.where(x == 0, abs(x), x)


def without_nan(x):
    """Replaces NaNs, whose bits are left open."""
    return mg.where(x != x, 1, x)


def stored_type(value):
    """A 4-bit output has to be whole words, so any other is widened."""
    if elements.width(value.dtype) == 4 and value.size % 8:
        return elements.F32 if value.dtype == elements.E2M1 else elements.I8
    return value.dtype


def _names(variables):
    return ", ".join(map(str, variables))


def _lines(steps, outputs):
    for step in steps:
        for block in step.blocks:
            yield f"def {block.name}({_names(block.parameters)}):"
            yield from (f"    {line}" for line in _lines(block.steps, outputs))
            yield f"    return [{_names(block.results)}]"
        yield step.code
        for value in step.results:
            if value in outputs:
                widen = "" if stored_type(value) == value.dtype else f".astype({elements.spell(stored_type(value))})"
                yield f"out_{value}[...] = {value}{widen}"


def source(program):
    refs = program.inputs + program.scratch
    lines = [f"# {ref}: {ref.dtype}{list(ref.shape)}" for ref in refs]
    lines += [*program.preamble, *_lines(program.steps, program.outputs)]
    parameters = _names(refs + [f"out_{value}" for value in program.outputs])
    return f"def generated({parameters}):  # warps={program.warps}\n" + textwrap.indent("\n".join(lines), "    ")


def run_kernel(program):
    """Each output, as mosaicgpu computes it on JAX's default device."""
    text, file = source(program), "<generated>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)  # For errors to quote.
    scope = {"jax": jax, "jnp": jnp, "mg": mg, "plus_zero": plus_zero, "without_nan": without_nan}
    exec(compile(text, file, "exec"), scope)
    shapes = [jax.ShapeDtypeStruct(ref.shape, ref.dtype) for ref in program.scratch]
    shapes += [jax.ShapeDtypeStruct(value.shape, stored_type(value)) for value in program.outputs]
    with jax.enable_x64(program.wide):
        kernel = mg.kernel(out_shape=tuple(shapes), warps=program.warps)(scope["generated"])
        results = kernel(*(ref.example for ref in program.inputs))[len(program.scratch) :]
        return {value: np.asarray(x).astype(value.dtype) for value, x in zip(program.outputs, results, strict=True)}


def run_reference(program):
    """What each variable was last. Those of a block that never ran are left out."""
    known = {ref: ref.example for ref in program.inputs}

    def run(steps):
        for step in steps:
            results = reference.call(step.reference, *map(function, step.blocks), *(known[x] for x in step.operands))
            known.update(zip(step.results, results, strict=True))

    def function(block):
        def call(*arguments):
            known.update(zip(block.parameters, arguments, strict=True))
            run(block.steps)
            return [known[value] for value in block.results]

        return call

    run(program.steps)
    return known
