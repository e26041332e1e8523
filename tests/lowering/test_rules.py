import pytest

import mosaicgpu as mg
from mosaicgpu.dialect.ir import OP_KINDS
from mosaicgpu.lowering.context import RULES
from tests.support import bf16, compiled, f32, i32, spec


@pytest.mark.parametrize("name", sorted(OP_KINDS))
def test_every_op_has_a_rule(name):
    assert OP_KINDS[name] in RULES


def test_accumulators_move_by_stmatrix_and_ldmatrix():
    def body(x, out):
        s, t = (mg.smem(mg.Buffer.swizzled((64, 64), bf16)) for _ in range(2))
        s[...] = x.load(mg.Layout.wgmma())
        t.T[...] = s.load(mg.Layout.wgmma())
        out[...] = t.load(mg.Layout.strided((64, 64), vector=8))

    ptx = compiled(body, spec((64, 64), bf16), spec((64, 64), bf16)).ptx
    for instruction in ("stmatrix.sync.aligned.m8n8.x4.shared", "ldmatrix", "x4.trans", "ld.shared.v", "st.global.v"):
        assert ptx.count(instruction) == 4, instruction


@pytest.mark.parametrize(("multiple", "loads"), [(1, 4), (2, 2), (4, 1)])
def test_a_known_multiple_widens_accesses(multiple, loads):
    def body(start, x, out):
        out[...] = x[mg.ds(mg.multiple_of(start[...], multiple), 512)]

    ptx = compiled(body, spec((512,)), spec((), i32), spec((1024,))).ptx
    assert ptx.count("ld.global") == 1 + loads


def test_device_loops_stay_loops():
    def body(x, out):
        out[...] = mg.fori_loop(0, 4, lambda i, v: v * v, x[...])

    assert compiled(body, spec((128,), f32), spec((128,), f32)).ptx.count("mul.rn.f32") == 1
