"""Floating-point instructions against NumPy, ml_dtypes and exact fractions."""

import functools
import itertools
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.sim.kernels import apply, evaluate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
MODES = ["rn", "rz", "rm", "rp"]


def assert_same(actual, expected):
    """Bit for bit, but for which NaN it is."""
    actual, expected = actual.astype("f8"), np.asarray(expected).astype("f8")
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))


def edges(dtype):
    info = ml_dtypes.finfo(dtype)
    positive = np.array([0, 1, 1.5, 3, info.eps, info.max, info.smallest_normal, info.smallest_subnormal, np.inf], "f8")
    return np.array([*positive, *-positive, np.nan]).astype(dtype)


def edge_pairs(dtype):
    return (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))


def random(dtype, seed):
    generator = np.random.default_rng(seed)
    return (generator.normal(size=128) * 2.0 ** generator.integers(-6, 6, 128)).astype(dtype)


def rounded(exact, dtype, mode):
    """Searches the neighbours of a first guess for the right rounding of a fraction."""
    raw = np.array([float(exact)]).astype(dtype).view(f"u{np.dtype(dtype).itemsize}")
    neighbours = [(Fraction(float(n.view(dtype)[0])), int(n[0]) % 2) for n in (raw - 1, raw, raw + 1)] if exact else []
    allowed = {"rn": lambda x: True, "rz": lambda x: abs(x) <= abs(exact), "rm": exact.__ge__, "rp": exact.__le__}[mode]
    return float(min(((abs(x - exact), odd, x) for x, odd in neighbours if allowed(x)), default=(0, 0, 0))[2])


@pytest.mark.parametrize("kind", DTYPES)
def test_arithmetic_at_the_edges(kind):
    dtype = DTYPES[kind]
    a, b = edge_pairs(dtype)
    for name in ("add", "sub", "mul"):
        assert_same(apply(f"{name}.rn.{kind}", dtype, a, b), getattr(operator, name)(a, b))
    assert_same(apply(f"fma.rn.{kind}", dtype, a, b, np.full_like(a, -0.0)), a * b)
    assert_same(apply(f"neg.{kind}", dtype, a), -a)
    assert_same(apply(f"abs.{kind}", dtype, a), abs(a))
    if kind in ("f32", "f64"):
        assert_same(apply(f"div.rn.{kind}", dtype, a, b), a / b)
        assert_same(apply(f"sqrt.rn.{kind}", dtype, a), np.sqrt(a))
        assert_same(apply(f"copysign.{kind}", dtype, a, b), np.copysign(b, a))


@pytest.mark.parametrize(("kind", "mode"), [("f16", "rn"), ("bf16", "rn"), *itertools.product(("f32", "f64"), MODES)])
def test_results_are_rounded_once(kind, mode):
    dtype = DTYPES[kind]
    functions = {"add": (2, operator.add), "mul": (2, operator.mul), "fma": (3, lambda a, b, c: a * b + c)}
    if kind in ("f32", "f64"):
        functions |= {"div": (2, operator.truediv), "rcp": (1, lambda a: 1 / a)}
    for name, (arity, function) in functions.items():
        inputs = [random(dtype, seed) for seed in range(arity)]
        exact = [function(*(Fraction(float(x)) for x in row)) for row in zip(*inputs, strict=True)]
        assert_same(apply(f"{name}.{mode}.{kind}", dtype, *inputs), [rounded(x, dtype, mode) for x in exact])


def test_fma_is_not_fooled_by_a_tie_in_float64():
    a = np.float32([1 + 2**-12] * 2)  # Its square lies halfway between two f32s.
    assert_same(apply("fma.rn.f32", "f4", a, a, np.float32([2**-80, -(2**-80)])), [1 + 2**-11 + 2**-23, 1 + 2**-11])


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_directed_rounding_at_the_edges(kind):
    dtype = DTYPES[kind]
    largest, one, two = np.finfo(dtype).max, np.ones(1, dtype), np.full(1, 2, dtype)
    assert_same(apply(f"add.rm.{kind}", dtype, one, -one), [-0.0])
    assert_same(apply(f"mul.rz.{kind}", dtype, one * largest, two), [largest])
    assert_same(apply(f"mul.rp.{kind}", dtype, one * largest, two), [np.inf])
    below, above = (float(apply(f"sqrt.{mode}.{kind}", dtype, two)[0]) for mode in ("rm", "rp"))
    assert Fraction(below) ** 2 < 2 < Fraction(above) ** 2
    assert np.nextafter(dtype(below), dtype(2)) == above


def test_flushing_and_clamping():
    tiny = np.float32([1e-40, -1e-40, 2e-38])
    assert_same(apply("mul.ftz.f32", "f4", tiny, np.float32([1e10, 1e10, 0.25])), [0.0, -0.0, 0.0])
    assert_same(apply("add.sat.f32", "f4", np.float32([-1, 0.5, 7, np.nan]), np.zeros(4, "f4")), [0, 0.5, 1, 0])
    assert_same(apply("cvt.rn.relu.f16.f32", "f2", np.float32([-1, 2, np.nan])), [0, 2, np.nan])


