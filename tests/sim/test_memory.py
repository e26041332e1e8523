"""Loads, stores, atomics and matrix moves, in every state space."""

import numpy as np
import pytest

from mosaicgpu.errors import SimulationError
from tests.sim.kernels import CLUSTER_SYNC, per_thread, run


@pytest.mark.parametrize(
    ("shape", "registers", "size"),
    [("b8", "%rs1", 1), ("v2.b16", "{%rs1, %rs2}", 4), ("v4.b32", "{%r1, %r2, %r3, %r4}", 16), ("f64", "%rd1", 8)],
)
def test_round_trip_through_every_space(shape, registers, size):
    source = np.random.default_rng(0).integers(0, 256, 32 * size, dtype=np.uint8)
    out = np.zeros_like(source)
    body = f""".local .align 16 .b8 frame[32];
        mad.wide.u32 %rd2, %t, {size}, %arg0; ld.global.nc.L1::no_allocate.{shape} {registers}, [%rd2];
        mad.lo.u32 %r5, %t, {size}, %smem; st.shared.{shape} [%r5], {registers}; bar.warp.sync -1;
        xor.b32 %r6, %t, 31; mad.lo.u32 %r5, %r6, {size}, %smem;
        cvt.u64.u32 %rd3, %r5; cvta.shared.u64 %rd3, %rd3; ld.{shape} {registers}, [%rd3];
        st.local.{shape} [frame+16], {registers};
        mov.u64 %rd4, frame; cvta.local.u64 %rd4, %rd4; ld.{shape} {registers}, [%rd4+16];
        mad.wide.u32 %rd2, %t, {size}, %arg1; st.{shape} [%rd2], {registers};"""
    run(body, source, out)
    np.testing.assert_array_equal(out.reshape(32, size), source.reshape(32, size)[::-1])


def test_narrow_loads_extend_by_their_sign():
    assert set(per_thread("ld.global.s8 %r0, [%arg0];", np.int8([-3]))) == {-3}
    assert set(per_thread("ld.global.u8 %r0, [%arg0];", np.int8([-3]))) == {253}


def test_lanes_may_point_into_different_arguments():
    body = "setp.lt.u32 %p1, %t, 16; selp.b64 %rd1, %arg0, %arg1, %p1; ld.b32 %r0, [%rd1];"
    assert per_thread(body, np.int32([1]), np.int32([2])).tolist() == [1] * 16 + [2] * 16


def test_arguments_may_alias():
    array = np.zeros(2, np.int32)
    assert set(per_thread("st.global.b32 [%arg0+4], 6; ld.global.b32 %r0, [%arg1];", array, array[1:])) == {6}


def test_module_variables():
    preamble = ".global .align 4 .u32 table[3] = {5, -6}; .shared .align 4 .b8 fixed[4];"
    body = "ld.global.b32 %r1, [table+4]; st.shared.b32 [fixed], %r1; st.shared.b32 [%smem], 0;"
    assert set(per_thread(body + "ld.shared.b32 %r0, [fixed];", preamble=preamble)) == {-6}


def test_fresh_registers_and_shared_memory_are_nan():
    assert np.isnan(per_thread("ld.shared.b32 %r0, [%smem];", checks=False).view(np.float16)).all()
    assert np.isnan(per_thread("mov.b32 %r0, %r9;").view(np.float32)).all()


def test_atomics_hand_out_distinct_tickets():
    counter, total = np.zeros(1, np.int32), np.zeros(1, np.float32)
    body = "atom.global.add.u32 %r0, [%arg0], 1; red.global.add.f32 [%arg1], 0f3F000000;"
    tickets = per_thread(body, counter, total, grid=5)
    assert sorted(tickets.ravel()) == list(range(160))
    assert (counter[0], total[0]) == (160, 80)


def test_blocks_read_each_others_shared_memory():
    body = f"""st.shared.b32 [%smem], %b; {CLUSTER_SYNC}
        mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1; mapa.shared::cluster.u32 %r2, %smem, %r1;
        ld.shared::cluster.b32 %r0, [%r2]; {CLUSTER_SYNC}"""
    assert per_thread(body, grid=6, cluster=2)[:, 0].tolist() == [1, 0, 3, 2, 5, 4]


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("trans", ["", ".trans"])
def test_matrix_moves(count, trans):
    matrices = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    fragments, back = np.zeros((32, 4, 2), np.uint16), np.zeros_like(matrices)
    registers = "{" + ", ".join(f"%acc{i}" for i in range(count)) + "}"
    four, shape = "{%acc0, %acc1, %acc2, %acc3}", f"sync.aligned.m8n8.x{count}{trans}.shared.b16"
    body = f"""mul.wide.u32 %rd1, %t, 16; add.s64 %arg0, %arg0, %rd1; add.s64 %arg1, %arg1, %rd1;
        add.s64 %arg2, %arg2, %rd1; mad.lo.u32 %r1, %t, 16, %smem;
        ld.global.v4.b32 {four}, [%arg0]; st.shared.v4.b32 [%r1], {four}; bar.warp.sync -1;
        ldmatrix.{shape} {registers}, [%r1]; st.global.v4.b32 [%arg1], {four};
        stmatrix.{shape} [%r1+512], {registers}; bar.warp.sync -1; setp.lt.u32 %p1, %t, {8 * count};
        @%p1 ld.shared.v4.b32 {four}, [%r1+512]; st.global.v4.b32 [%arg2], {four};"""
    run(body, matrices, fragments, back)
    for lane, i, j in np.ndindex(32, count, 2):
        row, column = lane // 4, 2 * (lane % 4) + j
        assert fragments[lane, i, j] == (matrices[i, column, row] if trans else matrices[i, row, column])
    np.testing.assert_array_equal(back[:count], matrices[:count])


