"""Generated programs agree with `jax.numpy`. `MOSAICGPU_PROGRAMS` sets how many run."""

import dataclasses
import functools
import os

import numpy as np
import pytest

from tests.generated import compare, elements, program
from tests.generated.builder import OPS, Builder
from tests.generated.generate import generate

DEFAULT_COUNT = 50
generated = functools.lru_cache(DEFAULT_COUNT)(generate)


def test_the_default_programs_use_everything():
    programs = [generated(seed) for seed in range(DEFAULT_COUNT)]
    values = [value for p in programs for value in p.values]
    assert {kind for p in programs for kind in p.kinds} == set(OPS)
    assert {value.dtype for value in values} == set(elements.ALL)
    assert {value.ndim for value in values} >= set(range(5))
    assert {p.warps for p in programs} == set(range(1, 33))
    text = "".join(map(program.source, programs))
    assert all(word in text for word in ("wgmma", "mg.Tile", "mg.Transpose", "mg.Swizzle", "mg.ds", "        def "))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MOSAICGPU_PROGRAMS", DEFAULT_COUNT))))
def test_program(seed):
    compare.check(generated(seed))


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("{} ** 2", "** 2", "** 3"),
        ("tanh", "approx=False)", "approx=False) * 1.000001"),
        ("float cumsum", "cumsum", "cumprod"),
    ],
)
def test_a_wrong_op_is_caught(kind, right, wrong):
    b = Builder(seed=0, warps=4, wide=False)
    b.load(np.linspace(-3, 3, 256, dtype=np.float32))
    b.chance = lambda probability: probability > 0.5
    b.add_op(kind)
    b.program.outputs = b.program.values[-1:]
    compare.check(b.program)
    b.steps[-1] = dataclasses.replace(b.steps[-1], code=b.steps[-1].code.replace(right, wrong))
    with pytest.raises(AssertionError, match=rf"(?s){b.program.outputs[0]} is the first to differ.*def generated"):
        compare.check(b.program)
