"""Tilings that the rule keeps for large products, forced on small ones and on few blocks; and the rule itself."""

import functools
import inspect
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.kernels import matmul
from mosaicgpu.kernels.gemm import blackwell, hopper
from mosaicgpu.kernels.gemm.launch import Options, product
from mosaicgpu.kernels.gemm.problem import Problem, Tiling
from mosaicgpu.kernels.gemm.tiling import candidates, choose_tiling
from mosaicgpu.kernels.gemm.work import DenseWork, banded
from tests.kernels.product_support import ORDERS, assert_rounded, e4m3, integers, stored, wide
from tests.support import ARCHS, bf16, examples, f32, i32, sized, spec

BF16 = np.dtype(bf16)


def check(tile, m, n, k, dtype=bf16, out_dtype=bf16, arch="sm_90a", **others):
    (a, b), (bias, scale) = integers((2, m, k), (2, k, n), dtype=dtype), integers((1, 1, n), (2, m, 1), dtype=np.int32)
    options = Options.on_card(arch, out_dtype, tiling=tile, epilogue=lambda y, bias, scale: y * scale + bias, **others)
    operands = stored(a, options.transpose_a), stored(b, options.transpose_b), (bias, scale)
    found = jax.jit(functools.partial(product, options=options))(*operands)
    assert_rounded(found, wide(a) @ wide(b) * scale + bias, out_dtype)


def tiling(m, n, cluster, k=64, **others):
    return Tiling(m, n, k, stages=3, cluster=cluster, band=2, blocks=cluster, **others)


@pytest.mark.parametrize(
    ("tile", "shape", "options"),
    [
        (tiling(128, 256, 2), (260, 200, 136), {}),  # The last cluster's second block lies wholly outside.
        (tiling(64, 192, 2, side_by_side=True), (70, 200, 300), {"transpose_a": True}),
        (tiling(128, 96, 1), (130, 100, 70), {"transpose_b": True, "out_dtype": f32}),
        (tiling(48, 128, 2, swapped=True), (100, 130, 70), {}),
        (tiling(16, 64, 1, swapped=True, splits=3), (17, 70, 330), {"out_dtype": f32}),
        (tiling(128, 128, 1, k=128), (130, 70, 300), {"dtype": e4m3, "promotes": True}),
    ],
    ids=lambda x: "x".join(map(str, x)) if isinstance(x, tuple) else "",
)
def test_blocks_that_work_through_many_tiles(tile, shape, options):
    check(tile, *shape, **options)


@pytest.mark.blackwell
@pytest.mark.parametrize(("tile", "transposed"), [(tiling(128, 256, 2), False), (tiling(128, 64, 1, splits=2), True)])
def test_blackwell_blocks_that_work_through_many_tiles(tile, transposed):
    check(tile, 260, 100, 136, arch="sm_100a", transpose_a=transposed, transpose_b=transposed)


@pytest.mark.parametrize("share", range(sized(1, on_card=12)))
@examples(3, on_card=8)
@given(data=st.data())
def test_any_tiling_that_the_rule_might_choose(share, data):
    random = np.random.default_rng([share, data.draw(st.integers(0, 2**20))])
    dtype, out_dtype = map(np.dtype, [(bf16, bf16), (bf16, f32), (e4m3, bf16), (np.int8, i32)][random.integers(4)])
    flags = ORDERS[random.integers(4)] if dtype == bf16 else (False, True)
    shape, promotes = random.integers(1, sized(200, on_card=900), 3).tolist(), dtype == e4m3 and random.random() < 0.5
    options = dict(zip(("transpose_a", "transpose_b", "promotes"), (*flags, bool(promotes)), strict=True))
    tilings = list(candidates(Problem(*shape, dtype, dtype, out_dtype, **options), "sm_90a", 4, may_split=True))
    check(tilings[random.integers(len(tilings))], *shape, dtype, out_dtype, **options)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 9))
def test_a_sweep_takes_each_tile_once(rows, cols, band):
    taken = zip(*banded(np.arange(rows * cols), rows, cols, band), strict=True)
    assert sorted(taken) == list(np.ndindex(rows, cols))


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("shape", [(16, 4096, 16384), (8192, 32, 8192), (256, 256, 65536), (128, 8192, 8192)], ids=str)
def test_thin_products_spread_over_the_card(shape, arch):
    problem = Problem(*shape, BF16, BF16, BF16)
    work = DenseWork(problem, choose_tiling(problem, arch, 132))
    assert work.clusters * work.tile.cluster >= 64


def test_only_products_with_few_tiles_are_split():
    deep, square = (choose_tiling(Problem(n, n, 65536, BF16, BF16, BF16), "sm_90a", 132) for n in (128, 8192))
    assert (deep.splits > 8, square.splits) == (True, 1)


SQUARE = 8192, 8192, 8192


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        *((SQUARE, bf16, {"transpose_a": a, "transpose_b": b}) for a, b in sized(ORDERS[::3], on_card=ORDERS)),
        (SQUARE, e4m3, {"transpose_b": True, "precision": "highest"}),
        (SQUARE, jnp.int8, {"transpose_b": True}),
        ((16, 28672, 8192), bf16, {}),
    ],
    ids=str,
)
@pytest.mark.parametrize("arch", ARCHS)
def test_no_spills_and_no_serialised_wgmma(shape, dtype, options, arch):
    m, n, k = shape
    a, b = (m, k)[:: -1 if options.get("transpose_a") else 1], (k, n)[:: -1 if options.get("transpose_b") else 1]
    kernel = mg.compile(functools.partial(matmul, **options), spec(a, dtype), spec(b, dtype), arch=arch)[0]
    assert (kernel.spill_bytes, kernel.warnings) == (0, ())
    assert "multicast::cluster" in kernel.ptx or math.prod(shape) < math.prod(SQUARE)


@pytest.mark.parametrize("module", [hopper, blackwell])
def test_the_kernel_is_short(module):
    assert len(inspect.getsource(module).splitlines()) < 120
