"""Products of values, by mma.sync."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import (
    bf16,
    coalesced,
    compiled,
    examples,
    f16,
    f32,
    product,
    refused,
    run,
    small_integers,
    spec,
    staged,
)

WARP_GRIDS = st.sampled_from([(1, 4), (2, 2), (4, 1), (1, 1), (2, 4), (1, 8)])


@pytest.mark.parametrize("m", [16, 32, 48, 64])
@examples(5, on_card=8)
@given(
    n=st.sampled_from([64, 8, 16, 24, 128]),
    k=st.sampled_from([32, 16, 48]),
    types=st.sampled_from([(bf16, f32), (f16, f32), (f16, f16)]),
    warps=WARP_GRIDS,
    stated=st.sets(st.sampled_from("abc")),
)
def test_any_of_the_three_layouts_decides_the_others(m, n, k, types, warps, stated):
    if m == 48 or n == 24:  # Only a power of two of the tiles spreads over warps.
        warps = (1 if m == 48 else warps[0], 1 if n == 24 else warps[1])

    def body(a, b, c, out):
        left = a.load(mg.Layout.mma_left(warps)) if "a" in stated else a
        right = b.load(mg.Layout.mma_right(warps)) if "b" in stated else b
        out[...] = mg.mma(left, right, c.load(mg.Layout.mma(warps)) if "c" in stated else mg.full((m, n), 1, c.dtype))

    a, b, c = small_integers((m, k), types[0]), small_integers((k, n), types[0], 1), small_integers((m, n), types[1], 2)
    found = run(body, spec((m, n), c.dtype), a, b, c, warps=warps[0] * warps[1])
    assert_same(found + 0, product(a, b, c.dtype) + (c if "c" in stated else 1))


@pytest.mark.parametrize(("m", "warps"), [(16, (1, 4)), (32, (2, 2)), (64, (4, 1))])
def test_refs_are_loaded_by_ldmatrix_and_every_warp_gets_its_own_tiles(m, warps):
    def body(a, b, out):
        result = mg.mma(staged(a), staged(b))
        assert result.layout == mg.Layout.mma(warps)
        out[...] = result

    a, b = small_integers((m, 64), bf16), small_integers((64, 64), bf16, 1)
    assert_same(run(body, spec((m, 64)), a, b) + 0, product(a, b))
    ptx = compiled(body, spec((m, 64)), a, b).ptx
    assert "ld.shared" not in ptx and not re.search(r"prmt|mov.b32\s+\S+, \{", ptx[ptx.index("ldmatrix") :])
    assert ptx.count("mma.sync") == m // 16 * 8 * 4 // 4


@pytest.mark.parametrize("arch", ["sm_90a", pytest.param("sm_100a", marks=pytest.mark.blackwell)])
def test_two_products_for_each_step_of_k(arch):
    def body(a, b, out):
        def step(k, total):
            for i in range(2):
                total = mg.mma(a.at[i, :, mg.ds(k, 16)], b.at[i, mg.ds(k, 16)], total)
            return total

        out[...] = mg.fori_loop(0, 64, step, mg.zeros(out.shape, layout=mg.Layout.mma((2, 2))), step=16)

    a, b = small_integers((2, 32, 64), bf16), small_integers((2, 64, 32), bf16, 1)
    assert_same(run(body, spec((32, 32)), a, b, arch=arch) + 0, product(a, b).sum(0))


def test_a_result_is_the_next_left_operand_where_warps_split_only_rows():
    def body(a, b, out):
        out[...] = mg.mma(mg.mma(a, b).astype(f16), b)

    a, b = small_integers((32, 16), f16), small_integers((16, 16), f16, 1)
    assert_same(run(body, spec((32, 16)), a, b, warps=2) + 0, product(product(a, b), b))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: mg.mma(x.at[:8], x), "M must be a multiple of 16, but it is 8"),  # <-
        (lambda x: mg.mma(x, x.at[:, :12]), "N must be a multiple of 8"),  # <-
        (lambda x: mg.mma(x.at[:, :24], x.at[:24]), "K must be a multiple of 16"),  # <-
        (lambda x: mg.mma(x, x.at[:16]), r"must be \[M,K\]"),  # <-
        (lambda x: mg.mma(x.at[0], x), r"must be \[M,K\]"),  # <-
        (lambda x: mg.mma(x, x.bitcast(f16)), "takes bf16 into f32"),  # <-
        (lambda x: mg.mma(x, x, mg.zeros((32, 32), bf16)), "takes bf16 into f32"),  # <-
        (lambda x: mg.mma(coalesced(x), x), r"its left operand[\s\S]*mma_left"),  # <-
        (lambda x: mg.mma(x, x, coalesced(x).astype(f32)), "whole tiles of 16x8"),  # <-
        (lambda x: mg.mma(x.load(mg.Layout.mma((1, 4))), x, mg.mma(x, x)), "its left operand"),  # <-
        (lambda x: mg.Layout.mma(4), "along the rows and along the columns"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    with refused(message):
        compiled(lambda x, out: use(x), spec((1,)), spec((32, 32), bf16))
