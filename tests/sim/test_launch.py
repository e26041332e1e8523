"""`run_ptx` itself: launch shapes, arguments, refused PTX, source locations, checks and progress."""

import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mosaicgpu.errors import Location, SimulationError
from mosaicgpu.sim import progress, run_ptx
from tests.sim.kernels import kernel, per_thread, run


def test_special_registers_in_three_dimensions():
    names = [f"%{name}.{axis}" for name in ("ctaid", "cluster_ctaid", "clusterid", "tid") for axis in "xyz"]
    names += ["%cluster_ctarank", "%laneid", "%nclusterid.y", "%nctaid.x"]
    rows, count = np.zeros((16 * 40, len(names)), np.int32), np.zeros(1, np.int32)
    body = f"atom.global.add.u32 %r1, [%arg1], 1; mad.wide.u32 %rd1, %r1, {4 * len(names)}, %arg0;"
    body += "".join(f"mov.u32 %r2, {name}; st.global.b32 [%rd1+{4 * i}], %r2;" for i, name in enumerate(names))
    run(body, rows, count, grid=(2, 4, 2), block=(4, 5, 2), directives=".explicitcluster .reqnctapercluster 2, 2, 1")
    expected = [
        [x, y, z, x, y % 2, 0, 0, y // 2, z, i, j, k, x + y % 2 * 2, (i + 4 * j + 20 * k) % 32, 2, 2]
        for x, y, z, i, j, k in np.ndindex(2, 4, 2, 4, 5, 2)
    ]
    assert sorted(rows.tolist()) == sorted(expected)


def test_blocks_are_spread_over_the_sms():
    sms = per_thread("mov.u32 %r0, %smid;", grid=140, block=1, cluster=2).ravel()
    assert set(sms) == set(range(per_thread("mov.u32 %r0, %nsmid;")[0]))


@pytest.mark.parametrize(("clock", "register"), [("clock", "%r"), ("clock64", "%rd"), ("globaltimer", "%rd")])
def test_a_loop_may_wait_for_a_clock(clock, register):
    kind, start, now = "u32" if register == "%r" else "u64", f"{register}1", f"{register}2"
    body = f"""mov.{kind} {start}, %{clock};
        WAIT: mov.{kind} {now}, %{clock}; sub.{kind} {now}, {now}, {start}; setp.lt.{kind} %p1, {now}, 500000;
        @%p1 bra WAIT; cvt.u32.{kind} %r0, {now};"""
    elapsed = per_thread(body, block=64)
    assert ((elapsed >= 500000) & (elapsed < 1000000)).all()


def test_scalars_are_passed_by_value():
    ptx = """.version 8.7
        .target sm_90a
        .address_size 64
        .entry scale(.param .u8 n, .param .f32 x, .param .u64 out) {
        .reg .b32 n_, x_; .reg .b64 p;
        ld.param.u8 n_, [n]; ld.param.f32 x_, [x]; ld.param.u64 p, [out]; /* no ret */
        cvt.rn.f32.u32 n_, n_; fma.rn.f32 x_, x_, n_, 0.25; st.f32 [p], x_; }"""
    out = np.zeros((), np.float32)
    run_ptx(ptx, grid=1, block=1, args=(np.uint8(3), np.float32(1.5), out))
    assert out == 4.75


@pytest.mark.parametrize(
    ("options", "directives", "message"),
    [
        ({"grid": 0}, "", "grid must be"),
        ({"grid": (1, 1, 1, 1)}, "", "grid must be"),
        ({"block": 256}, ".maxntid 128", "exceeds the 128"),
        ({"block": 64}, ".reqntid 128", "conflicts with the .reqntid"),
        ({"grid": 4, "cluster": 4}, ".reqnctapercluster 2, 1, 1", "conflicts with the .reqnctapercluster"),
        ({"grid": 3, "cluster": 2}, "", "not a multiple of cluster"),
        ({"shared_bytes": 232449}, "", "do not fit"),
        ({"args": ()}, "", "takes 1 arguments, not 0"),
        ({"args": (3,)}, "", "not a NumPy array"),
        ({"args": (np.int32(3),)}, "", "has 4 bytes, but parameter p0 has 8"),
        ({"args": (np.zeros(4)[::2],)}, "", "C-contiguous"),
    ],
)
def test_bad_launches(options, directives, message):
    args = (np.zeros(1),)
    with pytest.raises(SimulationError, match=message):
        run_ptx(kernel("", args, directives), **{"grid": 1, "block": 32, "args": args, **options})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("frobnicate.b32 %r1;", "unknown instruction frobnicate.b32"),
        ("add.fancy.s32 %r1, %r1, 1;", "unknown modifier .fancy"),
        ("fma.f32 %r1, %r1, %r1, %r1;", "it needs one of .rn"),
        ("add.s32 %r1, %r1, 1,;", "malformed operands"),
        ("add.s32 %r1, %r1, 1; add.s32 %r1, %r1, %rd1;", "%rd1 has 64 bits"),
        ("add.s32 %r1, %r1;", "takes 3 operands, not 2"),
        ("add.s32 %r99, %r1, 1;", "%r99 is not a declared register"),
        ("add.s32 %r1, %rd1, 1;", "%rd1 has 64 bits"),
        ("mov.u32 %r1, %pm0;", "%pm0 is not"),
        ("mov.u32 %r1, %clock64;", "%clock64 has 64 bits"),
        ("ex2.approx.bf16x2 %r1, %r1;", "it needs .ftz"),
        ("add.f32x2 %rd1, %rd1, %rd1;", "needs sm_100, not sm_90"),
        ("cvt.rz.ue8m0x2.f32 %rs1, %r1, %r1;", "needs sm_100, not sm_90"),
        ("ld.global.b32 %r1, %rd1;", "needs an address"),
        ("add.s32 %r1 %r1, 1;", "malformed operands"),
        ("{ L: } bra L;", "label L is not defined"),
        ("wgmma.mma_async.sync.aligned.m64n12k16.f32.f16.f16 {%r1}, %rd1, %rd2;", "no wgmma of shape m64n12k16"),
    ],
)
def test_bad_ptx_is_refused_with_its_line_before_anything_runs(line, message):
    out = np.zeros(1, np.int32)
    ptx = kernel(f"st.global.b32 [%arg0], 1; ret;\n{line}", [out])
    with pytest.raises(SimulationError, match=message) as caught:
        run_ptx(ptx, grid=1, block=1, args=[out])
    assert f"at PTX line {ptx.splitlines().index(line) + 1}:" in str(caught.value)
    assert out == 0


