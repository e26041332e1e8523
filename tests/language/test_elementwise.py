"""`mg.elementwise`, which turns a JAX function's jaxpr into ops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.language.test_functions import apply, on_cpu, pairs
from tests.support import bf16, compiled, f32, i32, refused, run, spec

FLOAT_FUNCTIONS = [
    jax.nn.gelu,
    lambda x: jax.nn.gelu(x, approximate=False),
    lambda x: jax.nn.silu(x) + jax.nn.relu(x) + jax.nn.elu(x) + jax.nn.hard_tanh(x) + jax.nn.leaky_relu(x),
    lambda x: jax.nn.softplus(x) + jax.nn.mish(x) + jnp.logaddexp(x, 1),
    lambda x: jnp.floor(x) + 2 * jnp.ceil(x) + 4 * jnp.round(x) + 8 * jax.lax.round(x) + jnp.trunc(x) + jnp.sign(x),
    lambda x: jnp.arctan2(x, 2) + jnp.arcsinh(x) + jnp.sinh(x) + jnp.cosh(x) + jnp.cbrt(x) + jnp.tan(x / 4),
    lambda x: jnp.arcsin(x / 5) + jnp.arccos(x / 5) + jnp.arctanh(x / 5) + jnp.arccosh(x + 6) + jnp.arctan(x),
    lambda x: jax.scipy.special.erfinv(x / 5) + jax.scipy.special.gammaln(x + 6) + jnp.fmod(x, 1.5) + jnp.log2(x + 6),
    lambda x: jnp.where(jnp.isfinite(1 / x), jnp.square(x), jnp.zeros_like(x)) + jnp.copysign(3, x) + x**3,
    lambda x: jax.jvp(lambda x: jax.nn.gelu(x) * jnp.tanh(x), (x,), (jnp.ones_like(x),))[1],
    jax.checkpoint(lambda x: jax.lax.stop_gradient(x).astype(bf16).astype(f32)),
]


@pytest.mark.parametrize("function", FLOAT_FUNCTIONS)
def test_map_applies_jax_functions(function):
    x = np.arange(-64, 64, dtype=f32) / 16
    np.testing.assert_allclose(
        apply(lambda v: mg.elementwise(function, v), x), on_cpu(function, x), rtol=2e-5, atol=2e-6
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_map_keeps_the_integer_rules_of_lax(dtype):
    lax = jax.lax
    functions = [lax.div, lax.rem, lax.shift_right_logical, lax.shift_right_arithmetic, jnp.floor_divide, jnp.mod]
    functions += [lambda a, b: lax.population_count(a) + lax.clz(b) * jnp.sign(a), lambda a, b: lax.clamp(a, b, a + 9)]
    a, b = pairs(dtype)

    def all_of_them(a, b):
        return [function(a, b) for function in functions]

    def body(a, b, *outs):
        for out, result in zip(outs, mg.elementwise(all_of_them, a[...], b[...]), strict=True):
            out[...] = result

    with jax.enable_x64(dtype is np.int64):
        expected = on_cpu(jax.jit(all_of_them), a, b)
        jax.tree.map(assert_same, run(body, [spec(a.shape, dtype)] * len(functions), a, b), expected)


def test_map_broadcasts_and_keeps_python_numbers_weak():
    def body(x, bias, out):
        v = x.load(mg.Layout.wgmma())
        out[...] = mg.elementwise(
            lambda x, b, s: jnp.maximum(x + b, 0) * s, v, bias.load(mg.Layout.wgmma_columns()), 0.5
        )

    x, bias = (np.random.default_rng(0).integers(-9, 9, shape).astype(bf16) for shape in ((64, 16), 16))
    assert_same(run(body, spec((64, 16), bf16), x, bias), (np.maximum(x + bias, 0) / 2).astype(bf16))


def test_map_has_no_float64():
    x = np.arange(128, dtype=i32) ** 2
    with jax.enable_x64(True):
        result = apply(
            lambda v: mg.elementwise(lambda n: jnp.sqrt(n) * np.float64(2), v.astype(np.int64)), x, dtype=f32
        )
    assert_same(result, 2 * np.arange(128, dtype=f32))


def test_map_can_be_approximate():
    def body(x, out):
        out[...] = mg.elementwise(jax.nn.silu, x[...], approx=True)

    x = np.linspace(-5, 5, 128, dtype=f32)
    assert "div.rn" not in compiled(body, spec((128,)), x).ptx
    np.testing.assert_allclose(run(body, spec((128,)), x), x / (1 + np.exp(-x)), rtol=1e-5)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda v: mg.elementwise(jax.nn.softmax, v), "`softmax` uses JAX's `reduce_max`"),  # <-
        (lambda v: mg.elementwise(lambda x: x if x > 0 else 0, v), "JAX cannot trace `<lambda>`"),  # <-
        (lambda v: np.exp(v), "mg.elementwise"),  # <-
        (lambda v: mg.elementwise(jnp.flip, v), "uses JAX's `rev`"),  # <-
        (lambda v: mg.elementwise(lambda x: x + np.arange(128.0), v), "closes over an array"),  # <-
        (lambda v: mg.elementwise(lambda x: x + v, v), "pass each as an argument"),  # <-
        (lambda v: mg.elementwise(lambda x, y: x, v), "takes 1 arrays"),  # <-
        (lambda v: mg.elementwise(mg.exp, v), "pass each as an argument"),  # <-
    ],
)
def test_map_refuses_what_is_not_elementwise(compute, message):
    with refused(message):
        compiled(lambda x, out: compute(x[...]), spec((128,)), spec((128,)))
