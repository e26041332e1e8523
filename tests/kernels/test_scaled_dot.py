import dataclasses
import functools
import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.kernels import scaled, scaled_dot
from tests.blackwell.support import e2m1, e4m3, e8m0
from tests.scaled.support import ARCHS, SCALES, TYPES, as_scales, assert_product, case_name, covering, operand
from tests.support import bf16, f32, refused, spec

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
        monkeypatch.setattr(scaled, "WIDENING_PAYS", (0, 0) if way == "widened" else (np.inf, np.inf))
        scaled._scaled_dot.clear_cache()

    yield choose
    scaled._scaled_dot.clear_cache()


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


@pytest.mark.parametrize("case", random.Random(0).sample(CASES, 5), ids=case_name)
def test_a_sample_for_hopper(case, take, simulated):
    check_case(take, **case, arch="sm_90a")


@pytest.mark.blackwell
@pytest.mark.parametrize("case", random.Random(1).sample(CASES, 5), ids=case_name)
def test_a_sample_for_blackwell(case, take):
    check_case(take, **case, arch="sm_100a")
