import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.language.promotion import promote
from mosaicgpu.testing import assert_same
from tests.support import bf16, coalesced, compiled, f16, f32, i32, op_names, refused, run, small_integers, spec

FLOATS = [f32, bf16, f16]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
ORDERS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
BITWISE = [operator.and_, operator.or_, operator.xor, lambda a, b: ~a]
ARITHMETIC = [operator.add, operator.sub, operator.mul, lambda a, b: -a, lambda a, b: abs(a)]


def edge_values(dtype):
    if dtype is bool:
        return np.arange(16) % 3 == 0
    if dtype in FLOATS:
        info = jnp.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 1.5, 300.75, info.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan, 2.5], np.float64).astype(dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, 31, 32, 100, -1, -2, -7, info.min, info.min + 1, info.max, info.max - 1]
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def apply_all(functions, dtype, reference):
    """Applies each function to every pair of edge values, in one kernel."""
    a, b = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    with np.errstate(all="ignore"), jax.enable_x64(np.dtype(dtype).itemsize == 8):
        expected = [np.asarray(reference(function, a, b)) for function in functions]

        def body(a, b, *outs):
            for function, out in zip(functions, outs, strict=True):
                out[...] = function(a[...], b[...])

        for actual, wanted in zip(run(body, [spec(e.shape, e.dtype) for e in expected], a, b), expected, strict=True):
            assert_same(actual, wanted)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators(dtype):
    apply_all([*ARITHMETIC, operator.truediv, *ORDERS], dtype, lambda function, a, b: function(a, b))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators(dtype):
    functions = [*ARITHMETIC, *BITWISE, *ORDERS, operator.floordiv, operator.mod, operator.lshift, operator.rshift]
    functions += [lambda a, b: a // 8, lambda a, b: a % 8, lambda a, b: a // 7, lambda a, b: 100 - a, lambda a, b: a**3]

    all_in_jax = jax.jit(lambda a, b: [function(a, b) for function in functions])  # One program compiles sooner.

    def in_jax(function, a, b):
        with jax.default_device(jax.devices("cpu")[0]):
            return all_in_jax(a, b)[functions.index(function)]

    apply_all(functions, dtype, in_jax)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
def test_cdiv_rounds_up(dtype):
    apply_all([lambda a, b: mg.cdiv(a, 7)], dtype, lambda function, a, b: np.ceil(a / 7).astype(dtype))


def test_integers_of_mixed_sign_divide_as_floats():
    def body(a, b, out):
        out[...] = a[...] / b[...]

    a, b = np.uint32([3 << 30, 6]), np.int32([2, -4])
    assert_same(run(body, spec((2,)), a, b), np.asarray(jnp.asarray(a) / jnp.asarray(b)))


def test_bool_operators():
    apply_all([operator.add, operator.mul, *BITWISE, *ORDERS], bool, lambda function, a, b: function(a, b))


@pytest.mark.parametrize("dtype", [f32, bf16, f16, np.int8, np.uint32, bool])
def test_minimum_maximum_and_where(dtype):
    def reference(function, a, b):
        if function is mg.where:
            return np.where(a.astype(bool), a, b)
        result = getattr(np, function.__name__)(a, b)
        if dtype in FLOATS:  # NumPy does not order zeros by their sign.
            negative = (np.logical_or if function is mg.minimum else np.logical_and)(np.signbit(a), np.signbit(b))
            result = np.where((a == 0) & (b == 0), np.where(negative, -0.0, 0.0).astype(dtype), result)
        return result

    apply_all([mg.minimum, mg.maximum], dtype, reference)
    apply_all([lambda a, b: mg.where(a, a, b)], dtype, lambda function, a, b: reference(mg.where, a, b))


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, bool])
def test_conversions(source):
    targets, x = [*FLOATS, *INTEGERS, bool], np.tile(edge_values(source), 32)

    def expected(target):
        if source in FLOATS and target in INTEGERS:
            info, finite = np.iinfo(target), np.nan_to_num(x.astype(np.float64))
            return np.array([min(max(int(value), info.min), info.max) for value in finite], target)
        return (x.astype(np.float32) if target in FLOATS else x).astype(target)

    def body(x, *outs):
        for out in outs:
            out[...] = x[...].astype(out.dtype)

    with np.errstate(all="ignore"), jax.enable_x64(True):
        for actual, target in zip(run(body, [spec(x.shape, t) for t in targets], x), targets, strict=True):
            assert_same(actual, expected(target))


