"""Calls that `jax.export` stored with a release run in every later one. Never change a stored file: add one."""

from pathlib import Path

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, product, small_integers

STORED = sorted(Path(__file__).parent.glob("call_version*.bin"))
A, B = small_integers((3, 64, 32), bf16), small_integers((32, 16), bf16, seed=1)


def products(a, b):
    """What was stored, under `vmap`. It has tensor maps, a swizzle, a cluster, a workspace and an assertion."""

    @mg.kernel(out_shape=jax.ShapeDtypeStruct((2, 64, 16), np.float32), grid=2, cluster=2, arch="sm_90a")
    def multiply(a, b, out):
        a_tile, b_tile = (mg.smem(mg.Buffer.swizzled(x.shape, x.dtype)) for x in (a, b))
        landed, acc, visits = mg.Barrier(2), mg.wgmma.Accumulator((64, 16)), mg.workspace((), np.int32)
        mg.tma.load(a, a_tile, landed, multicast_axis=0)
        mg.tma.load(b, b_tile, landed)
        landed.wait()
        mg.device_assert((visits.atomic_add(1) < 2) & (b_tile[0, 0] < 9), "b starts too large")
        mg.wgmma.mma(acc, a_tile, b_tile)
        mg.wgmma.wait(0)
        out[mg.block_index(0)] = acc.read() + mg.block_index(0)

    return jax.vmap(multiply, (0, None))(a, b)


def stored(path):
    return jax.export.deserialize(bytearray(path.read_bytes())).call


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_a_stored_call_gives_what_its_source_does(path):
    expected = product(A, B)[:, None] + np.float32([0, 1])[:, None, None]
    for function in (stored(path), products):
        assert_same(function(A, B), expected)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_a_stored_call_keeps_its_names_and_lines(path):
    with pytest.raises(mg.SimulationError, match=r"b starts too large[\s\S]*'multiply'[\s\S]*products\.py:\d+"):
        mg.simulate(stored(path), A, B + 20)
