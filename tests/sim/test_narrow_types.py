"""Floats of 8 bits and fewer, and integers that share a register."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.sim.kernels import apply, evaluate
from tests.sim.test_floats import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MINIFLOATS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
WORDS = np.random.default_rng(0).integers(0, 2**32, (3, 64), dtype="u4")


def target_of(kind):
    return "sm_90a" if kind in ("e4m3", "e5m2") else "sm_100a"


def all_values(kind):
    return np.arange(1 << ml_dtypes.finfo(MINIFLOATS[kind]).bits, dtype="u1").view(MINIFLOATS[kind])


def nearest(values, kind):
    """By search among all finite codes, which saturates. A tie goes to the even code."""
    table = all_values(kind).astype("f8")
    table = table[np.isfinite(table) & ~np.signbit(table)]
    middles, sizes = (table[1:] + table[:-1]) / 2, np.abs(values.astype("f8"))
    below, above = np.searchsorted(middles, sizes, "left"), np.searchsorted(middles, sizes, "right")
    result = np.copysign(table[np.where(below % 2, above, below)], values)
    return np.where(np.isnan(values), np.nan if kind in ("e4m3", "e5m2") else table[-1], result)


def narrowed(opcode, kind, *inputs):
    """Both elements of each result, the lower first."""
    if kind != "e2m1":
        return apply(opcode, "u2", *inputs, target=target_of(kind)).view(MINIFLOATS[kind])
    code = f"{{ .reg .b8 pair; {opcode} pair, %r1, %r2; mov.b16 %rs0, {{pair, 0}}; }}"
    pairs = evaluate(code, "u1", *inputs, target="sm_100a")
    return np.stack([pairs & 15, pairs >> 4], axis=1).ravel().view(MINIFLOATS[kind])


@pytest.mark.parametrize("kind", MINIFLOATS)
def test_f32_on_and_beside_every_value_and_every_tie(kind):
    table = np.unique(np.nan_to_num(all_values(kind).astype("f4"), posinf=65536, neginf=-65536))
    points = np.concatenate([table, (table[1:] + table[:-1]) / 2, np.float32([-0.0, 3e38, np.inf, -np.inf, -np.nan])])
    values = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
    both = np.stack([values[::-1], values], axis=1).ravel()
    assert_same(narrowed(f"cvt.rn.satfinite.{kind}x2.f32", kind, values, values[::-1]), nearest(both, kind))
    rectified = narrowed(f"cvt.rn.satfinite.relu.{kind}x2.f32", kind, values, values[::-1])
    assert_same(rectified, nearest(np.where(both <= 0, 0, both), kind))


@pytest.mark.parametrize("kind", ["e4m3", "e5m2"])
def test_every_f16_down_to_fp8(kind):
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    assert_same(narrowed(f"cvt.rn.satfinite.{kind}x2.f16x2", kind, halves.view("u4")), nearest(halves, kind))


@pytest.mark.parametrize("kind", MINIFLOATS)
def test_every_code_up_to_f16(kind):
    values = all_values(kind)
    codes, prepare, source = values.view("u1"), "", "%rs1"
    pairs = codes.view("u2")
    if kind == "e2m1":
        pairs = (codes[0::2] | codes[1::2] << 4).astype("u4") << 16
        prepare, source = ".reg .b8 byte<4>; mov.b32 {byte0, byte1, byte2, byte3}, %r1;", "byte2"
    for relu, expected in {"": values, ".relu": np.where(values.astype("f4") <= 0, 0, values.astype("f4"))}.items():
        code = f"{prepare} cvt.rn{relu}.f16x2.{kind}x2 %r0, {source};"
        assert_same(evaluate(code, "u4", pairs, target=target_of(kind)).view("f2"), expected)


@pytest.mark.parametrize("satfinite", ["", ".satfinite"])
@pytest.mark.parametrize("mode", ["rz", "rp"])
def test_scales_round_to_a_power_of_two(mode, satfinite):
    powers = np.arange(255, dtype="u1").view(ml_dtypes.float8_e8m0fnu).astype("f4")
    values = np.concatenate([powers, powers * 1.5, -powers[:4], np.float32([0, 2.0**-130, np.inf, np.nan])])
    below, above = np.searchsorted(powers, abs(values), "right") - 1, np.searchsorted(powers, abs(values), "left")
    expected = np.where(np.isinf(values), 255, below if mode == "rz" else above).clip(0, 254 if satfinite else 255)
    expected[-1] = 255
    opcode = f"cvt.{mode}{satfinite}.ue8m0x2"
    from_f32 = apply(f"{opcode}.f32", "u2", values[1::2], values[0::2], target="sm_100a")
    from_bf16 = apply(f"{opcode}.bf16x2", "u2", values.astype(ml_dtypes.bfloat16).view("u4"), target="sm_100a")
    assert from_f32.view("u1").tolist() == from_bf16.view("u1").tolist() == expected.tolist()


def test_every_scale_up_to_bf16():
    codes = np.arange(256, dtype="u1")
    found = apply("cvt.rn.bf16x2.ue8m0x2", "u4", codes.view("u2"), target="sm_100a")
    assert_same(found.view(ml_dtypes.bfloat16), codes.view(ml_dtypes.float8_e8m0fnu))


@pytest.mark.parametrize(("kind", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_halves_can_stay_finite(kind, dtype):
    values, largest = np.float32([np.inf, -3.4e38, np.nan, 1.5]), float(ml_dtypes.finfo(dtype).max)
    assert_same(apply(f"cvt.rn.satfinite.{kind}.f32", dtype, values), [largest, -largest, np.nan, 1.5])
    pairs = apply(f"cvt.rz.relu.satfinite.{kind}x2.f32", "u4", values[1::2], values[0::2])
    assert_same(pairs.view(dtype), [largest, 0, np.nan, 1.5])


def test_packing_with_saturation():
    a, b, c = np.int32([70000, -70000, 1]), np.int32([-2, 200, 2]), np.uint32([0x12345678] * 3)
    assert apply("cvt.pack.sat.s16.s32", "u4", a, b).tolist() == [0x7FFFFFFE, 0x800000C8, 0x00010002]
    assert apply("cvt.pack.sat.u16.s32", "u4", a, b).tolist() == [0xFFFF0000, 0x000000C8, 0x00010002]
    assert apply("cvt.pack.sat.s8.s32.b32", "u4", a, b, c).tolist() == [0x56787FFE, 0x5678807F, 0x56780102]
    assert apply("cvt.pack.sat.u4.s32.b32", "u4", a, b, c).tolist() == [0x345678F0, 0x3456780F, 0x34567812]
    assert apply("cvt.pack.sat.s2.s32.b32", "u4", a, b, c).tolist() == [0x23456786, 0x23456789, 0x23456785]


def fields(word, bits, sign):
    """The fields of a word as Python integers, lowest first."""
    values = [int(word) >> start & (1 << bits) - 1 for start in range(0, 32, bits)]
    return [value - (1 << bits) if sign == "s" and value >> bits - 1 else value for value in values]


@pytest.mark.parametrize(("left", "right"), list(itertools.product("us", repeat=2)))
def test_dot_products(left, right):
    for name, bits, skipped in [("dp4a", 8, 0), ("dp2a.lo", 16, 0), ("dp2a.hi", 16, 2)]:
        expected = [
            (sum(map(int.__mul__, fields(a, bits, left), fields(b, 8, right)[skipped:])) + int(c)) % 2**32
            for a, b, c in WORDS.T
        ]
        assert apply(f"{name}.{left}32.{right}32", "u4", *WORDS).tolist() == expected


@pytest.mark.parametrize("sign", "us")
def test_24_bit_products(sign):
    products = np.array([fields(a, 24, sign)[0] * fields(b, 24, sign)[0] for a, b, _ in WORDS.T])
    np.testing.assert_array_equal(apply(f"mul24.lo.{sign}32", "u4", *WORDS[:2]), products % 2**32)
    np.testing.assert_array_equal(apply(f"mad24.hi.{sign}32", "u4", *WORDS), ((products >> 16) + WORDS[2]) % 2**32)


def test_saturating_high_products():
    big, addends = np.int32([2**22, -(2**22), 2**22]), np.int32([2**31 - 2, 2 - 2**31, 1])
    assert apply("mad24.hi.sat.s32", "i4", big, abs(big), addends).tolist() == [2**31 - 1, -(2**31), 2**28 + 1]
    assert apply("mad.hi.sat.s32", "i4", big, abs(big), addends).tolist() == [2**31 - 1, -(2**31), 2**12 + 1]


@pytest.mark.parametrize(("kind", "dtype"), [("u16x2", "u2"), ("s16x2", "i2")])
def test_pairs_of_16_bit_integers(kind, dtype):
    a, b = WORDS[:2].view(dtype)
    for name, expected in {"add": a + b, "min": np.minimum(a, b), "max": np.maximum(a, b)}.items():
        np.testing.assert_array_equal(apply(f"{name}.{kind}", "u4", *WORDS[:2]).view(dtype), expected)


def test_finding_the_nth_set_bit():
    bases, offsets = np.uint32([3, 3, 2, 2, 2, 3, 0, 31]), np.int32([1, -1, 1, -1, 0, 0, 16, -17])
    found = apply("fns.b32", "i4", np.full(8, 0xAAAAAAAA, "u4"), bases, offsets)
    assert found.tolist() == [3, 3, 3, 1, -1, 3, 31, -1]