def test_widening_bfloat16_takes_a_mask_for_the_high_half_of_each_word():
    def body(x, out):
        out[...] = x.load(mg.Layout.strided(x.shape, vector=2)).astype(f32)

    x = np.arange(1 << 16, dtype=np.uint16).view(bf16)[::64].copy()
    assert_same(run(body, spec(x.shape), x), x.astype(f32))
    assert compiled(body, spec(x.shape), x).ptx.count("-65536;") == x.size // 2 // 128


def test_promotion_is_jaxs():
    dtypes = [np.dtype(dtype) for dtype in (*FLOATS, *INTEGERS[:6], bool)]
    for a, b in itertools.product(dtypes, dtypes):
        assert promote([a, b]) == jnp.result_type(a, b), (a, b)
    for dtype, number in itertools.product(dtypes, (True, 1, 1.0)):
        assert promote([dtype], [number]) == jnp.result_type(dtype, number), (dtype, number)


@pytest.mark.parametrize(
    "expression",
    [
        "h * lib.where(b > 0, 1.0, 0.5)",
        "h + b * 0.5",
        "b + lib.where(b > 0, 1, 0)",
        "b / 256",
        "h * lib.full((128,), 2.0)[None]",
        "h * (b * 0.5).astype('float32')",
        "(abs(h) * -0.0).sum()",
    ],
)
def test_python_numbers_stay_weakly_typed(expression):
    h, b = small_integers(128, bf16), np.arange(128, dtype=np.uint8) % 4
    expected = eval(expression, {"lib": jnp, "h": jnp.asarray(h), "b": jnp.asarray(b)})

    def body(h, b, out):
        result = eval(expression, {"lib": mg, "h": h[...], "b": b[...]})
        assert result.dtype == out.dtype
        out[...] = result

    assert_same(run(body, spec(expected.shape, expected.dtype), h, b), expected)


