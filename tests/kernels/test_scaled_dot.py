import functools
import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.kernels import scaled_dot
from mosaicgpu.kernels.scaled import call, widening
from mosaicgpu.kernels.scaled.formats import Scaled
from tests.blackwell.support import e2m1, e4m3, e8m0
from tests.scaled.support import (
    SCALES,
    TYPES,
    assert_product,
    at_the_ends,
    case_name,
    covering,
    operand,
    with_infinities_and_nans,
)
from tests.support import ARCHS, bf16, f32, refused, sized, spec

CASES = covering(
    {
        "types": list(itertools.product(TYPES, repeat=2)),
        "shape": [(1, 1, 1), (17, 130, 96), (131, 9, 300), (64, 72, 544)],
        "a_scale": list(SCALES),
        "b_scale": list(SCALES),
        "stored": ["MK,NK", "MK,KN", "KM,NK", "KM,KN"],
        "way": ["as stored", "widened"],
        "acc": [None, "float32", "bfloat16"],
        "out": ["float32", "bfloat16", "float16"],
    }
)


@pytest.fixture
def take(monkeypatch):
    """Makes small products go the way of large ones."""

    def choose(way):
        monkeypatch.setattr(call, "WIDENING_PAYS", (0, 0) if way == "widened" else (np.inf, np.inf))
        call._scaled_dot.clear_cache()

    yield choose
    call._scaled_dot.clear_cache()


def multiply(a, a_scale, b, b_scale, *rest, stored="MK,NK", arch=None):
    """Takes `b` as [N,K]."""
    flags = {"transpose_a": stored.startswith("KM"), "transpose_b": stored.endswith("NK")}
    a, b = a.T if flags["transpose_a"] else a, b if flags["transpose_b"] else b.T
    return np.asarray(scaled_dot(a, a_scale, b, b_scale, *rest, **flags, arch=arch))


def check(types, shape, a_scale="e8m0", b_scale="e8m0", acc=None, out="float32", **options):
    (m, n, k), dtype = shape, jnp.dtype(out)
    operands = *operand(m, k, types[0], a_scale, 0), *operand(n, k, types[1], b_scale, 1)
    start = acc and np.random.default_rng(2).normal(size=(m, n)).astype(jnp.dtype(acc))
    assert_product(multiply(*operands, start, dtype, **options), *operands, 0.0 if acc is None else start, dtype)


def check_case(take, way, **case):
    take(way)
    check(**case)


@pytest.mark.card
@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_every_pair_of_choices(case, take):
    check_case(take, **case)


@pytest.mark.parametrize("case", random.Random(0).sample(CASES, 4), ids=case_name)
def test_a_sample_for_hopper(case, take, simulated):
    check_case(take, **case, arch="sm_90a")


FOR_BLACKWELL = random.Random(1).sample(CASES, 4)  # The first two are both widened, and alike in shape.


@pytest.mark.blackwell
@pytest.mark.parametrize("case", sized(FOR_BLACKWELL[:1] + FOR_BLACKWELL[2:], on_card=FOR_BLACKWELL), ids=case_name)
def test_a_sample_for_blackwell(case, take):
    check_case(take, **case, arch="sm_100a")


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(("types", "shape"), [(("bf16", "e2m1"), (9, 300, 1056)), (("e5m2", "e4m3"), (260, 70, 96))])
def test_blocks_that_work_through_many_tiles(types, shape, arch, take, monkeypatch):
    monkeypatch.setattr(mg, "multiprocessor_count", lambda arch: 1)
    check_case(take, "as stored", types=types, shape=shape, a_scale="none", arch=arch)


@pytest.mark.parametrize("shape", [(0, 8, 32), (8, 0, 32), (8, 8, 0)])
def test_empty_shapes(shape):
    check(("e4m3", "e2m1"), shape, acc="float32")


@pytest.mark.parametrize("operands", [at_the_ends, with_infinities_and_nans])
@pytest.mark.parametrize(
    "types",
    [("e5m2", "e4m3"), *(pytest.param(pair, marks=pytest.mark.card) for pair in [("bf16", "e2m1"), ("bf16",) * 2])],
)
def test_widening_first_loses_no_range(operands, types, take):
    take("widened")
    assert_product(multiply(*operands(types)), *operands(types))


@functools.partial(jax.jit, static_argnums=2)
def loses_range(data, scale, k_major):
    return widening.widen([Scaled(data, scale, k_major)], bf16, None).flags.any()


