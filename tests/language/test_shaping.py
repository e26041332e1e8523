"""Reshapes, transposes, slices, concatenations and bitcasts of values."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.support import WARPS, bf16, coalesced, compiled, examples, f32, i32, op_names, refused, reshapes, run, spec


def check(data, shape, ours, numpys=None):
    """Runs a function of one array in a generated layout and type."""
    dtype, warps = data.draw(testing.dtypes()), data.draw(WARPS)
    layout, x = data.draw(testing.layouts(shape, warps=warps)), testing.random_array(shape, dtype)
    expected = np.asarray((numpys or ours)(x))

    def body(x, out):
        out[...] = ours(x.load(layout)).astype(f32 if dtype.kind == "V" else dtype)

    expected = expected.astype(f32) if dtype.kind == "V" else expected
    assert_same(run(body, spec(expected.shape, expected.dtype), x, warps=warps), expected)


@examples(20, on_card=40)
@given(st.data())
def test_reshapes_and_transposes(data):
    shape = data.draw(testing.shapes(ranks=(1, 2, 3, 4), max_size=2048))
    axes, new = data.draw(st.permutations(range(len(shape)))), data.draw(reshapes(shape))
    check(data, shape, lambda x: x.transpose(axes).reshape(new).T)


@st.composite
def indices(draw, extent):
    size = draw(st.sampled_from([n for n in range(1, extent + 1) if extent % n == 0]))
    first = size * draw(st.integers(0, extent // size - 1))
    anywhere = st.slices(extent).filter(lambda entry: len(range(extent)[entry]))
    return draw(st.one_of(st.just(slice(first, first + size)), anywhere, st.integers(-extent, extent - 1)))


@examples(40, on_card=80)
@given(st.data())
def test_static_indices_mean_what_numpys_do(data):
    shape = data.draw(testing.shapes(max_size=1024))
    index = [data.draw(indices(extent)) for extent in shape]
    index.insert(data.draw(st.integers(0, len(index))), None)
    check(data, shape, lambda x: x[tuple(index)])


@examples(20, on_card=40)
@given(st.data())
def test_pieces_concatenate_in_any_order(data):
    shape = data.draw(testing.shapes(max_size=1024))
    axis = data.draw(st.integers(0, len(shape) - 1))
    cuts = sorted({0, shape[axis], *data.draw(st.lists(st.sampled_from([shape[axis] // d for d in (2, 3, 4)])))})
    spans = data.draw(st.permutations([(slice(None),) * axis + (slice(a, b),) for a, b in itertools.pairwise(cuts)]))
    layout = data.draw(st.one_of(st.none(), testing.layouts(shape, warps=1)))
    check(
        data,
        shape,
        lambda x: mg.concatenate([x[span] for span in spans], axis, layout=layout),
        lambda x: np.concatenate([x[span] for span in spans], axis),
    )


def packed(x):
    """The bytes that an array has in memory."""
    raw = x.view(np.uint8)
    return raw[..., ::2] & 15 | raw[..., 1::2] << 4 if x.dtype in (jnp.int4, jnp.uint4, jnp.float4_e2m1fn) else raw


NUMBERS = testing.dtypes(wide=True).filter(lambda dtype: dtype.kind != "b")


@examples(30, on_card=60)
@given(st.data())
def test_bitcasts_keep_the_bytes(data):
    shape = (*data.draw(testing.shapes(ranks=(0, 1), max_size=24)), data.draw(st.sampled_from([16, 48, 64])))
    old, new, layout = data.draw(NUMBERS), data.draw(NUMBERS), data.draw(testing.layouts(shape))
    x = testing.random_array(shape, old)

    def body(x, out):
        cast = x.load(layout).bitcast(new)
        assert cast.dtype == new
        out.bitcast(new)[...] = cast

    with jax.enable_x64(old.itemsize == 8):
        assert_same(run(body, spec(packed(x).shape, np.uint8), x), packed(x))


def test_alternate_half_bytes_are_not_taken_for_bytes():
    def shuffled(x):
        return x.reshape(128, 4, 2).transpose(0, 2, 1)[::-1]

    def body(x, out):
        out[...] = shuffled(x.load(mg.Layout.strided(x.shape, vector=8))).astype(np.uint8)

    x = testing.random_array((128, 8), jnp.uint4)
    assert_same(run(body, spec((128, 2, 4), np.uint8), x), shuffled(x).astype(np.uint8))


def test_what_lines_up_with_the_layout_moves_nothing():
    def body(x, out):
        v = x.load(mg.Layout.wgmma())
        swapped = mg.concatenate([v[:, 64:], v[:, :64]], axis=1)
        out[...] = swapped.reshape(4, 16, 128).transpose(2, 0, 1).reshape(128, 64).bitcast(i32)

    x = testing.random_array((64, 128), f32)
    kernel = compiled(body, spec((128, 64), i32), x)
    assert (kernel.shared_bytes, kernel.ptx.count("shfl")) == (0, 1)
    assert_same(run(body, spec((128, 64), i32), x), np.roll(x, 64, 1).T.view(np.int32))


def test_halves_and_alternate_columns_of_a_row_stay_in_its_warp():
    def body(x, out):
        v = x[...]
        out[0], out[1] = v[:, :64] - v[:, 64:], v[:, ::2] - v[:, 1::2]

    x = np.random.default_rng(0).normal(size=(16, 128)).astype(f32)
    assert compiled(body, spec((2, 16, 64)), x).shared_bytes == 0
    assert_same(run(body, spec((2, 16, 64)), x), np.stack([x[:, :64] - x[:, 64:], x[:, ::2] - x[:, 1::2]]))


def test_a_concatenation_takes_the_layout_that_it_meets():
    def body(x, out):
        v = x[...]
        out[...] = v + mg.concatenate([-v[:, 32:], v[:, :32]], 1)

    x = testing.random_array((8, 64), i32)
    assert compiled(body, spec(x.shape, i32), x).shared_bytes == 0
    assert_same(run(body, spec(x.shape, i32), x), x + np.concatenate([-x[:, 32:], x[:, :32]], 1))


def test_threads_that_a_small_operand_leaves_idle_share_the_other_axes():
    def body(x, lengths, out):
        v = x.load(mask=mg.iota(x.shape, 1) < lengths[...][:, None])
        assert len(v.layout.offsets(v.shape)) == v.size // 128
        out[...] = v

    x, lengths = testing.random_array((4, 256), i32), np.array([0, 7, 200, 256], i32)
    assert_same(run(body, spec(x.shape, i32), x, lengths), x * (np.arange(256) < lengths[:, None]))


def test_reshaped_and_transposed_iotas_still_take_the_layout_that_they_meet():
    def body(x, out):
        out[...] = x.load(mg.Layout.wgmma()) + mg.iota(1024).reshape(16, 64).T

    x = np.ones((64, 16), i32)
    assert op_names(compiled(body, spec((64, 16), i32), x), "to_layout") == []
    assert_same(run(body, spec((64, 16), i32), x), x + np.arange(1024, dtype=i32).reshape(16, 64).T)


@pytest.mark.parametrize("dimensions", [(0, 2), (2, 0), (1, 2)])
def test_broadcast_in_dim(dimensions):
    shape = (8, 4, 16)
    x = testing.random_array([shape[d] for d in dimensions], i32)

    def body(x, out):
        out[...] = mg.broadcast_in_dim(x[...], shape, dimensions)

    assert_same(run(body, spec(shape, i32), x), jax.lax.broadcast_in_dim(x, shape, dimensions))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_stack_agrees_with_numpy_and_moves_nothing(axis):
    def body(x, out):
        v = x.load(mg.Layout.wgmma())
        out[...] = mg.stack([v, -v, mg.iota(v.shape, 1)], axis)

    x = np.arange(64 * 16, dtype=np.int32).reshape(64, 16)
    expected = np.stack([x, -x, x % 16], axis)
    np.testing.assert_array_equal(run(body, expected, x), expected)
    assert compiled(body, expected, x).shared_bytes == 0


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda v: v.reshape(7, -1), r"cannot be reshaped to \(7, -1\)"),  # <-
        (lambda v: v.reshape(-1, -1), "cannot be reshaped"),  # <-
        (lambda v: v.transpose(0, 0), "no permutation of 2 axes"),  # <-
        (lambda v: v[64], "index 64 is outside axis 0"),  # <-
        (lambda v: v[5:5], "is empty"),  # <-
        (lambda v: v[::0], "step cannot be 0"),  # <-
        (lambda v: v[mg.block_index(0)], "only static indices"),  # <-
        (lambda v: (v > 0).bitcast(np.int8), "bool has no fixed bits"),  # <-
        (lambda v: v[:, :3].astype(bf16).bitcast(f32), "does not divide into whole elements of float32"),  # <-
        (lambda v: mg.concatenate([v, v[:, :32]]), "cannot be joined along axis 0"),  # <-
        (lambda v: mg.concatenate([v, v.T]), "layouts of these values do not match"),  # <-
        (lambda v: mg.concatenate(v), "a list of one or more values"),  # <-
        (lambda v: mg.broadcast_in_dim(v, (64, 2, 64), (0,)), "one axis for each"),  # <-
        (lambda v: mg.broadcast_in_dim(v, (64, 2, 64), (0, 1)), "do not broadcast"),  # <-
        (lambda v: mg.stack([v, v[0]]), "values of one shape"),  # <-
        (lambda v: mg.stack(v), "takes a list"),  # <-
        (lambda v: mg.stack([v], 3), "axis 3|Axis 3"),  # <-
        (lambda v: mg.iota(v.shape), "needs the axis"),  # <-
        (lambda v: mg.iota(jnp.int32, v.shape, 1), "takes the shape first"),  # <-
        (lambda v: mg.exp(v, approx="False"), "`approx` must be a Python bool"),  # <-
        (lambda v: v.astype(jnp.int4) + v, "int4 and float32 do not promote"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(compute, message):
    with refused(message):
        compiled(lambda x, out: compute(coalesced(x)), spec((64, 64)), spec((64, 64)))
