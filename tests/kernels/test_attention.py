"""`attention` as its users call it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.kernels import attention
from tests.kernels.attention_support import NAMES, Sizes, assert_close, check, reference
from tests.support import bf16, examples, f16, f32, refused, sized, spec, with_gradients

TINY = Sizes(1, 5, 7, 2, 1, 8)
RAGGED = [
    (Sizes(2, 150, 70, 2, 1, 64), True, bf16),
    (Sizes(1, 70, 200, 4, 2, 128), False, f16),
    (Sizes(1, 1, 1, 1, 1, 3), False, bf16),
    (Sizes(1, 130, 257, 1, 1, 256), True, f16),
    (Sizes(2, 1, 3000, 8, 2, 128), False, bf16),
    (Sizes(3, 1000, 77, 5, 5, 80), False, f16),
    (Sizes(2, 1111, 1111, 6, 2, 128), True, bf16),
    (Sizes(2, 700, 1300, 3, 3, 200), False, bf16),
]


def elements(jaxpr):
    """Of all the arrays that it makes."""
    own = sum(variable.aval.size for equation in jaxpr.eqns for variable in equation.outvars)
    return own + sum(map(elements, jax.extend.core.subjaxprs(jaxpr)))


def causal(is_causal=True, **options):
    return functools.partial(attention, is_causal=is_causal, **options)


@pytest.mark.parametrize(("is_causal", "scale"), [(False, None), (True, -0.3)])
def test_the_reference_has_the_meaning_of_jax_attention(is_causal, scale, simulated):
    attend = functools.partial(jax.nn.dot_product_attention, is_causal=is_causal, scale=scale)
    inputs = Sizes(2, 9, 6, 6, 2, 5).inputs(f32)
    expected = reference(*inputs, is_causal, scale)
    for found, (exact, _) in zip(jax.jit(with_gradients(attend))(*inputs), expected, strict=True):
        np.testing.assert_allclose(found, exact, atol=1e-5)


@pytest.mark.parametrize("number", range(4), ids=NAMES)
def test_the_bound_lets_no_lost_key_or_query_through(number):
    q, k, v, d_out = Sizes(1, 300, 300, 1, 1, 64).inputs()
    expected = reference(q, k, v, d_out)[number : number + 1]
    assert_close([expected[0][0].astype(bf16)], expected)
    wrong = reference(q, k[:, 1:], v[:, 1:], d_out) if number < 2 else reference(q[:, 1:], k, v, d_out[:, 1:])
    with pytest.raises(AssertionError, match="times its bound"):
        assert_close([wrong[number][0].astype(bf16)], expected)


@pytest.mark.parametrize(("sizes", "is_causal", "dtype"), sized(RAGGED[:3], on_card=RAGGED), ids=str)
def test_results_and_gradients(sizes, is_causal, dtype):
    check(causal(is_causal), sizes.inputs(dtype), is_causal=is_causal)


@pytest.mark.card
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("dtype", [bf16, f16])
@examples(8)
@given(data=st.data())
def test_any_shape(is_causal, dtype, data):
    lengths = st.integers(1, 130) | st.integers(131, 1500)
    batch, kv_heads, group = (data.draw(st.integers(1, 3)) for _ in range(3))
    depth = data.draw(st.sampled_from([64, 128, 256]) | st.integers(1, 256))
    sizes = Sizes(batch, data.draw(lengths), data.draw(lengths), kv_heads * group, kv_heads, depth)
    check(causal(is_causal), sizes.inputs(dtype), is_causal=is_causal)


@pytest.mark.card
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("dtype", [bf16, f16])
@pytest.mark.parametrize(
    "sizes",
    [
        Sizes(2, 2, 6, 2, 2, 64),
        Sizes(2, 1024, 1024, 4, 4, 64),
        Sizes(2, 778, 1302, 8, 2, 128),
        Sizes(1, 1000, 1000, 2, 2, 256),
    ],
    ids=str,
)
def test_the_error_is_at_most_twice_that_of_cudnn(sizes, is_causal, dtype):
    """cuDNN has no gradient for odd lengths."""
    inputs = sizes.inputs(dtype)
    cudnn = functools.partial(jax.nn.dot_product_attention, is_causal=is_causal, implementation="cudnn")
    ours, theirs = (jax.jit(with_gradients(attend))(*inputs) for attend in (causal(is_causal), cudnn))
    for name, *found, (exact, _) in zip(NAMES, ours, theirs, reference(*inputs, is_causal), strict=True):
        error, peers = (abs(np.asarray(x, np.float64) - exact) for x in found)
        assert error.max() <= 2 * peers.max(), name
        assert np.linalg.norm(error) <= 2 * np.linalg.norm(peers), name


@pytest.mark.parametrize("scale", [-0.7, 0, *sized([], on_card=[1, 1e-35, np.float32(2.5), 1e3])])
def test_any_scale(scale):
    check(causal(scale=scale), TINY.inputs()[: sized(3, on_card=4)], is_causal=True, scale=scale)


@pytest.mark.parametrize("shift", [-60, 60])
def test_scores_far_from_zero(shift):
    """Keys past the edge are zeros, whose scores of 0 would outweigh all others, or overflow the backward pass."""
    q, k, v, d_out = TINY.inputs()
    q[..., 0], k[..., 0] = 8, shift
    check(attention, [q, k, v, d_out])


@pytest.mark.parametrize("low", [-np.inf, -3e37, -1e30])
def test_keys_that_a_huge_negative_score_hides(low):
    """They fill whole steps, and whole parts of a split."""
    q, k, v, d_out = Sizes(1, 4, 1200, 1, 1, 8).inputs()
    q[..., 0], k[:, 300:, :, 0] = abs(q[..., 0]) + 1, low
    with jax.numpy_rank_promotion("raise"):
        assert_close([attention(q, k, v)], reference(q, k[:, :300], v[:, :300], d_out))


def test_causal_keys_past_the_last_query_are_not_read():
    q, k, v, d_out = TINY.inputs()
    expected = reference(q, k, v, d_out, is_causal=True)
    k[:, TINY.queries :] = v[:, TINY.queries :] = np.nan
    assert_close(jax.jit(with_gradients(causal()))(q, k, v, d_out), expected)


def test_a_nan_stays_in_its_own_row():
    q, k, v, _ = TINY.inputs()
    q[0, 3, 1, 2] = np.nan
    is_nan = np.isnan(np.asarray(attention(q, k, v), np.float32))
    assert is_nan[0, 3, 1].all() and is_nan.sum() == TINY.depth


def test_there_need_be_no_batch():
    check(attention, [x[0] for x in TINY.inputs()])


@pytest.mark.parametrize("axis", ["batch", "queries", "keys", "depth"])
def test_an_empty_axis_gives_zeros(axis):
    inputs = TINY._replace(**{axis: 0}).inputs()
    for found, like in zip(with_gradients(attention)(*inputs), [inputs[0], *inputs], strict=False):
        assert (found.shape, found.dtype) == (like.shape, bf16) and not np.asarray(found).any()


def test_vmap_with_keys_that_the_items_share():
    q, k, v, d_out = TINY._replace(batch=3, heads=4, kv_heads=2).inputs()
    mapped = with_gradients(jax.vmap(causal(), (1, None, None), 1))
    arguments = q.swapaxes(0, 1), k[0], v[0], d_out.swapaxes(0, 1)
    out, dq, dk, dv = jax.jit(mapped)(*arguments)
    expected = reference(q, k[[0, 0, 0]], v[[0, 0, 0]], d_out, is_causal=True)
    expected[2:] = [(exact.sum(axis=0), size.sum(axis=0)) for exact, size in expected[2:]]
    assert_close([out.swapaxes(0, 1), dq.swapaxes(0, 1), dk, dv], expected)


def test_vmap_does_not_copy_keys_that_the_items_share():
    q, k = spec((256, 128, 8, 64), bf16), spec((1 << 20, 2, 64), bf16)
    assert elements(jax.make_jaxpr(jax.vmap(attention, (0, None, None)))(q, k, k).jaxpr) < 16 * k.size


def test_vmap_within_vmap_of_the_gradient():
    inputs = TINY._replace(batch=4).inputs()
    results = jax.jit(jax.vmap(jax.vmap(with_gradients(attention))))(*(x.reshape(2, 2, *x.shape[1:]) for x in inputs))
    assert_close([x.reshape(4, *x.shape[2:]) for x in results], reference(*inputs))


def test_vmap_over_nothing():
    assert jax.vmap(attention)(*TINY._replace(batch=0).inputs()[:3]).shape == (0, 5, 2, 8)


def test_shard_map_with_keys_that_the_shards_share():
    devices = jax.devices()[:2]
    mesh, heads, whole = jax.sharding.Mesh(devices, ("heads",)), jax.P(None, None, "heads"), jax.P()
    sharded = jax.shard_map(causal(), mesh=mesh, in_specs=(heads, whole, whole), out_specs=heads)
    check(sharded, TINY.inputs(), is_causal=True)


def test_explicitly_sharded_operands_outside_shard_map():
    mesh = jax.sharding.AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))
    sharding = jax.NamedSharding(mesh, jax.P("x", None, None, None))
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in TINY._replace(batch=2).specs()]
    with jax.sharding.use_abstract_mesh(mesh):
        assert [x.sharding.spec for x in jax.eval_shape(with_gradients(attention), *specs)] == [sharding.spec] * 4


def test_under_checkpoint():
    check(jax.checkpoint(attention), TINY.inputs())


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("heads", [(1, 1), (8, 2)])
def test_memory_is_linear_in_the_length(heads, is_causal):
    specs = Sizes(1, 1 << 17, 1 << 17, *heads, 64).specs()
    assert 4 < elements(jax.make_jaxpr(with_gradients(causal(is_causal)))(*specs).jaxpr) / specs[0].size < 32


def test_on_blackwell_it_says_that_it_is_for_hopper():
    with refused("`attention` is for Hopper .* no kernel for sm_100a", mg.TargetError):
        attention(*TINY.inputs()[:3], arch="sm_100a")  # <-


Q, K = spec((2, 8, 4, 64), bf16), spec((2, 16, 2, 64), bf16)


@pytest.mark.parametrize(
    ("q", "k", "v", "options", "message"),
    [
        (spec(Q.shape), spec(K.shape), spec(K.shape), {}, r"all are bfloat16 or all are float16, but q is float32\[2"),
        (Q, K, spec(K.shape, f16), {}, "all are bfloat16 or all are float16"),
        (Q, spec(K.shape[1:], bf16), spec(K.shape[1:], bf16), {}, "all have four axes, or three"),
        (Q, K, Q, {}, "keys and values have one shape"),
        (spec((3, 8, 4, 64), bf16), K, K, {}, "one batch and one depth"),
        (spec((2, 8, 4, 32), bf16), K, K, {}, "one batch and one depth"),
        (K, Q, Q, {}, "the heads of k divide those of q"),
        (*[spec((1, 8, 1, 264), bf16)] * 3, {}, "the depth is at most 256"),
        (spec((2, 1 << 31, 4, 64), bf16), K, K, {}, "no axis is longer than 2\\^30"),
        (spec(jax.export.symbolic_shape("2, n, 4, 64"), bf16), K, K, {}, "only an axis that `jax.vmap` maps"),
        (Q, K, K, {"is_causal": 0.125}, "`is_causal` of `attention` is a bool, but got 0.125"),
        (Q, K, K, {"scale": True}, "`scale` of `attention` is a number"),
        (Q, K, None, {}, "takes arrays"),
        (Q, K, K, {"scale": "1"}, "`scale` of `attention` is a number"),
        (Q, K, K, {"scale": np.ones(2)}, "`scale` of `attention` is a number"),
        (Q, K, K, {"scale": np.nan}, "at most 2\\^100"),
        (Q, K, K, {"is_causal": np.ones((8, 16), bool)}, "`is_causal` of `attention` is a bool"),
    ],
)
def test_bad_operands_are_refused_at_the_callers_line(q, k, v, options, message):
    with refused(message):
        jax.eval_shape(lambda *x: attention(*x, **options), q, k, v)  # <-


def test_a_second_derivative_is_refused():
    def loss(q):
        return attention(q, q, q).sum()

    with pytest.raises(mg.KernelError, match="`attention` has no second derivative"):
        jax.eval_shape(jax.grad(lambda q: jax.grad(loss)(q).sum()), Q)


def test_a_traced_scale_is_refused():
    with refused("`scale` of `attention` is built into its kernels"):
        jax.eval_shape(lambda q, k, s: attention(q, k, k, scale=s), Q, K, jnp.float32(1))  # <-