def test_mixed_types_and_numbers():
    def body(a, b, out, ratio):
        out[...] = np.float32(2) * a[...] + jnp.float32(0.5) * b[...] - 1
        ratio[...] = b[...] / 4 + a[...] ** 0 + (a[...] + 4) ** -2

    a, b = np.tile(np.array([-2, 0, 4, -3], bf16), (8, 16)), small_integers((8, 64), np.int8, 1)
    out, ratio = jax.jit(mg.kernel(out_shape=(spec((8, 64)),) * 2)(body))(a, b)
    a, b = a.astype(np.float32), b.astype(np.float32)
    assert_same(out, 2 * a + b / 2 - 1)
    assert_same(ratio, b / 4 + 1 + (a + 4) ** -2)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"), [((64, 128), 0), ((64, 128), -1), ((2, 64, 24), 1), ((2, 64, 24), None), ((5, 3), 0)]
)
def test_reductions(shape, axis, keepdims):
    x = np.random.default_rng(0).integers(-50, 50, shape).astype(np.float32)
    x.ravel()[x.size // 3] = np.nan if keepdims else 99
    names = ["sum", "max", "min", "argmax"]
    expected = [np.asarray(getattr(x, name)(axis, keepdims=keepdims)) for name in names]
    expected[-1] = expected[-1].astype(np.int32)

    def body(x, *outs):
        for name, out in zip(names, outs, strict=True):
            out[...] = getattr(x[...], name)(axis=axis, keepdims=keepdims)

    for actual, wanted in zip(run(body, [spec(e.shape, e.dtype) for e in expected], x), expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize(("dtype", "result"), [(bf16, bf16), (np.int8, i32), (np.uint8, np.uint32), (bool, i32)])
def test_narrow_types_are_summed_wide(dtype, result):
    def body(x, total, greatest):
        total[...] = x[...].sum()
        greatest[...] = x[...].max()

    x = np.ones(1536, dtype)
    total, greatest = run(body, (spec((), result), spec((), dtype)), x)
    assert (total, greatest) == (1536, 1)


def test_64_bit_values_cross_lanes_and_warps():
    def body(x, out):
        total = (x[...].astype(np.int64) << 20).sum()
        out[...] = (total >> 24).astype(i32)

    x = np.arange(512, dtype=np.int32) * 4096
    assert run(body, spec((), i32), x) == (x.astype(np.int64) << 20).sum() >> 24


def test_broadcasting_between_sliced_layouts():
    def body(x, rows, cols, out, outer):
        v = x.load(mg.Layout.wgmma())
        per_row, per_col = rows.load(v.layout.reduce(1)), cols.load(v.layout.reduce(0))
        out[...] = (per_row[:, None] + mg.iota(v.shape, 1)) * v + per_col
        outer[...] = v + per_row[:, None] * per_col[None, :]

    x, rows, cols = (small_integers(shape, f32, seed) + 3 for seed, shape in enumerate([(64, 40), 64, 40]))
    out, outer = run(body, (spec((64, 40)),) * 2, x, rows, cols)
    assert_same(out, (rows[:, None] + np.arange(40, dtype=np.float32)) * x + cols)
    assert_same(outer, x + np.outer(rows, cols))


def test_constants_and_iotas_take_the_layout_that_they_meet():
    def body(x, out):
        below = mg.iota(64)[:, None] >= mg.iota(32)
        out[...] = mg.where(below, x.load(mg.Layout.wgmma()), mg.full((64, 32), -7.0))

    x = small_integers((64, 32), f32)
    assert_same(run(body, spec(x.shape), x), np.where(np.tri(64, 32, dtype=bool), x, np.float32(-7)))
    assert op_names(compiled(body, spec(x.shape), x), "to_layout", "iota") == ["iota", "iota"]


def test_a_long_chain_of_constants_takes_a_layout():
    def body(x, out):
        count = mg.zeros((64, 8))
        for _ in range(1100):
            count = count + 1
        out[...] = x.load(mg.Layout.wgmma()) + count

    assert_same(run(body, spec((64, 8)), np.ones((64, 8), f32)), np.full((64, 8), 1101, f32))


def test_slices_of_values():
    def body(x, out):
        out[...] = x.load(mg.Layout.wgmma())[64:, 8:32]

    x = np.arange(128 * 32, dtype=np.float32).reshape(128, 32)
    assert_same(run(body, spec((64, 24)), x), x[64:, 8:32])


def test_mismatched_layouts_show_where_each_came_from():
    def body(x, out):
        as_wgmma = x.load(mg.Layout.wgmma()) * 2
        in_rows = -x.load(mg.Layout.strided(x.shape))
        out[...] = as_wgmma.astype(f16) + in_rows  # <-

    with refused("layouts of these values do not match", mg.LayoutError) as caught:
        compiled(body, spec((64, 64)), spec((64, 64)))
    first = body.__code__.co_firstlineno
    assert [location.line - first for _, location in caught.value.related] == [1, 2]
    assert repr(mg.Layout.wgmma()) in str(caught.value)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda v, x: v + coalesced(x.at[0]), r"f32\[1,64\] has Layout"),  # <-
        (lambda v, x: v.sum(0)[None] + v.sum(1)[None], "do not match"),  # <-
        (lambda v, x: v + x[:, :32], r"\(64, 64\) and \(64, 32\) do not broadcast"),  # <-
        (lambda v, x: v + x, "is a ref, not a value|load a ref"),  # <-
        (lambda v, x: v + np.ones(64), "pass arrays to the kernel"),  # <-
        (lambda v, x: 2 < mg.block_index(0) < 5, r"\(a < i\) & \(i < b\)"),  # <-
        (lambda v, x: range(mg.block_index(0)), "mg.loop"),  # <-
        (lambda v, x: np.asarray(v), "only known on the device"),  # <-
        (lambda v, x: jnp.exp(v), "function of JAX's"),  # <-
        (lambda v, x: jnp.where(v > 0, v, 0), "mg.elementwise"),  # <-
        (lambda v, x: v & 1, "takes integers or bools"),  # <-
        (lambda v, x: v << 2, "takes integers"),  # <-
        (lambda v, x: v.astype(np.int8) + 300, "300 does not fit in int8"),  # <-
        (lambda v, x: v.astype(np.float64), "no element type 'float64'"),  # <-
        (lambda v, x: v.sum(axis=2), "distinct axes"),  # <-
        (lambda v, x: 2 ** v.astype(i32), "exponent must be a Python integer"),  # <-
        (lambda v, x: x.load(mg.Layout.strided((64, 64), warps=8)), "over 8 warps"),  # <-
        (lambda v, x: x.load("wgmma"), "Expected an `mg.Layout`"),  # <-
        (lambda v, x: mg.zeros((1 << 20, 1 << 20)), "Each thread would hold"),  # <-
        (lambda v, x: mg.multiple_of(mg.block_index(0) * 4 + 2, 4), "never a multiple of 4"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(compute, message):
    def body(x, out):
        compute(coalesced(x), x)

    with refused(message):
        compiled(body, spec((64, 64)), spec((64, 64)))