def test_a_result_is_flushed_unless_it_rounds_to_a_normal_number_at_full_precision():
    tiny = 2.0**-126
    a, b = np.float32([tiny, tiny * (1 + 2**-23)]), np.float32([1 - 2**-24, 1 - 2**-23])
    assert_same(apply("mul.f32", "f4", a, b), [tiny, tiny])
    assert_same(apply("mul.ftz.f32", "f4", a, b), [0, tiny])
    assert_same(apply("mul.rz.ftz.f32", "f4", a, b), [0, 0])


@pytest.mark.parametrize("kind", ["f16", "bf16", "f32"])
def test_min_and_max_order_zeros_and_skip_nan_unless_told(kind):
    dtype, nan = DTYPES[kind], np.nan
    a, b = np.array([0.0, -0.0, nan, 1, nan], dtype), np.array([-0.0, 0.0, 2, nan, nan], dtype)
    assert_same(apply(f"min.{kind}", dtype, a, b), [-0.0, -0.0, 2, 1, nan])
    assert_same(apply(f"max.NaN.{kind}", dtype, a, b), [0.0, 0.0, nan, nan, nan])


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_packed_halves_are_independent(kind):
    dtype = DTYPES[kind]
    a, b = random(dtype, 0), random(dtype, 1)
    assert_same(apply(f"mul.{kind}x2", "u4", a.view("u4"), b.view("u4")).view(dtype), a * b)
    assert_same(apply(f"set.lt.{kind}x2.{kind}x2", "u4", a.view("u4"), b.view("u4")).view(dtype), a < b)
    code = f"setp.lt.{kind}x2 %p1|%p2, %r1, %r2; selp.b16 %rs1, 1, 0, %p1; selp.b16 %rs2, 1, 0, %p2;"
    code += "mov.b32 %r0, {%rs1, %rs2};"
    assert_same(evaluate(code, "u4", a.view("u4"), b.view("u4")).view("u2"), a < b)


def test_comparisons_and_classes():
    a, b = edge_pairs(np.float32)
    unordered = np.isnan(a) | np.isnan(b)
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        holds = getattr(operator, name)(a, b)
        assert_same(apply(f"set.{name}.f32.f32", "f4", a, b), holds & ~unordered)
        assert_same(apply(f"set.{name}u.f32.f32", "f4", a, b), holds | unordered)
    assert_same(evaluate("testp.finite.f32 %p0, %r1; selp.b32 %r0, 1, 0, %p0;", "i4", a), np.isfinite(a))


def test_approximations_meet_their_functions():
    x = np.linspace(0.1, 3, 64, dtype="f4")
    for name, function in {"ex2": np.exp2, "lg2": np.log2, "tanh": np.tanh, "rsqrt": lambda x: x**-0.5}.items():
        np.testing.assert_allclose(apply(f"{name}.approx.f32", "f4", x), function(x), rtol=1e-6)
    assert_same(apply("div.approx.f32", "f4", np.float32([6, 2**127]), np.float32([3, 2**127])), [2, 0])


def test_the_edges_that_libdevice_leans_on():
    tiny, inf = 2.0**-140, np.inf
    assert_same(apply("ex2.approx.f32", "f4", np.float32([-140, -inf, 128])), [tiny, 0, inf])
    assert_same(apply("ex2.approx.ftz.f32", "f4", np.float32([-140, -126])), [0, 2.0**-126])
    assert_same(apply("lg2.approx.f32", "f4", np.float32([tiny, -0.0, -1])), [-140, -inf, np.nan])
    assert_same(apply("rcp.approx.ftz.f32", "f4", np.float32([-tiny, 2.0**127, -inf])), [-inf, 0, -0.0])
    assert_same(apply("rsqrt.approx.f32", "f4", np.float32([tiny, -0.0, inf])), [2.0**70, -inf, 0])
    assert_same(apply("cvt.sat.f32.f32", "f4", np.float32([np.nan, -inf, 0.5, inf])), [0, 0, 0.5, 1])
    assert_same(apply("cvt.rzi.f32.f32", "f4", np.float32([-0.75, 2.0**100])), [-0.0, 2.0**100])
    assert_same(apply("add.rz.f32", "f4", np.float32([0.5 - 2**-25]), np.float32([0.5])), [1 - 2**-24])


@pytest.mark.parametrize("mode", MODES)
def test_conversions_are_rounded_once(mode):
    for source, to in [("f64", "f32"), ("f64", "bf16"), ("f32", "f16"), ("f32", "bf16")]:
        values = np.append(random(DTYPES[source], 2), DTYPES[source](1 + 2**-8 + 2**-40))
        expected = [rounded(Fraction(float(x)), DTYPES[to], mode) for x in values]
        assert_same(apply(f"cvt.{mode}.{to}.{source}", DTYPES[to], values), expected)
    integers = np.int64([2**62 + 2**38 + 1, -(2**53) - 1, 2**63 - 1, -(2**63), 16777217, 0, -3])
    for to in ("f32", "f64", "bf16"):
        expected = [rounded(Fraction(x), DTYPES[to], mode) for x in integers.tolist()]
        assert_same(apply(f"cvt.{mode}.{to}.s64", DTYPES[to], integers), expected)


