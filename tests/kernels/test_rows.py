"""`softmax` and `rms_norm` as their users call them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.kernels import rms_norm, softmax
from tests.kernels.row_support import assert_close, check_norm, check_softmax, inputs, norm_reference, softmax_reference
from tests.support import bf16, examples, f16, f32, i32, python, refused, sized, spec, with_gradients

CASES = [
    ((1,), f32, bf16),
    ((2, 70, 3), bf16, f32),
    ((3, 1027), f16, f16),
    ((5000, 1001), bf16, bf16),
    ((70001, 64), f16, f32),
    ((3001, 768), bf16, bf16),
    ((1500, 4096), f32, f16),
    ((300, 32768), bf16, f32),
    ((203, 50257), bf16, bf16),
    ((67, 131072), bf16, bf16),
    ((35, 131073), f32, f32),
    ((9, 850001), f16, bf16),
    ((5, 3000001), bf16, bf16),
    ((1 << 22,), f32, f32),
]
TINY = 3, 16


def equations(jaxpr):
    yield from jaxpr.eqns
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from equations(inner)


def made_by(function, *arguments):
    """The primitive and the type of each array that it makes."""
    found = equations(jax.make_jaxpr(function)(*arguments).jaxpr)
    return [(equation.primitive.name, variable.aval) for equation in found for variable in equation.outvars]


def test_the_references_have_the_meaning_of_jax(simulated):
    x, weight, dy = inputs(TINY, f32)
    check_softmax(jax.nn.softmax, x, dy)
    check_norm(lambda x, weight: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight, x, weight, dy)


def test_the_bound_lets_no_element_be_lost_from_a_summary():
    x, weight, dy = inputs((4, 4096))
    for reference in (softmax_reference, lambda x: norm_reference(x, weight, dy)[:1]):
        ((exact, size),), ((wrong, _),) = reference(x), reference(np.where(np.arange(4096) == 0, 0, x))
        assert_close([exact.astype(bf16)], [(exact, size)])
        with pytest.raises(AssertionError, match="times its bound"):
            assert_close([wrong[:, 1:].astype(bf16)], [(exact[:, 1:], size[:, 1:])])


@pytest.mark.parametrize(("shape", "dtype", "weight_dtype"), sized(CASES[:3], on_card=CASES), ids=str)
def test_results_and_gradients(shape, dtype, weight_dtype):
    x, weight, dy = inputs(shape, dtype, weight_dtype)
    check_softmax(softmax, x, dy)
    check_norm(rms_norm, x, weight, dy)


@pytest.mark.card
@examples(12)
@given(data=st.data())
def test_any_shape(data):
    length = data.draw(st.integers(1, 1100) | st.integers(1100, 20000) | st.integers(20000, 1200000))
    rows, types = data.draw(st.integers(1, 4000000 // length)), st.sampled_from([bf16, f16, f32])
    x, weight, dy = inputs((rows, length), data.draw(types), data.draw(types))
    check_softmax(softmax, x, dy)
    check_norm(rms_norm, x, weight, dy)


def check_last_rows(length, elements_before):
    x, weight, dy = inputs((3, length))

    @jax.jit
    def last_rows(x, weight, dy):
        x, dy = (jnp.pad(each, [(elements_before // length + 1, 0), (0, 0)]) for each in (x, dy))
        y, dx, d_weight = with_gradients(rms_norm)(x, weight, dy)
        return softmax(x)[-3:], y[-3:], dx[-3:], d_weight

    assert_close(last_rows(x, weight, dy), softmax_reference(x) + norm_reference(x, weight, dy))


@pytest.mark.card
def test_more_than_2_to_the_31_elements():
    """In a process of its own, since JAX would keep the memory from the other tests."""
    python("from tests.kernels.test_rows import check_last_rows as check; check(4096, 2**31); check(50257, 2**31)")


@pytest.mark.card
def test_the_gradient_of_the_weight_is_the_same_in_every_run():
    arrays, function = inputs((4000, 2048), weight_dtype=f32), jax.jit(with_gradients(rms_norm))
    assert len({np.asarray(function(*arrays)[2]).tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("length", sized([4099], on_card=[40, 4099, 131072, 1000003]))
def test_edge_values_of_softmax(length):
    x, largest = inputs((9, length), f32)[0], np.finfo(f32).max
    x[0, : length - 1] = x[1, 1:] = x[2] = -np.inf
    x[3, 5], x[4, -1] = np.inf, np.nan
    x[5] += 1e6
    x[6], x[7, ::2], x[7, 1::2] = -largest, largest, -largest
    expected = softmax_reference(x)
    assert np.isnan(expected[0][0]).all(1).nonzero()[0].tolist() == [2, 3, 4]
    assert_close([softmax(x)], expected)


@pytest.mark.parametrize("eps", [0, np.float32(0.5)])
def test_any_eps(eps):
    """With none, the rows past the last are 0 / 0, and must stay out of the weight's gradient."""
    check_norm(functools.partial(rms_norm, eps=eps), *inputs(TINY), eps)


