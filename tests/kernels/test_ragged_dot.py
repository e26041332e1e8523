import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.kernels import ragged_dot
from mosaicgpu.kernels.gemm.groups import group_bounds
from mosaicgpu.kernels.gemm.launch import Options
from mosaicgpu.kernels.gemm.problem import Tiling
from mosaicgpu.kernels.gemm.ragged import by_depth_groups, by_row_groups
from tests.kernels.product_support import assert_rounded, e4m3, integers, stored, two_device_mesh, wide
from tests.support import ARCHS, bf16, f16, f32, i32, refused, sized, spec, with_gradients


def groups_of(sizes):
    ends = np.cumsum(sizes)
    return [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]


def reference(x, w, sizes, d_out=None):
    """The result, and with `d_out`, the gradients too."""
    x, w = (np.asarray(each, f32) for each in (x, w))
    out, d_x, d_w = np.zeros((len(x), w.shape[2])), np.zeros(x.shape), np.zeros(w.shape)
    for group, rows in enumerate(groups_of(sizes)):
        out[rows] = x[rows] @ w[group]
        if d_out is not None:
            d_x[rows], d_w[group] = d_out[rows].astype(f32) @ w[group].T, x[rows].T @ d_out[rows].astype(f32)
    return out if d_out is None else (out, d_x, d_w)


def check_with_gradients(m, k, n, sizes, transpose_w=False, arch=None):
    x, w, d_out = integers((m, k), (len(sizes), k, n), (m, n))
    multiply = functools.partial(ragged_dot, group_sizes=np.int32(sizes), transpose_w=transpose_w, arch=arch)
    out, d_x, d_w = jax.jit(with_gradients(multiply))(x, stored(w, transpose_w), d_out)
    for found, exact in zip((out, d_x, stored(d_w, transpose_w)), reference(x, w, sizes, d_out), strict=True):
        assert_rounded(found, exact)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("transpose_w", sized([False], on_card=[False, True]))
def test_empty_and_unaligned_groups_and_rows_after_the_last(transpose_w, arch):
    check_with_gradients(150, 40, 27, [0, 67, 0, 1, 70, 0], transpose_w, arch)


def test_weights_stored_transposed():
    check_with_gradients(20, 16, 24, [13, 7], transpose_w=True)


@pytest.mark.card
@pytest.mark.parametrize(
    ("m", "k", "n", "groups"), [(8192, 1024, 2048, 16), (5001, 1001, 777, 7), (300, 2048, 1024, 256), (1, 1, 1, 1)]
)
def test_large_products(m, k, n, groups):
    random = np.random.default_rng(0)
    check_with_gradients(m, k, n, random.multinomial(m, random.dirichlet([0.5] * groups)))


def test_one_program_serves_any_sizes():
    """Negative sizes count as 0, and groups end with the rows, even where the sum of the sizes overflows."""
    (x, w), multiply = integers((40, 16), (3, 16, 8)), jax.jit(ragged_dot)
    cases = {(0, 0, 0): (0, 0, 0), (0, 0, 40): (0, 0, 40), (-5, 30, 30): (0, 30, 10), (3, 2**31 - 1, 9): (3, 37, 0)}
    for sizes, meant in cases.items():
        assert_rounded(multiply(x, w, np.int32(sizes)), reference(x, w, meant))


def test_bounds_do_not_wrap_around():
    assert group_bounds(jnp.full(9, 2**30, i32), 2**30).tolist() == [0] + [2**30] * 9
    assert group_bounds(jnp.full(3, 100, jnp.int8), 250).tolist() == [0, 100, 200, 250]


def test_it_agrees_with_jax():
    (x, w), sizes = integers((40, 16), (3, 16, 8)), np.int32([9, 0, 22])
    assert_rounded(ragged_dot(x, w, sizes), wide(jax.lax.ragged_dot(x.astype(f32), w.astype(f32), sizes)))


def test_a_nan_stays_in_its_own_group():
    (x, w, d_out), sizes = integers((20, 16), (3, 16, 8), (20, 8)), np.int32([5, 5, 5])
    x[5:10] = d_out[5:10] = w[1] = x[15:] = d_out[15:] = np.nan
    results = jax.jit(with_gradients(lambda x, w: ragged_dot(x, w, sizes)))(x, w, d_out)
    for found, exact in zip(results, reference(x, w, sizes, d_out), strict=True):
        np.testing.assert_array_equal(wide(found), exact)


