"""Reductions by any combiner, and scans."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.support import WARPS, bf16, compiled, examples, f32, i32, refused, run, small_integers, spec


def compose(f, g):
    """Of the maps h -> a h + b: associative, and not commutative."""
    return f[0] * g[0], f[1] * g[0] + g[1]


@examples(10, on_card=40)
@given(st.data())
def test_scans_keep_their_order_in_any_layout(data):
    shape, warps, reverse = data.draw(testing.shapes(max_size=1024)), data.draw(WARPS), data.draw(st.booleans())
    layout, axis = data.draw(testing.layouts(shape, warps=warps)), data.draw(st.integers(0, len(shape) - 1))

    def body(a, b, out):
        _, scanned = mg.associative_scan(compose, (a.load(layout), b.load(layout)), axis, reverse=reverse)
        assert scanned.layout == layout.fit(shape)
        out[...] = scanned

    a, b = testing.random_array(shape, np.uint32, edges=0) | 1, testing.random_array(shape, np.uint32, seed=1)
    expected, h = np.zeros_like(b), 0
    for i in range(shape[axis])[:: -1 if reverse else 1]:
        at = (slice(None),) * axis + (slice(i, i + 1),)
        expected[at] = h = a[at] * h + b[at]
    assert_same(run(body, spec(shape, np.uint32), a, b, warps=warps), expected)


@examples(15, on_card=30)
@given(st.data())
def test_a_combiner_of_several_values_in_any_layout(data):
    shape, warps = data.draw(testing.shapes(max_size=1024)), data.draw(WARPS)
    layout = data.draw(testing.layouts(shape, warps=warps))
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))

    def top_and_count(a, b):
        top = mg.maximum(a["top"], b["top"])
        return {"top": top, "count": sum(mg.where(x["top"] == top, x["count"], 0) for x in (a, b))}

    def body(x, out):
        v = x.load(layout)
        found = mg.reduce(top_and_count, {"top": v, "count": 1}, axes, keepdims=True)
        out[...] = mg.where(v == found["top"], found["count"], 0)

    x = small_integers(shape, bf16)
    wins = x == x.max(axes, keepdims=True)
    assert_same(run(body, spec(shape, i32), x, warps=warps), (wins * wins.sum(axes, keepdims=True)).astype(i32))


def test_all_threads_agree_on_a_result_that_rounds_by_the_order_of_operands():
    def body(x, out):
        middle = mg.reduce(lambda a, b: a + (b - a) / 2, x[...])
        out[...] = mg.full((128,), middle)

    x = np.random.default_rng(0).normal(size=128).astype(f32)
    result = run(body, spec((128,)), x)
    assert len(set(result)) == 1
    np.testing.assert_allclose(result[0], x.mean(), atol=1e-6)


def test_all_threads_agree_on_a_sum_of_copies_that_they_hold_in_other_orders():
    def body(x, out):
        out[...] = x.load(mg.Layout(registers=[(1, 0)], lanes=[(1, 0), *[(0, 0)] * 4])).sum()

    assert len(set(run(body, spec((128,)), np.array([[1, 1, 1], [1, 1e8, -1e8]], f32)))) == 1


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("dtype", [f32, np.int8, jnp.float8_e4m3fn, bool])
def test_named_reductions_and_scans(dtype, axis):
    x = (
        np.random.default_rng(0)
        .choice([1, 1, -1, -1, 1, 2, 0], (8, 48), p=[0.2] * 4 + [0.18, 0.015, 0.005])
        .astype(dtype)
    )
    names, wide = ["prod", "argmin", "any", "all", "mean", "cumsum", "cumprod"], x.astype(np.float64)
    in_jax = jax.eval_shape(lambda x: [getattr(jnp, name)(x, axis) for name in names], x)
    expected = [getattr(wide, name)(axis).astype(like.dtype) for name, like in zip(names, in_jax, strict=True)]

    def body(x, *outs):
        for name, out in zip(names, outs, strict=True):
            out[...] = getattr(x[...], name)(axis)

    for name, result, wanted in zip(
        names, run(body, [spec(e.shape, e.dtype) for e in expected], x), expected, strict=True
    ):
        np.testing.assert_allclose(result.astype(np.float64), wanted.astype(np.float64), rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("shape", [(64, 128), (2, 64, 64)])
def test_subtracting_the_mean_along_each_axis(shape):
    def body(x, out):
        v = x[...]
        for axis in range(v.ndim):
            out[axis] = v - v.mean(axis, keepdims=True)

    x = np.random.default_rng(0).integers(-999, 999, shape).astype(f32)  # Sums are then exact in any order.
    expected = np.stack([x - x.mean(axis, keepdims=True) for axis in range(x.ndim)])
    assert_same(run(body, spec(expected.shape), x), expected)


def test_a_long_odd_axis_scans_within_each_thread():
    x = small_integers((1001,), i32)
    assert_same(run(lambda x, out: out.store(x[...].cumsum()), spec(x.shape, i32), x, warps=1), x.cumsum(dtype=i32))


def test_a_row_scan_in_the_wgmma_layout_stays_in_registers():
    def body(x, out):
        out[...] = x.load(mg.Layout.wgmma()).cumsum(1, reverse=True)

    x = small_integers((64, 24), f32)
    assert compiled(body, spec(x.shape), x).shared_bytes == 0
    assert_same(run(body, spec(x.shape), x) + 0, x[:, ::-1].cumsum(1)[:, ::-1] + 0)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda v, x: mg.reduce(lambda a, b: a + x[0], v), "can only compute with scalars"),  # <-
        (lambda v, x: mg.reduce(lambda a, b: mg.cond(a > b, lambda: a, lambda: b), v), "choose with `mg.where`"),  # <-
        (lambda v, x: mg.reduce(lambda a, b: a > b, v), r"takes Value\(f32\), but returns Value\(bool\)"),  # <-
        (lambda v, x: mg.associative_scan(lambda a, b: (a, b), v), "The combiner takes"),  # <-
        (lambda v, x: mg.associative_scan(lambda a, b: a + x[0], v), "can only compute with scalars"),  # <-
        (lambda v, x: v.sum(0, f32), "`keepdims` must be a bool"),  # <-
        (lambda v, x: mg.associative_scan(lambda a: a, v), "takes two operands"),  # <-
        (lambda v, x: mg.associative_scan(mg.maximum, v, axis=1), "distinct axes"),  # <-
        (lambda v, x: mg.reduce(mg.maximum, ()), "no values"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(compute, message):
    with refused(message):
        compiled(lambda x, out: compute(x[...], x), spec((128,)), spec((128,)))
