import dataclasses
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.kernels import matmul
from mosaicgpu.runtime import devices
from tests.kernels.product_support import ORDERS, assert_rounded, e4m3, e5m2, integers, stored, two_device_mesh, wide
from tests.support import (
    ALL_FLAGS,
    ARCHS,
    EACH_PAIR_OF_FLAGS,
    bf16,
    f16,
    f32,
    i32,
    refused,
    sized,
    small_integers,
    spec,
    with_gradients,
)

each_arch = pytest.mark.parametrize("arch", ARCHS)


def check_exact(m, n, k, dtype=bf16, transpose_a=False, transpose_b=False, arch=None):
    a, b = integers((m, k), (k, n), dtype=dtype)
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    result = matmul(stored(a, transpose_a), stored(b, transpose_b), **flags, arch=arch)
    assert_rounded(result, a.astype(f32) @ b.astype(f32), dtype)


@each_arch
@pytest.mark.parametrize(("transpose_a", "transpose_b", "ragged"), sized(EACH_PAIR_OF_FLAGS, on_card=ALL_FLAGS))
def test_every_order(transpose_a, transpose_b, ragged, arch):
    shape, dtype = ((131, 77, 203), f16) if ragged else ((64, 128, 128), bf16)
    check_exact(*shape, dtype, transpose_a, transpose_b, arch)


@each_arch
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 300, 8), (300, 1, 70), (8, 8, 1100), (0, 8, 8), (8, 0, 8), (8, 8, 0)])
def test_ragged_tiny_and_empty_shapes(shape, arch):
    check_exact(*shape, arch=arch)


def test_a_stride_that_rules_tma_out_is_padded():
    check_exact(128, 64, 255)


def test_ragged_edges_need_no_padding():
    def pads(k):
        return " pad[" in str(jax.make_jaxpr(matmul)(spec((1001, k), bf16), spec((k, 328), bf16)))

    assert (pads(200), pads(201)) == (False, True)


@each_arch
@pytest.mark.parametrize("dtype", [bf16, f16])
def test_sums_are_taken_in_float32_and_rounded_once(dtype, arch):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype(dtype) for shape in ((16, 2048), (2048, 64)))
    half_a_step = float(jnp.finfo(dtype).eps) / 2
    np.testing.assert_allclose(wide(matmul(a, b, arch=arch)), wide(a) @ wide(b), rtol=half_a_step, atol=1e-3)


@pytest.mark.card
@each_arch
@pytest.mark.parametrize(
    "shape",
    [(4096, 4096, 1024), (4000, 5000, 3000), (128, 8192, 4096), (1500, 1500, 1501), (16, 28672, 1024), (70, 90, 70001)],
    ids=str,
)
def test_large_products(shape, arch):
    check_exact(*shape, arch=arch)


@each_arch
@pytest.mark.parametrize(
    ("a_type", "b_type", "out_dtype", "result", "order"),
    [
        (e4m3, e5m2, None, bf16, (False, True)),
        (jnp.int8, jnp.uint8, None, i32, (True, False)),
        (f16, f16, e4m3, e4m3, (False, False)),
        *sized([], on_card=[(e5m2, e4m3, f32, f32, (True, True)), (jnp.int8, jnp.int8, f16, f16, (False, True))]),
    ],
)
def test_types(a_type, b_type, out_dtype, result, order, arch):
    a, b = small_integers((37, 150), a_type), small_integers((150, 70), b_type, 1)
    flags = dict(zip(("transpose_a", "transpose_b"), order, strict=True))
    found = matmul(stored(a, order[0]), stored(b, order[1]), **flags, out_dtype=out_dtype, arch=arch)
    assert_rounded(found, wide(a) @ wide(b), result)


def test_the_highest_precision_keeps_the_bits_that_fp8_sums_lose():
    """After a first product of 2^16, the tensor cores drop every later one, since each is under 2^-13 of the sum."""
    a = np.ones((16, 384), e4m3)
    a[:, :128], a[:, 0] = 0, 256
    fast, precise = (matmul(a, a, transpose_b=True, out_dtype=f32, precision=p) for p in (None, "highest"))
    assert (precise == 2**16 + 256).all() and (fast == 2**16).all()
    with jax.default_matmul_precision("highest"):
        assert (matmul(a, a, transpose_b=True, out_dtype=f32) == precise).all()