@pytest.mark.parametrize(
    ("tile", "arch"),
    [
        (Tiling(128, 128, 64, 3, cluster=2, band=2, blocks=2, side_by_side=True), "sm_90a"),
        (Tiling(64, 128, 64, 3, cluster=2, band=2, blocks=2, swapped=True), "sm_90a"),
        pytest.param(Tiling(128, 128, 64, 3, cluster=2, band=2, blocks=2), "sm_100a", marks=pytest.mark.blackwell),
    ],
)
def test_blocks_that_work_through_many_tiles(tile, arch):
    (x, w, d_out), sizes = integers((330, 72), (3, 72, 136), (330, 136)), [270, 0, 30]
    bounds, options = group_bounds(np.int32(sizes), len(x)), Options.on_card(arch, bf16, tiling=tile)
    out, _, d_w = reference(x, w, sizes, d_out)
    assert_rounded(jax.jit(by_row_groups, static_argnums=3)(x, w, bounds, options), out)
    assert_rounded(jax.jit(by_depth_groups, static_argnums=3)(x, d_out, bounds, options), d_w)


@pytest.mark.parametrize(("dtype", "result"), [(e4m3, bf16), (jnp.int8, i32)])
def test_eight_bit_types(dtype, result):
    (x, w), sizes = integers((20, 40), (2, 40, 24), dtype=dtype), np.uint8([13, 7])
    assert_rounded(ragged_dot(x, w, sizes), reference(x, w, [13, 7]), result)


@pytest.mark.parametrize(("m", "k", "n", "groups"), [(0, 8, 8, 2), (8, 0, 8, 2), (8, 8, 0, 2), (8, 8, 8, 0)])
def test_an_empty_axis_gives_zeros(m, k, n, groups):
    check_with_gradients(m, k, n, [m // 2] * groups)


def test_a_cotangent_beyond_the_range_of_f16():
    x, w = np.ones((8, 8), f16), np.full((1, 8, 8), 2.0**-7, f16)
    d_x = jax.jit(jax.grad(lambda x: ragged_dot(x, w, np.int32([8]), out_dtype=f32).sum() * 2.0**17))(x)
    assert_rounded(d_x, np.full((8, 8), 2.0**13), f16)


def test_very_wide_weights_with_64_bit_mode_and_strict_types():
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"):
        out = jax.eval_shape(ragged_dot, spec((1, 8), bf16), spec((1, 8, 2**27), bf16), spec((1,), jnp.int64))
    assert out.shape == (1, 2**27)


def test_a_second_derivative():
    (x, w, direction), sizes = integers((8, 8), (2, 8, 8), (2, 8, 8)), np.int32([3, 5])

    def slope(x):
        return (jax.grad(lambda w: ragged_dot(x, w, sizes).sum())(w) * direction).sum()

    assert_rounded(jax.jit(jax.grad(slope))(x), reference(np.ones((8, 8)), direction.mT, sizes))


def test_vmap_in_shard_map_with_weights_that_all_share():
    (x, w, d_out), rows = integers((4, 20, 16), (2, 16, 8), (4, 20, 8)), jax.P("x")
    sizes = np.int32([[13, 7], [0, 20], [5, 5], [20, 0]])
    mapped = jax.vmap(ragged_dot, (0, None, 0))
    sharded = jax.shard_map(mapped, mesh=two_device_mesh(), in_specs=(rows, jax.P(), rows), out_specs=rows)
    results = jax.jit(with_gradients(lambda x, w: sharded(x, w, sizes)))(x, w, d_out)
    out, d_x, d_w = map(np.stack, zip(*map(reference, x, [w] * 4, sizes, d_out), strict=True))
    for found, exact in zip(results, (out, d_x, d_w.sum(axis=0)), strict=True):
        assert_rounded(found, exact)


def test_no_spills_and_no_serialised_wgmma():
    x, w, sizes = spec((16384, 4096), bf16), spec((16, 4096, 4096), bf16), spec((16,), i32)
    kernels = mg.compile(
        lambda x, w, sizes: jax.jit(with_gradients(lambda x, w: ragged_dot(x, w, sizes)))(x, w, x), x, w, sizes
    )
    assert [(kernel.spill_bytes, kernel.warnings) for kernel in kernels] == [(0, ())] * 3


X, W, SIZES = spec((8, 16), bf16), spec((2, 16, 8), bf16), spec((2,), i32)


@pytest.mark.parametrize(
    ("x", "w", "sizes", "options", "message"),
    [
        (spec(X.shape), spec(W.shape), SIZES, {}, "both bfloat16, both float16"),
        (X, X, SIZES, {}, "two, three and one axes"),
        (X, W, SIZES, {"transpose_w": True}, "the inner dimensions are equal"),
        (X, W, spec((3,), i32), {}, r"each group has one matrix, but .* group_sizes is int32\[3\]"),
        (X, W, spec((2,), f32), {}, "the sizes are integers"),
        (X, W, [3, 5], {}, "takes arrays"),
        (X, W, SIZES, {"out_dtype": bool}, "The result of `ragged_dot`"),
    ],
)
def test_bad_arguments_are_refused_at_the_callers_line(x, w, sizes, options, message):
    with refused(message):
        jax.eval_shape(lambda *arrays: ragged_dot(*arrays, **options), x, w, sizes)  # <-