def test_errors_name_the_last_known_source_line():
    body = ".loc 2 7 3, function_name $L__info, inlined_at 1 1 1\nmov.b32 %r1, 0;\n.loc 2 0 3\ntrap;"
    preamble = r'.file 2 "/a//caf\303\251 \"b\"\\c.py"' + "\n.section .debug_str { $L__info: .b8 0 }"
    with pytest.raises(SimulationError, match="trapped\n  in kernel 'mine', block 0, warp 0") as caught:
        run(body, preamble=preamble, symbols={"kernel": "mine"})
    assert caught.value.location == Location('/a//café "b"\\c.py', 7)


def test_checks_report_the_first_failing_lane():
    body = """setp.lt.u32 %p1, %t, 5; selp.b32 %r1, 1, 0, %p1; neg.s32 %r2, %t; mul.wide.s32 %rd1, %r2, 1000000000;
        .loc 1 9 0
        // sim.check %r1, 1, %r2, %rd1, 7
    """
    run(body, block=5)
    with pytest.raises(SimulationError, match=r"^row -5 at -5000000000 of 7!\n") as caught:
        run(body, symbols={"checks": [["other"], ["row ", " at ", " of ", "!"]]})
    assert caught.value.location == Location("kernel.py", 9)
    with pytest.raises(SimulationError, match="check 1 failed with the values -5, -5000000000, 7"):
        run(body)


def test_threads_may_run_one_kernel_at_once():
    body = "ld.global.b32 %r1, [%arg0]; st.shared.b32 [%smem], %r1; bar.sync 0; ld.shared.b32 %r0, [%smem];"
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: set(per_thread(body, np.int32([i]), grid=40, block=64).ravel()), range(8))
    assert list(results) == [{i} for i in range(8)]


def test_a_large_grid_runs_in_bounded_memory():
    gc.disable()
    tracemalloc.start()
    try:
        run("", grid=500, shared_bytes=200_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < 5_000_000


def test_only_long_runs_speak_and_they_explain_themselves_once(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_earlier_seconds", 0.0)
    run("")
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(progress, "_notice", threading.Lock())
    run("")
    run("")
    shown = capsys.readouterr().err
    assert shown.count("being simulated on the CPU") == 1
    assert shown.count("simulating test") >= 2


def test_many_short_runs_explain_themselves_too(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_earlier_seconds", progress.QUIET_SECONDS)
    monkeypatch.setattr(progress, "_notice", threading.Lock())
    run("")
    assert capsys.readouterr().err.splitlines() == [
        "mosaicgpu: kernels are being simulated on the CPU, which is far slower than a GPU."
    ]
