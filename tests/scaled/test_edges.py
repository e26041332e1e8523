"""Neither range nor bits are lost, and infinities and NaNs carry through."""

import itertools

import numpy as np
import pytest

from tests.blackwell.support import e4m3, e8m0, wide
from tests.scaled.support import TYPES, as_scales, assert_product, at_the_ends, operand, with_infinities_and_nans
from tests.scaled.test_op import multiply
from tests.support import ARCHS, bf16, f16

SOME_PAIRS = [("bf16", "bf16"), ("f16", "bf16"), ("bf16", "e2m1"), ("f16", "f16"), ("e4m3", "e5m2"), ("e2m1", "e2m1")]
EVERY_WAY = [
    *(
        pytest.param(pair, "sm_90a", marks=[] if pair in SOME_PAIRS else pytest.mark.card)
        for pair in itertools.product(TYPES, repeat=2)
    ),
    *(pytest.param(pair, "sm_100a", marks=pytest.mark.blackwell) for pair in SOME_PAIRS[-2:]),
]


def check(*operands, arch):
    assert_product(multiply(*operands, arch=arch), *operands)


@pytest.mark.parametrize("operands", [at_the_ends, with_infinities_and_nans])
@pytest.mark.parametrize(("types", "arch"), EVERY_WAY, ids=str)
def test_extreme_operands(operands, types, arch):
    check(*operands(types), arch=arch)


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