@each_arch
@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((2, 1), (3,)), ((3,), ()), *sized([], on_card=[((), (5,)), ((300,), (300,))])], ids=str
)
def test_batches_broadcast(a_batch, b_batch, arch):
    a, b = integers((*a_batch, 9, 24), (*b_batch, 24, 40))
    assert_rounded(matmul(a, b, arch=arch), wide(a) @ wide(b))


def test_an_empty_batch():
    assert matmul(*integers((0, 1, 4, 8), (3, 8, 8))).shape == (0, 3, 4, 8)


@each_arch
def test_an_epilogue_with_arguments_that_broadcast_in_every_way(arch):
    a, b, bias, gate, rest = integers((2, 19, 24), (24, 70), (70,), (2, 19, 1), (19, 70))

    def epilogue(sums, bias, gate, rest, scale):
        return jax.nn.relu(sums + bias) * gate * scale + rest

    found = matmul(a, b, epilogue=epilogue, epilogue_args=(bias, gate, rest, 0.5), arch=arch)
    assert_rounded(found, np.maximum(wide(a) @ wide(b) + wide(bias), 0) * wide(gate) / 2 + wide(rest))


def test_an_epilogue_sees_the_unrounded_sums():
    a, b = np.random.default_rng(0).normal(size=(2, 40, 40)).astype(bf16)
    found = matmul(a, b, epilogue=lambda sums: jnp.sin(8 * sums), out_dtype=f32)
    np.testing.assert_allclose(found, np.sin(8 * wide(a) @ wide(b)), atol=1e-4)


def test_an_approximate_epilogue():
    (a, b), multiply = integers((9, 8), (8, 16)), functools.partial(matmul, epilogue=jnp.tanh, approx=True)
    np.testing.assert_allclose(multiply(a, b, out_dtype=f32), np.tanh(wide(a) @ wide(b)), rtol=2**-11)
    assert "tanh.approx" in mg.compile(multiply, a, b)[0].ptx


def test_an_epilogue_is_taken_as_it_is_at_each_call():
    @dataclasses.dataclass
    class Scaled:
        factor: float

        def __call__(self, sums):
            return sums * self.factor

    (a, b), scaled = integers((9, 8), (8, 16)), Scaled(2.0)
    for scaled.factor in (2.0, 3.0):
        assert_rounded(matmul(a, b, epilogue=scaled), wide(a) @ wide(b) * scaled.factor)


def test_numbers_in_an_epilogue_keep_jaxs_types():
    def scaled(a, scale):
        return matmul(a, a, epilogue=lambda sums, scale: sums.astype(f16) * scale, epilogue_args=[scale])

    a = spec((8, 8), jnp.int8)
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(lambda a: scaled(a, 0.5), a).dtype == f16
    with jax.enable_x64():
        assert jax.eval_shape(scaled, a, 0.5).dtype == f32  # A traced number is an array like any other.


def test_an_epilogue_that_converts_decides_the_type():
    a, b, scale = *integers((9, 32), (32, 16), dtype=np.int8), np.arange(16, dtype=np.float32)
    assert_rounded(matmul(a, b, epilogue=jnp.multiply, epilogue_args=[scale]), wide(a) @ wide(b) * scale, f32)


def test_an_epilogue_applies_to_empty_sums_too():
    assert_rounded(matmul(*integers((3, 0), (0, 4)), epilogue=jnp.exp), np.ones((3, 4)))


@pytest.mark.parametrize(("transpose_a", "transpose_b"), sized(ORDERS[1:3], on_card=ORDERS))
def test_gradients_sum_over_what_was_broadcast(transpose_a, transpose_b):
    a, b, d_out = integers((2, 1, 9, 16), (2, 16, 24), (2, 2, 9, 24))
    multiply = functools.partial(matmul, transpose_a=transpose_a, transpose_b=transpose_b)
    _, d_a, d_b = jax.jit(with_gradients(multiply))(stored(a, transpose_a), stored(b, transpose_b), d_out)
    assert_rounded(stored(d_a, transpose_a), np.einsum("ijmn,jkn->imk", wide(d_out), wide(b))[:, None])
    assert_rounded(stored(d_b, transpose_b), np.einsum("imk,ijmn->jkn", wide(a)[:, 0], wide(d_out)))


