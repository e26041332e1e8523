"""The row engine under plans that only large arrays get, and the rule that chooses them."""

import functools
import re

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.kernels import rms_norm, softmax
from mosaicgpu.kernels.rows import ops
from mosaicgpu.kernels.rows.engine import run_rows
from mosaicgpu.kernels.rows.plans import Plan, Problem, choose_plan, staged_bytes
from tests.kernels.row_support import (
    assert_close,
    inputs,
    norm_reference,
    softmax_gradient_reference,
    softmax_reference,
)
from tests.support import bf16, examples, f32, sized, spec, with_gradients

PLANS = {
    "short rows, staged ahead": ((37, 40), Plan(8, 4, 1, 8, 1, "shared", groups=2, stages=2)),
    "shifted, in a cluster": ((17, 1031), Plan(8, 32, 1, 1, 2, "shared", groups=8, stages=2)),
    "read twice": ((9, 1290), Plan(8, 64, 2, 1, 3, "nowhere", groups=4)),
    "rows of several warps": ((5, 520), Plan(8, 64, 4, 2, 1, "registers", groups=1)),
    "the largest cluster": ((3, 8200), Plan(8, 64, 2, 1, 8, "registers", groups=1)),
}


@pytest.mark.parametrize("name", sized(list(PLANS)[:3], on_card=list(PLANS)))
def test_all_ops_under_a_plan(name):
    (shape, plan), run = PLANS[name], lambda op, *arrays: jax.jit(functools.partial(run_rows, op, plan))(*arrays)
    x, weight, dy = inputs(shape)
    expected = norm_reference(x, weight, dy)
    assert_close(run(ops.RmsNormGradient(shape[1], 1e-6), x, dy, weight), expected[1:])
    x -= 30  # A zero from past the row's end would outweigh all of it.
    x[0, : shape[1] // 2] = -float("inf")
    assert_close(run(ops.Softmax(), x), softmax_reference(x))
    if sized(False, on_card=True):  # These two take no path that the others do not.
        assert_close(run(ops.RmsNorm(shape[1], 1e-6), dy, weight), norm_reference(dy, weight, dy)[:1])
        assert_close(run(ops.SoftmaxGradient(), dy, dy), softmax_gradient_reference(dy, dy))


@pytest.mark.parametrize(("holding", "reads"), [("registers", 1), ("shared", 1), ("nowhere", 2)])
def test_a_row_is_read_once_if_it_is_held_and_in_whole_vectors_though_it_is_shifted(holding, reads):
    x, plan = inputs((2, 4099))[0], Plan(8, 128, 4, 1, 2, holding)
    counters = mg.simulate(functools.partial(run_rows, ops.Softmax(), plan), x).counters
    passes = sum(line.least_sectors for line in counters) * 32 / x.nbytes
    assert passes == pytest.approx(reads + 1, abs=0.1)
    assert sum(line.global_requests for line in counters) < 1.5 * (reads + 1) * x.nbytes / 512


@pytest.mark.parametrize("dtype", sized([bf16], on_card=[bf16, f32]))
@pytest.mark.parametrize("length", sized([50257], on_card=[1024, 4096, 32768, 50257, 131072]))
def test_large_arrays_get_one_kernel_for_each_pass_and_none_spills(length, dtype):
    x, weight = spec((2**32 // length, length), dtype), spec((length,), dtype)
    kernels = mg.compile(with_gradients(softmax), x, x) + mg.compile(with_gradients(rms_norm), x, weight, x)
    assert [kernel.spill_bytes for kernel in kernels] == [0] * 4
    for kernel in kernels:  # Only the ends of a shifted row are narrow.
        assert len(re.findall(r"(ld|st)\.global(\.nc)?\.b(16|32)", kernel.ptx)) <= (6 if length % 8 else 0)


@examples(300)
@given(
    rows=st.integers(1, 300) | st.integers(1, 2**24),
    length=st.integers(1, 2000) | st.integers(1, 2**18) | st.integers(1, 2**22),
    itemsize=st.sampled_from([2, 4]),
    kind=st.sampled_from([(1, False), (2, False), (2, True)]),
)
def test_the_rule_gives_a_plan_that_can_run(rows, length, itemsize, kind):
    problem = Problem(rows, length, itemsize, *kind, multiprocessors=132)
    plan = choose_plan(problem)
    assert plan.threads <= 32 * plan.warps <= (512 if problem.sums_columns else 1024)
    assert plan.rows * plan.threads % (32 * plan.warps) == 0 and staged_bytes(problem, plan) <= 223 * 1024
    if length % plan.vector:
        assert plan.rows == 1 and plan.threads >= 32
        assert plan.groups in (None, rows) or plan.groups * length % plan.vector == 0
    if plan.holding == "nowhere":
        assert length * itemsize * problem.operands > 1.5 * 2**20 or (problem.sums_columns and length > 160_000)
    else:
        assert plan.parts in (1, 2, 4, 8)