@pytest.mark.parametrize(("waited", "expected"), [(0, [1, 0]), (1, [-524297, -524297])])
def test_cp_async_lands_at_its_wait_and_pads_with_zeros(waited, expected):
    out = np.zeros(2, np.int32)
    body = f"""cp.async.ca.shared.global [%smem], [%arg0], 8, 4; cp.async.commit_group; cp.async.wait_group {waited};
        ld.shared.b64 %rd1, [%smem]; st.global.b64 [%arg1], %rd1;"""
    run(body, np.int32([1, 2]), out, block=1, checks=waited == 0)
    assert out.tolist() == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "mad.wide.u32 %rd1, %t, 4, %arg0; ld.global.b32 %r1, [%rd1];",
            r"out-of-bounds load of 4 bytes at byte 64 of argument 'x', which has 64 bytes[\s\S]*lane 16",
        ),
        ("ld.global.b32 %r1, [%arg0+-4];", "byte -4 of argument 'x'"),
        ("ld.global.b8 %rs1, [%arg1];", "argument 'empty', which has 0 bytes"),
        ("ld.global.v2.b32 {%r1, %r2}, [%arg0+4];", "misaligned load at byte 4 of argument 'x'"),
        ("st.global.b32 [%arg0], 1;", "argument 'x', which is read-only"),
        ("mov.b64 %rd1, 0; ld.global.b32 %r1, [%rd1];", "address 0x0 is in no argument"),
        ("st.shared.b32 [%smem+4096], 1;", "out-of-bounds store .* nearest buffer is 'tile'"),
        ("st.shared.b32 [%smem+1026], 1;", "misaligned store at byte 2 of shared buffer 'tile'"),
        (".local .b32 one; ld.local.b32 %r1, [one+16];", "out-of-bounds load .* local memory"),
        ("mapa.shared::cluster.u32 %r1, %smem, 1; ld.shared::cluster.b32 %r1, [%r1];", "no block of rank 1"),
    ],
)
def test_bad_accesses(body, message):
    x = np.zeros(16, np.int32)
    x.flags.writeable = False
    symbols = {"params": ["x", "empty"], "shared": [{"name": "tile", "offset": 1024, "size": 3072, "dtype": "f32"}]}
    with pytest.raises(SimulationError, match=message):
        run(body, x, np.zeros(0, np.float32), symbols=symbols)


@pytest.mark.parametrize(
    ("load", "store"),
    [
        ("global.ca", "global.wb"),
        ("global.cg.nc", "global.cg"),
        ("global.cs.L2::128B", "global.cs"),
        ("global.lu", "global.wt"),
        ("global.cv", "global.L1::no_allocate"),
        ("global.nc.L1::evict_last.L2::cache_hint", "global.L1::evict_first.L2::cache_hint"),
        ("volatile.global", "volatile"),
        ("relaxed.gpu.global.L1::evict_normal", "relaxed.sys.global"),
    ],
)
@pytest.mark.parametrize("bits", [16, 32])
def test_guarded_byte_accesses_with_hints_in_a_scope(load, store, bits):
    """The lanes that the guard turns off point past the end."""
    source, out = np.arange(-10, 10, dtype=np.int8), np.zeros(20, np.int8)
    policy = ", policy" if "cache_hint" in load else ""
    body = f"""cvt.u64.u32 %rd1, %t; add.s64 %arg0, %arg0, %rd1; add.s64 %arg1, %arg1, %rd1;
        {{ .reg .pred p; .reg .b64 policy; .reg .b{bits} value; setp.lt.u32 p, %t, 20; mov.b{bits} value, 99;
        createpolicy.fractional.L2::evict_last.L2::evict_first.b64 policy, 0.5;
        @p ld.{load}.s8 value, [%arg0]{policy};
        @p st.{store}.b8 [%arg1], value{policy}; cvt.s32.s{bits} %r0, value; }}"""
    assert per_thread(body, source, out).tolist() == [*range(-10, 10), *[99] * 12]
    np.testing.assert_array_equal(out, source)


@pytest.mark.parametrize(
    ("access", "message"),
    [
        ("ld.global.cg.L1::evict_last.b32 %r1, [%rd1]", ".cg cannot go with .L1::evict_last"),
        ("ld.volatile.global.nc.b32 %r1, [%rd1]", ".nc cannot go with .volatile"),
        ("ld.shared.L2::128B.b32 %r1, [%r1]", ".shared cannot go with .L2::128B"),
        ("st.relaxed.global.b32 [%rd1], 0", "it needs one of .cta"),
        ("st.global.L2::cache_hint.b32 [%rd1], 0, %r1", "%r1 has 32 bits"),
    ],
)
def test_hints_that_ptxas_refuses(access, message):
    with pytest.raises(SimulationError, match=message):
        run(f"{access};")


def test_blackwell_moves_32_bytes_a_lane():
    source, out = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    body = "ld.global.v4.b64 {%rd0, %rd1, %rd2, %rd3}, [%arg0]; st.global.v4.b64 [%arg1], {%rd3, %rd2, %rd1, %rd0};"
    run(body, source, out, target="sm_100a")
    assert out.tolist() == [6, 7, 4, 5, 2, 3, 0, 1]
    with pytest.raises(SimulationError, match="needs sm_100"):
        run(body, source, out)
