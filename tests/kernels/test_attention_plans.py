"""The kernels of `attention` under each plan, on few blocks that each take many tasks, and the choice of plans."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.kernels import attention
from mosaicgpu.kernels.flash.backward import backward
from mosaicgpu.kernels.flash.forward import forward
from mosaicgpu.kernels.flash.plans import BackwardPlan, ForwardPlan, plan_backward, plan_forward
from mosaicgpu.kernels.flash.schedule import Schedule
from tests.kernels.attention_support import H100, Sizes, assert_close, logs_of, reference
from tests.support import examples, f16, sized, with_gradients

FORWARD = [
    (depth, consumers, keys, is_causal, parts)
    for depth, most, tiles in [(64, 3, (128, 48)), (128, 2, (128, 112)), (256, 2, (64,))]
    for consumers, keys in itertools.product(range(1, most + 1), tiles)
    for is_causal, parts in [(False, 1), (True, 1), (False, 2)]
]


@pytest.mark.parametrize(
    ("depth", "consumers", "keys", "is_causal", "parts"),
    sized([(64, 3, 128, True, 1), (128, 2, 112, False, 2), (256, 1, 64, True, 1)], on_card=FORWARD),
)
def test_forward(depth, consumers, keys, is_causal, parts):
    sizes = sized(Sizes(1, 290, 270, 1, 1, depth), on_card=Sizes(2, 690, 570, 4, 2, depth))
    plan = ForwardPlan(sizes.problem(is_causal, sized(1, on_card=3), f16), consumers, keys, parts=parts)
    q, k, v, d_out = sizes.inputs(f16)
    out, logs = forward(q, k, v, plan, with_logs=True)
    assert_close([out], reference(q, k, v, d_out, is_causal))
    np.testing.assert_allclose(logs, logs_of(q, k, is_causal), atol=1e-4)


BACKWARD = [
    (depth, queries, heads, is_causal, parts)
    for depth, tiles in [(64, (128, 96, 64)), (128, (80, 64)), (256, (64,))]
    for queries, is_causal, (heads, parts) in itertools.product(tiles, [False, True], [(2, 1), (1, 1), (2, 3)])
]


@pytest.mark.parametrize(
    ("depth", "queries", "heads", "is_causal", "parts"),
    sized([(64, 96, 2, True, 3), (128, 80, 1, False, 1), (256, 64, 2, True, 1)], on_card=BACKWARD),
)
def test_backward(depth, queries, heads, is_causal, parts):
    """Causal keys past the last query make tasks with no steps."""
    sizes = sized(Sizes(1, 110, 140, 2, 1, depth), on_card=Sizes(2, 570, 790, 4, 2, depth))
    plan = BackwardPlan(sizes.problem(is_causal, sized(1, on_card=3), f16), queries, heads, parts=parts)
    q, k, v, d_out = sizes.inputs(f16)
    expected = reference(q, k, v, d_out, is_causal)
    out, logs = expected[0][0].astype(f16), logs_of(q, k, is_causal).astype(np.float32)
    assert_close([out, *backward(q, k, v, out, logs, d_out, plan)], expected)


@examples(200)
@given(st.integers(1, 40), st.integers(1, 20), st.integers(1, 140), st.integers(1, 40), st.booleans())
def test_a_schedule_gives_each_task_to_one_block(heads, tiles, blocks, section, alternates):
    schedule = Schedule(heads, tiles, min(blocks, heads * tiles), min(section, heads), alternates)
    tasks = [schedule.task(block, n) for block in range(schedule.blocks) for n in range(schedule.rounds(block))]
    assert sorted(tasks) == list(itertools.product(range(heads), range(tiles)))


@pytest.mark.parametrize("sizes", [Sizes(4, 4096, 4096, 16, 16, 128), Sizes(5, 3000, 3000, 24, 8, 64)], ids=str)
@pytest.mark.parametrize("choose", [plan_forward, plan_backward])
def test_causal_tasks_are_spread_evenly(choose, sizes):
    plan = choose(sizes.problem(is_causal=True))
    ranks = ([plan.schedule.task(block, n)[1] for n in range(plan.schedule.rounds(block))] for block in range(H100))
    loads = [plan.costs[each].sum() for each in ranks]
    assert max(loads) < 1.03 * np.mean(loads)


def test_few_queries_and_many_keys_fill_the_card():
    assert plan_forward(Sizes(1, 16, 32768, 4, 4, 128).problem(is_causal=False)).schedule.blocks > 0.9 * H100


def test_few_keys_and_many_queries_fill_the_card_for_the_gradients():
    assert plan_backward(Sizes(1, 32768, 77, 4, 4, 64).problem(is_causal=False)).schedule.blocks > 0.9 * H100


LENGTHS = st.integers(1, 300) | st.integers(1, 1 << 17)


@examples(40)
@given(st.integers(1, 9), LENGTHS, LENGTHS, st.integers(1, 9), st.sampled_from([64, 128, 256]), st.booleans())
def test_every_part_of_a_chosen_forward_plan_has_a_step(batch, queries, keys, heads, depth, is_causal):
    plan = plan_forward(Sizes(batch, queries, keys, heads, 1, depth).problem(is_causal))
    start, stop = plan.steps(np.arange(plan.tasks[1])[:, None], np.arange(plan.parts))
    assert np.all(stop > start) and plan.stages >= 2


@pytest.mark.parametrize(
    ("depth", "is_causal"), sized([(128, True)], on_card=list(itertools.product([64, 128, 256], [False, True])))
)
def test_no_product_is_serialised_and_the_forward_pass_does_not_spill(depth, is_causal):
    """The backward pass fills its registers. With its matrix descriptors hoisted it would spill hundreds of bytes."""
    attend = with_gradients(functools.partial(attention, is_causal=is_causal))
    kernels = {k.name: k for k in mg.compile(attend, *Sizes(4, 4096, 4096, 16, 16, depth).specs(), arch="sm_90a")}
    assert [kernel.warnings for kernel in kernels.values()] == [()] * 4
    assert kernels["attention_forward"].spill_bytes == 0 and kernels["attention_backward"].spill_bytes <= 64
