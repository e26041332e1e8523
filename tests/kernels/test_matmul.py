import dataclasses
import functools
import inspect
import itertools
import types

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.kernels import blackwell_matmul, hopper_matmul, matmul
from mosaicgpu.kernels.dense import choose_tiling
from mosaicgpu.runtime import devices
from mosaicgpu.testing import assert_same
from tests.support import ALL_FLAGS, EACH_PAIR_OF_FLAGS, bf16, f16, f32, refused, sized, small_integers, spec

ORDERS = list(itertools.product([False, True], repeat=2))
KERNELS = {"sm_90a": hopper_matmul.hopper_matmul, "sm_100a": blackwell_matmul.blackwell_matmul}


@pytest.fixture(params=["sm_90a", pytest.param("sm_100a", marks=pytest.mark.blackwell)])
def arch(request):
    return request.param


def check_exact(multiply, m, n, k, dtype=bf16, transpose_a=False, transpose_b=False):
    a, b = small_integers((m, k), dtype), small_integers((k, n), dtype, 1)
    result = multiply(a.T if transpose_a else a, b.T if transpose_b else b)
    assert_same(result, (a.astype(np.float32) @ b.astype(np.float32) + 0).astype(dtype))


@pytest.mark.parametrize(("transpose_a", "transpose_b", "ragged"), sized(EACH_PAIR_OF_FLAGS, on_card=ALL_FLAGS))
def test_every_order_and_type(transpose_a, transpose_b, ragged, arch):
    shape, dtype = ((131, 77, 203), f16) if ragged else ((256, 128, 128), bf16)
    multiply = jax.jit(functools.partial(matmul, transpose_a=transpose_a, transpose_b=transpose_b, arch=arch))
    check_exact(multiply, *shape, dtype, transpose_a, transpose_b)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 300, 8), (300, 1, 70), (129, 65, 65), (8, 8, 1100), (0, 8, 8), (8, 0, 8), (8, 8, 0)]
)
def test_ragged_tiny_and_empty_shapes(shape, arch):
    check_exact(functools.partial(matmul, arch=arch), *shape)


def test_a_stride_that_rules_tma_out_is_padded():
    check_exact(matmul, 128, 64, 255)


def test_ragged_edges_need_no_padding():
    def pads(k):
        return " pad[" in str(jax.make_jaxpr(matmul)(spec((1001, k), bf16), spec((k, 328), bf16)))

    assert (pads(200), pads(201)) == (False, True)


TILINGS = [(384, 520, 256, 4), (384, 256, 256, 2), (1160, 264, 128, 6), (640, 192, 64, 2)]


@pytest.mark.parametrize(
    ("sizes", "transposed"),
    sized(list(zip(TILINGS, itertools.cycle([False, True]))), on_card=list(itertools.product(TILINGS, [False, True]))),
    ids=str,
)
def test_blocks_that_work_through_many_tiles(sizes, transposed, arch):
    """With an odd number of tile rows, the last block of a cluster lies wholly outside."""
    m, n, width, blocks = sizes
    tiling = dataclasses.replace(choose_tiling(m, n, blocks), n=width, stages=3, band=2)

    def multiply(a, b):
        return KERNELS[arch](a, b, spec((m, n), bf16), transposed, transposed, tiling, arch)

    check_exact(multiply, m, n, 136, bf16, transposed, transposed)


@pytest.mark.parametrize("dtype", [bf16, f16])
def test_sums_are_taken_in_float32_and_rounded_once(dtype, arch):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype(dtype) for shape in ((64, 2048), (2048, 64)))
    exact = a.astype(np.float64) @ b.astype(np.float64)
    half_a_step = float(jax.numpy.finfo(dtype).eps) / 2
    np.testing.assert_allclose(np.asarray(matmul(a, b, arch=arch), np.float64), exact, rtol=half_a_step, atol=1e-3)


@pytest.mark.card
@pytest.mark.parametrize("shape", [(4096, 4096, 1024), (4000, 5000, 3000), (128, 8192, 4096), (1500, 1500, 1501)])
def test_large_products(shape, arch):
    check_exact(functools.partial(matmul, arch=arch), *shape)


@pytest.mark.parametrize(
    ("size", "order"),
    [*itertools.product([512, 1280], sized(ORDERS[::3], on_card=ORDERS)), *itertools.product([8192], ORDERS)],
    ids=str,
)
def test_no_spills_and_no_serialised_wgmma(size, order, arch):
    multiply = functools.partial(matmul, transpose_a=order[0], transpose_b=order[1])
    (kernel,) = mg.compile(multiply, spec((size, size), bf16), spec((size, size), bf16), arch=arch)
    assert (kernel.spill_bytes, kernel.warnings) == (0, ())
    assert "multicast::cluster" in kernel.ptx


@pytest.mark.parametrize(
    ("capability", "instruction"), [("9.0", "wgmma.mma_async"), ("10.0", "tcgen05.mma.cta_group::2")]
)
def test_the_card_chooses_the_kernel(capability, instruction, monkeypatch):
    card = types.SimpleNamespace(compute_capability=capability, core_count=100)
    monkeypatch.setattr(devices, "default_gpu", lambda: card)
    jax.clear_caches()
    try:
        (kernel,) = mg.compile(matmul, spec((4096, 512), bf16), spec((512, 4096), bf16))
    finally:
        jax.clear_caches()
    assert instruction in kernel.ptx


@pytest.mark.parametrize("module", [hopper_matmul, blackwell_matmul])
def test_the_kernel_is_short(module):
    assert len(inspect.getsource(module).splitlines()) < 120


@pytest.mark.parametrize(
    ("a", "b", "arch", "message"),
    [
        (spec((8, 16), bf16), spec((8, 16), bf16), None, "inner dimensions of `matmul` differ, 16 and 8"),
        (spec((8, 8), f32), spec((8, 8), f32), None, "a is float32"),
        (spec((8, 8), bf16), spec((8, 8), f16), None, "both bfloat16 or both float16"),
        (spec((2, 8, 8), bf16), spec((8, 8), bf16), None, "two matrices"),
        (spec((8, 8), bf16), spec((8, 8), bf16), "sm_80", "no architecture 'sm_80'"),
    ],
)
def test_bad_operands_are_refused_at_the_callers_line(a, b, arch, message):
    with refused(message):
        jax.eval_shape(lambda a, b: matmul(a, b, arch=arch), a, b)  # <-
