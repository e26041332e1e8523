"""Neither range nor bits are lost, and infinities and NaNs carry through."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from tests.blackwell.support import e4m3, e8m0, wide
from tests.scaled.support import ARCHS, TYPES, as_scales, assert_product, operand
from tests.scaled.test_op import multiply
from tests.support import bf16, f16

SOME_PAIRS = [("bf16", "bf16"), ("f16", "bf16"), ("bf16", "e2m1"), ("f16", "f16"), ("e4m3", "e5m2"), ("e2m1", "e2m1")]
EVERY_WAY = [
    *(pytest.param(pair, "sm_90a", marks=[] if pair in SOME_PAIRS else pytest.mark.card) for pair in itertools.product(TYPES, repeat=2)),
    *(pytest.param(pair, "sm_100a", marks=pytest.mark.blackwell) for pair in SOME_PAIRS[-2:]),
]


def check(*operands, arch):
    assert_product(multiply(*operands, arch=arch), *operands)


@pytest.mark.parametrize(("types", "arch"), EVERY_WAY, ids=str)
def test_the_ends_of_the_scales_and_of_the_data(types, arch):
    """Each row takes its own scales, so that all meet: those that cancel, and those whose product leaves float32."""
    exponents = np.array([-127, -126, -120, -101, -64, -20, -1, 0, 1, 20, 63, 101, 120, 126, 127, 128])[:, None]
    (a, _), (b, _) = (operand(16, 32, type, "none", seed) for seed, type in enumerate(types))
    a, b, scales = abs(a), abs(b), as_scales(exponents, e8m0)
    ends = [(x, *(np.full_like(x, getattr(jnp.finfo(x.dtype), end)) for end in ("max", "smallest_subnormal", "eps"))) for x in (a, b)]
    for x in ends:  # The tensor cores' sums are less exact on subnormals, so these rows have one term.
        x[2][:, 1:] = 0
    left, right = (np.concatenate([*x[:3], 0 * x[3]]) for x in ends)
    check(left, np.tile(scales, (4, 1)), right, np.tile(scales, (4, 1)), arch=arch)


@pytest.mark.parametrize(("types", "arch"), EVERY_WAY, ids=str)
def test_infinities_and_nans(types, arch):
    (a, a_scale), (b, b_scale) = (operand(16, 64, type, "u8", seed) for seed, type in enumerate(types))
    for x, column in ((a, 3), (b, 40)):
        x[0], x[1] = 0, 1
        if x.dtype != TYPES["e2m1"]:
            x[2:5, column], x[5, 7] = np.array([np.inf, -np.inf, np.nan]).astype(x.dtype), np.array(np.inf).astype(x.dtype)
    a_scale[6, 1], b_scale[0, 0], a_scale[2], b_scale[3] = 255, 255, 0, 0
    check(a, a_scale, b, b_scale, arch=arch)


@pytest.mark.parametrize("other", [bf16, f16, e4m3])
def test_every_bit_of_f16_counts(other):
    a = np.random.default_rng(0).integers(0, 0x7C00, (32, 32), np.uint16).view(f16)
    scale = as_scales(np.arange(-80, 80, 5)[:, None], e8m0)
    found = multiply(a, scale, np.eye(32).astype(other), None)
    np.testing.assert_array_equal(found, wide(a) * wide(scale))


@pytest.mark.parametrize("arch", ARCHS)
def test_scales_that_the_hardware_has_no_code_for(arch):
    (a, a_scale), (b, b_scale) = operand(16, 64, "e4m3", "i8", 0), operand(16, 64, "e2m1", "i8", 1)
    a_scale[:8], b_scale[:] = -128, 100
    check(a, a_scale, b, b_scale, arch=arch)
    (a, a_scale), (b, b_scale) = operand(16, 64, "e2m1", "e4m3", 0), operand(16, 64, "e2m1", "e4m3", 1)
    b_scale[3, 1], a_scale[0, 0], a_scale[1], a_scale[2] = -1.5, np.nan, 448, 2.0**-9
    check(a, a_scale, b, b_scale, arch=arch)
