"""A small product for tests to build on, and ways to read what the pass made of it."""

import numpy as np

import mosaicgpu as mg
from mosaicgpu.dialect.text.parser import parse
from tests.support import compiled, f16, product, small_integers, staged

A, B = small_integers((128, 16), f16), small_integers((16, 32), f16, seed=1)
C = product(A, B)


def multiplied(a, b):
    acc = mg.wgmma.Accumulator((a.shape[0], b.shape[1]))
    mg.wgmma.mma(acc, a, b)  # <-
    mg.wgmma.wait(0)
    return acc.read()


def after_product(epilogue, groups=2, **options):
    """A kernel's body. The block stages its first two inputs, and a role gives `epilogue` their product."""

    def body(a, b, *refs):
        a_tile, b_tile = staged(a), staged(b)

        @mg.role(groups=groups, **options)
        def work():
            epilogue(multiplied(a_tile, b_tile), *refs)

        mg.specialize(work)

    return body


def run_and_parse(body, out_shape, *arguments, **options):
    """The kernel's results, and the kernel as its dialect text describes it."""
    results = mg.kernel(out_shape=out_shape, **options)(body)(*arguments)
    results = tuple(map(np.asarray, results)) if isinstance(out_shape, tuple) else np.asarray(results)
    return results, parse(compiled(body, out_shape, *arguments, **options).dialect)


def ops(within, name):
    return [op for op in getattr(within, "body", within).walk() if op.kind.name == f"mg.{name}"]


def role_bodies(kernel):
    return {body.scope.role.name: body for op in ops(kernel, "specialize") for body in op.regions}


def meetings(kernel):
    return len(ops(role_bodies(kernel)["work[1]"], "named_barrier.wait"))