@pytest.mark.parametrize("shape", [(0, 8), (4, 0), (0,)])
def test_empty_arrays(shape):
    x, weight, dy = inputs(shape, weight_dtype=f32)
    *results, d_weight = *with_gradients(softmax)(x, dy), *with_gradients(rms_norm)(x, weight, dy)
    assert [(each.shape, each.dtype) for each in results] == [(shape, bf16)] * 4
    assert d_weight.dtype == f32 and d_weight.tolist() == [0] * shape[-1]


def test_vmap_makes_more_rows_with_no_padding():
    x, weight, dy = inputs((2, 3, 5))
    mapped_softmax, mapped_norm = jax.vmap(jax.vmap(softmax)), jax.vmap(rms_norm, (0, None))
    check_softmax(mapped_softmax, x, dy)
    check_norm(mapped_norm, x, weight, dy)
    made = made_by(with_gradients(mapped_softmax), x, dy) + made_by(mapped_norm, x, weight)
    assert "pad" not in dict(made) and (6, 5) in [aval.shape for _, aval in made]


def test_vmap_with_a_weight_for_each_item():
    (x, _, dy), weights = inputs((2, *TINY)), inputs((2, TINY[1]))[0]
    results = jax.jit(jax.vmap(with_gradients(rms_norm), (None, 0, 0)))(x[0], weights, dy)
    for item in range(2):
        assert_close([each[item] for each in results], norm_reference(x[0], weights[item], dy[item]))


def test_vmap_over_nothing():
    assert jax.vmap(softmax)(np.zeros((0, 8), f32)).shape == (0, 8)


def test_shard_map_sums_the_gradients_of_a_weight_that_the_shards_share():
    mesh, rows = jax.sharding.Mesh(jax.devices()[:2], ("rows",)), jax.P("rows")
    x, weight, dy = inputs((6, 16))
    check_softmax(jax.shard_map(softmax, mesh=mesh, in_specs=rows, out_specs=rows), x, dy)
    check_norm(jax.shard_map(rms_norm, mesh=mesh, in_specs=(rows, jax.P()), out_specs=rows), x, weight, dy)


def test_explicitly_sharded_operands_outside_shard_map():
    mesh = jax.sharding.AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))
    x = jax.ShapeDtypeStruct((2, 16), bf16, sharding=jax.NamedSharding(mesh, jax.P("x", None)))
    weight = jax.ShapeDtypeStruct((16,), bf16, sharding=jax.NamedSharding(mesh, jax.P("x")))
    with jax.sharding.use_abstract_mesh(mesh):
        results = jax.eval_shape(with_gradients(lambda x, weight: softmax(rms_norm(x, weight))), x, weight, x)
    assert [each.sharding.spec for each in results] == [x.sharding.spec, x.sharding.spec, weight.sharding.spec]


def test_the_gradient_of_the_weight_needs_no_large_float32_array():
    x, weight = spec((1 << 16, 4096), bf16), spec((4096,), f32)
    sizes = [aval.size for _, aval in made_by(with_gradients(rms_norm), x, weight, x) if aval.dtype == f32]
    assert weight.size < max(sizes) < x.size / 64


@pytest.mark.blackwell
def test_on_blackwell():
    x, weight, dy = inputs((1, 4099))
    both = with_gradients(functools.partial(rms_norm, arch="sm_100a"))
    one = functools.partial(softmax, arch="sm_100a")
    assert_close([one(x), *both(x, weight, dy)], softmax_reference(x) + norm_reference(x, weight, dy))
    kernels = mg.compile(one, x) + mg.compile(both, x, weight, dy)
    assert [(kernel.arch, bool(kernel.cubin)) for kernel in kernels] == [("sm_100a", True)] * 3


def test_a_second_derivative_is_refused():
    with pytest.raises(mg.KernelError, match="no second derivative"):
        jax.eval_shape(jax.hessian(lambda x: softmax(x)[0]), spec((8,)))


X, W = spec((4, 8)), spec((8,))


@pytest.mark.parametrize(
    ("function", "arrays", "options", "message"),
    [
        (softmax, [spec((4, 8), i32)], {}, r"bfloat16, float16 or float32, but x is int32\[4, 8\]"),
        (softmax, [spec(())], {}, "at least one axis"),
        (softmax, [[X]], {}, "takes arrays"),
        (softmax, [X], {"arch": "sm_80"}, "sm_80"),
        (softmax, [spec((0,))], {"arch": "sm_80"}, "sm_80"),
        (rms_norm, [X, spec((8,), i32)], {}, "bfloat16, float16 or float32"),
        (rms_norm, [X, spec((4,))], {}, "the weight is a vector as long as the last axis"),
        (rms_norm, [X, X], {}, "the weight is a vector"),
        (rms_norm, [X, None], {}, "takes arrays"),
        (rms_norm, [X, W, spec(())], {}, "cannot be traced"),
        (rms_norm, [X, W], {"eps": "1"}, "`eps` of `rms_norm` is a number"),
        (rms_norm, [X, W], {"eps": -1e-6}, "not negative"),
        (rms_norm, [X, W], {"eps": np.nan}, "a finite float32"),
    ],
)
def test_bad_operands_are_refused_at_the_callers_line(function, arrays, options, message):
    with refused(message):
        jax.eval_shape(lambda *arrays: function(*arrays, **options), *arrays)  # <-
