"""Mathematical functions."""

import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.nvvm import libdevice
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, converted, f16, f32, i32, refused, run, spec

EXACT = {
    "exp": (np.exp, 2),
    "exp2": (np.exp2, 2),
    "log": (np.log, 1),
    "log2": (np.log2, 1),
    "sqrt": (np.sqrt, 0.5),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 0.5),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "tanh": (np.tanh, 2),
    "erf": (np.vectorize(math.erf), 2),
}


def apply(function, *arrays, dtype=None):
    """With one element in each thread, so that a function's code comes once."""

    def body(*refs):
        part = mg.ds(mg.block_index(0) * 128, 128)
        refs[-1][part] = function(*(ref[part] for ref in refs[:-1]))

    return run(body, spec(arrays[0].shape, dtype or arrays[0].dtype), *arrays, grid=arrays[0].size // 128)


def pairs(dtype):
    grids = np.meshgrid(testing.edge_values(dtype)[:32], testing.edge_values(dtype)[::-1][:32])
    return [np.resize(grid, 1024) for grid in grids]


def on_cpu(function, *arrays):
    with jax.default_device(jax.devices("cpu")[0]), jax.ensure_compile_time_eval():
        return jax.tree.map(np.asarray, function(*map(jnp.asarray, arrays)))


@pytest.mark.parametrize("name", EXACT)
def test_exact_functions_are_within_their_ulps(name):
    reference, ulps = EXACT[name]
    x = np.concatenate([testing.random_array((512,), f32), np.linspace(-10, 10, 512, dtype=f32)])
    with np.errstate(all="ignore"):
        true = reference(x.astype(np.float64))
        rounded, result = true.astype(f32), apply(getattr(mg, name), x)
        special = ~np.isfinite(rounded) | (true == 0)
        assert_same(result[special], rounded[special])
        assert (abs(result - true) / np.spacing(abs(rounded)))[~special].max() <= ulps * 1.001


@pytest.mark.parametrize(
    ("name", "low", "high", "bound"),
    [
        ("exp2", -120, 120, lambda x, y: 2 * np.spacing(y.astype(f32))),
        ("exp", -80, 80, lambda x, y: (2 + 1.2 * abs(x)) * np.spacing(y.astype(f32))),
        ("log", 1e-3, 50, lambda x, y: 2**-21 * np.maximum(abs(y), 1)),
        ("log2", 1e-3, 50, lambda x, y: 2**-21 * np.maximum(abs(y), 1)),
        ("sqrt", 1e-3, 1e3, lambda x, y: 2**-22 * y),
        ("rsqrt", 1e-3, 1e3, lambda x, y: 2**-22 * y),
        ("sin", -2 * np.pi, 2 * np.pi, lambda x, y: 2**-20),
        ("cos", -2 * np.pi, 2 * np.pi, lambda x, y: 2**-20),
        ("tanh", -10, 10, lambda x, y: 2**-11 * abs(y)),
        ("erf", -5, 5, lambda x, y: 1e-3),
    ],
)
def test_approximate_functions_are_within_their_bounds(name, low, high, bound):
    x = np.linspace(low, high, 4096, dtype=f32)
    true = EXACT[name][0](x.astype(np.float64))
    assert (abs(apply(lambda v: getattr(mg, name)(v, approx=True), x) - true) <= bound(x, true)).all()


def test_hundreds_of_exact_functions_in_one_thread():
    x = np.linspace(-3, 3, 32 * 192, dtype=f32)
    np.testing.assert_allclose(
        run(lambda x, out: out.store(mg.exp(x[...])), spec(x.shape), x, warps=1), np.exp(x), 1e-6
    )


def test_approximate_functions_need_no_libdevice(monkeypatch):
    def body(x, out, approx):
        out[...] = mg.exp(x[...], approx=approx)  # <-

    monkeypatch.setattr(libdevice, "find_libdevice", lambda: None)
    assert "ex2.approx" in compiled(lambda x, out: body(x, out, True), spec((128,)), spec((128,))).ptx
    with refused("exact `exp` needs NVIDIA's libdevice[^F]*Fix: `pip install", mg.CompileError):
        _ = compiled(lambda x, out: body(x, out, False), spec((128,)), spec((128,))).ptx


def test_approximate_division():
    a, b = np.random.default_rng(0).normal(size=(2, 1024)).astype(f32)
    true = a.astype(np.float64) / b
    assert (abs(apply(lambda a, b: mg.divide(a, b, approx=True), a, b) - true) <= 2 * np.spacing(abs(a / b))).all()


@pytest.mark.parametrize("dtype", [f32, f16, bf16])
def test_fma_rounds_once(dtype):
    eps = float(jnp.finfo(dtype).eps)
    x = (1 + eps * np.arange(128)).astype(dtype)
    exact = x.astype(np.float64) ** 2
    result = apply(lambda x, square: mg.fma(x, x, -square), x, exact.astype(dtype))
    assert_same(result, (exact - exact.astype(dtype).astype(np.float64)).astype(dtype))
    assert result.any()


def is_normal(x):
    return ~((x != 0) & (abs(x) < np.finfo(f32).tiny))


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod])
def test_float_floor_division(function):
    a, b = (
        np.concatenate([edges, np.random.default_rng(i).normal(0, 9, 1024).astype(f32)])
        for i, edges in enumerate(pairs(f32))
    )
    with np.errstate(all="ignore"):
        kept = is_normal(a) & is_normal(b) & is_normal(a / b) & is_normal(np.fmod(a, b))  # XLA flushes the others.
    assert_same(apply(function, a, b)[kept], on_cpu(function, a, b)[kept])


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e8m0fnu, jnp.float4_e2m1fn])
def test_narrow_floats_compute_in_float32(dtype):
    a, b = (testing.random_array((512,), dtype, seed=seed) for seed in range(2))

    def function(a, b, library, rounded):
        return library.where(a < b, rounded(a * b), rounded(rounded(-a) + library.maximum(abs(a), abs(b))))

    with np.errstate(all="ignore"):
        expected = function(a.astype(f32), b.astype(f32), np, lambda x: converted(x, dtype).astype(f32))
    assert_same(apply(lambda a, b: function(a, b, mg, lambda x: x), a, b), converted(expected, dtype))


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4])
@pytest.mark.parametrize("function", [operator.sub, operator.mul, operator.floordiv, operator.rshift, lambda a, b: ~a])
def test_4_bit_integers_wrap(dtype, function):
    a, b = pairs(dtype)
    expected = on_cpu(function, *(x.astype(np.int8 if dtype is jnp.int4 else np.uint8) for x in (a, b)))
    assert_same(apply(function, a, b), expected.astype(dtype))


def test_powers_and_bools_as_numbers():
    x = np.linspace(0.1, 9, 128, dtype=f32)
    np.testing.assert_allclose(apply(lambda x: x**0.5 + 2**x + x**x, x), x**0.5 + 2**x + x**x, rtol=1e-6)
    flags = np.arange(128) % 3 == 0
    assert_same(apply(lambda f: f << f, flags, dtype=i32), 2 * flags.astype(i32))