@pytest.mark.parametrize("k_major", [True, False])
@pytest.mark.parametrize(
    ("element", "exponent", "lost"),
    [(0, -127, False), (1, -127, False), (np.nan, 0, False), (1.125 / 64, -127, True), (2, 127, True), (1, -128, True)],
)
def test_only_an_element_that_bf16_cannot_hold_asks_for_a_second_product(element, exponent, lost, k_major):
    data, scale = operand(sized(32, on_card=80), 288, "e4m3", "i8", 0)
    data[-10, 256:], scale[-10, 8] = element, exponent
    assert loses_range(data if k_major else data.T, scale, k_major) == lost


@pytest.mark.card
@pytest.mark.parametrize("stored", ["MK,NK", "KM,KN"])
@pytest.mark.parametrize(
    ("types", "shape"),
    [
        (("e4m3", "e4m3"), (1500, 1300, 1000)),
        (("bf16", "e2m1"), (16, 40000, 1056)),
        (("f16", "e2m1"), (2000, 1500, 512)),
    ],
)
def test_large_products(types, shape, stored):
    check(types, shape, stored=stored)


def kernels_for(types, shape, arch):
    (m, n, k), (a_type, b_type) = shape, map(TYPES.get, types)
    a_scale = None if a_type == bf16 else spec((m, k // 32), e8m0)
    operands = spec((m, k), a_type), a_scale, spec((n, k), b_type), spec((n, k // 32), e8m0)
    return mg.compile(functools.partial(scaled_dot, transpose_b=True), *operands, arch=arch)


@pytest.mark.parametrize(
    ("types", "shape", "arch", "names"),
    [
        (("e4m3", "e4m3"), (4096, 4096, 4096), "sm_90a", ["widen", "matmul", "scaled_matmul"]),
        (("bf16", "e2m1"), (16, 28672, 8192), "sm_90a", ["scaled_matmul"]),
        (("e4m3", "e4m3"), (4096, 4096, 4096), "sm_100a", ["scaled_matmul"]),
    ],
)
def test_the_way_taken_and_that_nothing_spills(types, shape, arch, names):
    kernels = kernels_for(types, shape, arch)
    assert [(kernel.name, kernel.spill_bytes, kernel.warnings) for kernel in kernels] == [(n, 0, ()) for n in names]
    assert ("block_scale" in kernels[-1].ptx) == (arch == "sm_100a")


GOOD = {"a": spec((8, 64), e4m3), "a_scale": spec((8, 2), e8m0), "b": spec((64, 4), e2m1), "b_scale": None}


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"b": spec((32, 4), e2m1)}, "inner dimensions of `a` and `b` must be equal, but they are 64 and 32"),
        ({"a_scale": spec((2, 8), e8m0)}, r"`a_scale` must be \[M,K/32\], which is \[8, 2\]"),
        ({"b_scale": spec((4, 2), e4m3)}, r"`b_scale` must be \[N,K/16\], which is \[4, 4\]"),
        ({"b_scale": spec((8,), np.int8)}, r"`b_scale` must be \[N,K/32\]"),
        ({"a": spec((8, 64), np.int8)}, "`a` must be a matrix of bf16, f16, e4m3, e5m2 or e2m1, but it is int8"),
        ({"a": spec((8, 64), bool)}, "`a` must be a matrix of bf16.* bool"),
        ({"b": spec((64, 4), f32)}, "`b` must be a matrix of bf16.* float32"),
        ({"b": spec((2, 64, 4), bf16)}, "`b` must be a matrix"),
        ({"b": None}, "takes arrays, but `b` is of type NoneType"),
        ({"transpose_b": np.bool_(True)}, "`transpose_b` of `scaled_dot` is built into its kernels"),
        ({"a": spec((2**30 + 1, 64), e4m3)}, "no axis is longer than 2"),
        ({"a_scale": spec((8, 2), f32)}, "`a_scale` must be None, or of e8m0, uint8 or int8"),
        ({"a_scale": spec((8, 4), e4m3)}, "or of e4m3 if `a` is e2m1"),
        ({"acc": spec((4, 8), f32)}, r"`acc` must be \[8, 4\]"),
        ({"acc": spec((8, 4), np.int32)}, "`acc` must be .* of float32, bfloat16 or float16"),
    ],
)
def test_bad_operands_are_refused_at_the_callers_line(changed, message):
    with refused(message):
        jax.eval_shape(lambda given: scaled_dot(**given), GOOD | changed)  # <-


@pytest.mark.parametrize("dtype", [np.int32, e4m3, "no type", None, 3])
def test_a_bad_result_type_is_refused(dtype):
    with refused("`out_dtype` must be float32, bfloat16 or float16"):
        jax.eval_shape(lambda given: scaled_dot(**given, out_dtype=dtype), GOOD)  # <-