def test_float_to_integer_saturates_and_follows_the_nan_rules():
    values = np.float32([2.5, -2.5, 3.5, 3e9, -3e9, np.inf, np.nan])
    assert apply("cvt.rni.s32.f32", "i4", values).tolist() == [2, -2, 4, 2**31 - 1, -(2**31), 2**31 - 1, 0]
    assert apply("cvt.rpi.u8.f32", "u4", values).tolist() == [3, 0, 4, 255, 0, 255, 0]
    assert apply("cvt.rzi.u64.f32", "u8", values).tolist() == [2, 0, 3, 3 * 10**9, 0, 2**64 - 1, 2**63]
    assert apply("cvt.rzi.s32.f64", "i4", np.float64([np.nan])) == -(2**31)
    assert_same(apply("cvt.rmi.f32.f32", "f4", values), np.floor(values))


def test_the_first_operand_of_a_pair_goes_in_the_upper_half():
    high, low = edge_pairs(np.float32)
    packed = apply("cvt.rn.bf16x2.f32", "u4", high, low).view(ml_dtypes.bfloat16)
    assert_same(packed, np.stack([low, high], axis=1).ravel().astype(ml_dtypes.bfloat16))


def test_tf32_rounds_ties_away():
    assert_same(apply("cvt.rna.tf32.f32", "f4", np.float32([1 + 2**-11, -1 - 2**-12])), [1 + 2**-10, -1])


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_packed_halves_at_the_edges(kind):
    dtype = DTYPES[kind]
    a, b = (values[:-1] for values in edge_pairs(dtype))
    x, y = a.astype("f8"), b.astype("f8")

    def packed(opcode, *inputs):
        return apply(f"{opcode}.{kind}x2", "u4", *(values.view("u4") for values in inputs)).view(dtype).astype("f8")

    np.testing.assert_array_equal(packed("min", a, b), np.fmin(x, y))
    np.testing.assert_array_equal(packed("max.NaN", a, b), np.maximum(x, y))
    np.testing.assert_array_equal(packed("fma.rn.relu", a, b, np.zeros_like(a)), np.maximum((a * b).astype("f8"), 0))
    assert_same(packed("neg", a), -x)
    assert_same(packed("abs", a), abs(x))
    assert_same(packed("tanh.approx", a), np.tanh(x).astype(dtype))
    assert_same(packed("ex2.approx" + ".ftz" * (kind == "bf16"), a), np.exp2(x).astype(dtype))


def test_an_element_out_of_bounds_makes_an_fma_zero():
    a, one = np.uint16([0x7FF7, 0x4000, 0x7E00]).view("f2"), np.ones(3, "f2")
    assert_same(apply("fma.rn.oob.f16", "f2", a, one, one), [0, 3, np.nan])


def test_a_gross_reciprocal_has_only_an_upper_word():
    found = apply("rcp.approx.ftz.f64", "u8", np.float64([3, 2 + 2**-30, np.nan]))
    assert found.tolist() == [0x3FD55555 << 32, 0x3FE00000 << 32, 0x7FFFFFFF << 32]


def test_selection_by_sign():
    a, b, tested = np.full(5, 1, "u2"), np.full(5, 2, "u2"), np.float32([-0.0, 3, -3, np.nan, -1e-40])
    assert apply("slct.u16.f32", "u2", a, b, tested).tolist() == [1, 1, 2, 2, 2]
    assert apply("slct.ftz.s16.f32", "u2", a, b, tested).tolist() == [1, 1, 2, 2, 1]
    assert apply("slct.b16.s32", "u2", a, b, np.int32([0, 1, -1, 2**31 - 1, -(2**31)])).tolist() == [1, 1, 2, 1, 2]


def test_blackwell_arithmetic():
    on_blackwell = functools.partial(apply, target="sm_100a")
    a, b, c = (random("f4", seed) for seed in range(3))
    assert_same(on_blackwell("mul.rn.f32x2", "u8", a.view("u8"), b.view("u8")).view("f4"), a * b)
    assert_same(on_blackwell("max.abs.f32", "f4", a, b, c), np.abs([a, b, c]).max(axis=0))
    x, y = a.astype("f2"), b.astype("f2")
    assert_same(on_blackwell("fma.rn.f32.f16", "f4", x, y, c), x.astype("f4") * y + c)  # The product is exact.
    assert_same(on_blackwell("sub.f32.f16", "f4", x, c), x - c)
    a[5] = np.nan
    for modifiers, expected in {"min": np.nanmin, "max.abs.NaN": lambda rows, axis: abs(rows).max(axis)}.items():
        found = evaluate(f"redux.sync.{modifiers}.f32 %r0, %r1, -1;", "f4", a, target="sm_100a")
        assert_same(found, expected(a.reshape(-1, 32), axis=1).repeat(32))