@pytest.mark.parametrize(
    ("dtype", "arch"), [(bf16, "sm_90a"), pytest.param(e4m3, "sm_100a", marks=pytest.mark.blackwell)]
)
def test_gradients_through_an_epilogue(dtype, arch):
    (a, b), bias, d_out = (
        integers((9, 16), (16, 24), dtype=dtype),
        np.arange(24.0, dtype=f32) - 9.5,
        np.ones((9, 24), bf16),
    )

    def layer(a, b, bias):
        return matmul(a, b, epilogue=lambda sums, bias: jax.nn.relu(sums + bias), epilogue_args=[bias], arch=arch)

    out, d_a, d_b, d_bias = jax.jit(with_gradients(layer))(a, b, bias, d_out)
    before = wide(a) @ wide(b) + bias
    assert_rounded(out, np.maximum(before, 0))
    assert_rounded(d_a, (before > 0) @ wide(b).T, dtype)
    assert_rounded(d_b, wide(a).T @ (before > 0), dtype)
    assert_rounded(d_bias, (before > 0).sum(axis=0), f32)


@pytest.mark.parametrize(("weight", "cotangent"), [(2.0**-7, 2.0**17), (2.0**10, 2.0**-27)])
def test_a_cotangent_beyond_the_range_of_f16(weight, cotangent):
    a, b = np.ones((8, 8), f16), np.full((8, 8), weight, f16)
    d_a = jax.jit(jax.grad(lambda a: matmul(a, b, out_dtype=f32).sum() * cotangent))(a)
    assert_rounded(d_a, np.full((8, 8), 8 * weight * cotangent), f16)


def test_the_scales_of_an_integer_product_have_a_gradient():
    a, b = integers((9, 32), (32, 16), dtype=np.int8)
    d_scale = jax.grad(lambda scale: matmul(a, b, epilogue=jnp.multiply, epilogue_args=[scale]).sum())(np.ones(16, f32))
    assert_rounded(d_scale, (wide(a) @ wide(b)).sum(axis=0), f32)


def test_a_second_derivative():
    a, b, direction = integers((8, 8), (8, 8), (8, 8))

    def slope(b):
        return (jax.grad(lambda a: matmul(a, b).sum())(a) * direction).sum()

    assert_rounded(jax.jit(jax.grad(slope))(b), wide(direction).T @ np.ones((8, 8)))


def test_vmap_nests_and_maps_any_argument():
    a, b, bias = integers((2, 9, 16), (16, 3, 24), (2, 24))

    def layer(a, b, bias):
        return matmul(a, b, epilogue=jnp.add, epilogue_args=[bias])

    found = jax.jit(jax.vmap(jax.vmap(layer, (None, 1, None)), (0, None, 0)))(a, b, bias)
    assert_rounded(found, np.einsum("imk,kjn->ijmn", wide(a), wide(b)) + wide(bias)[:, None, None])


def test_vmap_over_rows_makes_one_taller_product():
    mapped = jax.make_jaxpr(jax.vmap(matmul, (0, None)))(spec((64, 16, 512), bf16), spec((512, 256), bf16))
    assert "bf16[1,1024,256]" in str(mapped)


def test_vmap_over_nothing():
    assert jax.vmap(matmul)(*integers((0, 4, 8), (0, 8, 8))).shape == (0, 4, 8)


def test_the_gradient_of_weights_that_items_and_shards_share():
    a, b, d_out = integers((2, 2, 9, 16), (16, 24), (2, 2, 9, 24))
    rows = jax.P("x")
    sharded = jax.shard_map(
        jax.vmap(matmul, (0, None)), mesh=two_device_mesh(), in_specs=(rows, jax.P()), out_specs=rows
    )
    out, d_a, d_b = jax.jit(with_gradients(sharded))(a, b, d_out)
    assert_rounded(out, wide(a) @ wide(b))
    assert_rounded(d_a, wide(d_out) @ wide(b).T)
    assert_rounded(d_b, np.einsum("ijmk,ijmn->kn", wide(a), wide(d_out)))


@pytest.mark.parametrize(
    ("capability", "instruction"), [("9.0", "wgmma.mma_async"), ("10.0", "tcgen05.mma.cta_group::2")]
)
def test_the_card_chooses_the_kernel(capability, instruction, monkeypatch):
    card = types.SimpleNamespace(compute_capability=capability, core_count=100)
    monkeypatch.setattr(devices, "default_gpu", lambda: card)
    (kernel,) = mg.compile(lambda a, b: matmul(a, b), spec((4096, 512), bf16), spec((512, 4096), bf16))
    assert instruction in kernel.ptx


X = spec((8, 8), bf16)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (spec((8, 16), bf16), spec((8, 16), bf16), {}, "the inner dimensions are equal, not 16 and 8"),
        (spec((8, 8), f32), spec((8, 8), f32), {}, "a is float32"),
        (X, spec((8, 8), f16), {}, "both bfloat16, both float16"),
        (spec((8, 8), e4m3), spec((8, 8), jnp.int8), {}, "both fp8 or both 8-bit integers"),
        (spec((8,), bf16), X, {}, "at least two axes"),
        (spec((2, 8, 8), bf16), spec((3, 8, 8), bf16), {}, "the batches broadcast"),
        (spec(jax.export.symbolic_shape("m, 8"), bf16), X, {}, "only an axis that `jax.vmap` maps is symbolic"),
        (spec((2**31, 8), bf16), X, {}, r"no axis is longer than 2\^30"),
        (X, None, {}, "takes arrays"),
        (X, X, {"arch": "sm_80"}, "no architecture 'sm_80'"),
        (X, X, {"transpose_a": "no"}, "`transpose_a` of `matmul` is a bool"),
        (X, X, {"out_dtype": jnp.int4}, "The result of `matmul` is one of float32"),
        (X, X, {"precision": "some"}, "`precision` of `matmul`"),
        (X, X, {"epilogue_args": [1.0]}, "what its `epilogue` takes"),
        (X, X, {"epilogue": jnp.add, "epilogue_args": np.ones(8)}, "are a tuple"),
        (X, X, {"epilogue": jnp.add, "epilogue_args": [np.ones(7, f32)]}, r"broadcast to the result's shape, \[8, 8\]"),
        (X, X, {"epilogue": jnp.add, "epilogue_args": ["x"]}, r"`epilogue_args\[0\]` is of type str"),
        (X, X, {"epilogue": jnp.add, "epilogue_args": [2**40]}, "cannot be traced"),
        (X, X, {"epilogue": "gelu"}, "cannot be traced"),
        (X, X, {"epilogue": lambda y, bias: y}, "cannot be traced"),
        (X, X, {"epilogue": lambda y: y / y.shape[-1]}, "depends on the shape"),
        (spec((2**20, 1, 8, 8), bf16), spec((2**11, 8, 8), bf16), {}, r"at most 2\^30 tiles"),
        (X, X, {"epilogue": lambda y: y + np.arange(8.0)}, "closes over an array"),
        (X, X, {"epilogue": lambda y: (y, y)}, "gives one array"),
        (X, X, {"epilogue": jnp.sum}, r"of shape \[8, 8\], but gave float32\[\]"),
        (X, X, {"epilogue": lambda y: y > 0}, "but not bool"),
        (X, X, {"epilogue": jax.nn.softmax}, "element by element"),
    ],
)
def test_bad_arguments_are_refused_at_the_callers_line(a, b, options, message):
    with refused(message):
        jax.eval_shape(lambda a, b: matmul(a, b, **options), a, b)  # <-


def test_an_epilogue_that_closes_over_a_traced_value_is_refused():
    with refused("closes over an array"):
        jax.eval_shape(lambda x, scale: matmul(x, x, epilogue=lambda y: y * scale), X, spec(()))  # <-
