"""Calls of the CUDA runtime's `vprintf` and `__assertfail`. Formats are checked against the C library's."""

import ctypes
import itertools
import math
import struct

import numpy as np
import pytest

from mosaicgpu.errors import SimulationError
from tests.sim.kernels import per_thread, run

DECLARATIONS = """
.extern .func  (.param .b32 func_retval0) vprintf
(
    .param .b64 vprintf_param_0,
    .param .b64 vprintf_param_1
)
;
.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e) .noreturn;
"""


def string(name, text):
    """As LLVM does, this leaves the terminating zero to the array's size."""
    return f".global .align 1 .b8 {name}[{len(text.encode()) + 1}] = {{{', '.join(map(str, text.encode()))}}};"


def printf(template, buffer, guard=""):
    return f"""{{ // callseq 0, 0
        .reg .b32 temp_param_reg;
        .param .b64 param0; st.param.b64 [param0+0], {template};
        .param .b64 param1; st.param.b64 [param1], {buffer};
        .param .b32 retval0; st.param.b32 [retval0], 77;
        {guard} call.uni (retval0),
        vprintf,
        (
        param0,
        param1
        );
        ld.param.b32 %r0, [retval0+0];
        }}"""


def print_once(template, buffer=b""):
    args = [np.frombuffer(data, np.uint8) for data in (template.encode() + b"\0", buffer)]
    return per_thread(printf("%arg0", "%arg1"), *args, block=1, preamble=DECLARATIONS)[0]


def in_c(template, *values):
    out = ctypes.create_string_buffer(512)
    ctypes.CDLL(None).snprintf(out, ctypes.c_size_t(len(out)), template.encode(), *values)
    return out.value.decode()


def test_active_lanes_print_in_order_from_their_own_local_buffers(capsys):
    body = f""".local .align 8 .b8 depot[40];
        mov.b64 %rd1, depot; cvta.local.u64 %rd1, %rd1; cvt.rn.f64.u32 %rd2, %t;
        add.s32 %r1, %t, 97; st.local.b32 [depot+32], %r1; add.s64 %rd3, %rd1, 32; cvta.global.u64 %rd4, $word;
        st.local.b32 [depot], %t; st.local.f64 [depot+8], %rd2;
        st.local.b64 [depot+16], %rd3; st.local.b64 [depot+24], %rd4;
        cvta.global.u64 %rd5, $str; setp.ne.u32 %p1, %t, 1; {printf("%rd5", "%rd1", "@%p1")}"""
    preamble = DECLARATIONS + string("$str", "%d → %.1f %s|%6.4s|100%%\n") + string("$word", "afés")
    assert per_thread(body, block=4, preamble=preamble).tolist() == [4, 77, 4, 4]
    assert capsys.readouterr().out == "".join(f"{t} → {t}.0 {'abcd'[t]}|  afé|100%\n" for t in (0, 2, 3))


@pytest.mark.parametrize("kind", [*"diuxXofFeEgGaA", "hd", "hx", "ld", "llu", "llx", "lf"])
def test_numbers_print_as_in_c(kind, capsys):
    if kind[-1] in "diuxXo":
        code, ctype = ("q", ctypes.c_int64) if "l" in kind else ("i", ctypes.c_int32)
        values = [0, 7, -1, 98765, -(2**63) if code == "q" else -(2**31)]
    else:
        code, ctype = "d", ctypes.c_double
        values = [0.0, -0.0, 2.5, -1.96875, 1234567.891, 1e-5, 5e-324, math.inf, -math.inf, math.nan, -math.nan]
    for flags, shape in itertools.product(["", "-", "+0", " ", "#", "#0", "-0"], ["", "14", ".0", "12.3"]):
        template = f"[%{flags}{shape}{kind}]" * len(values)
        print_once(template, struct.pack(f"{len(values)}{code}", *values))
        assert capsys.readouterr().out == in_c(template, *map(ctype, values))


def test_arguments_of_mixed_sizes_are_aligned(capsys):
    buffer = struct.pack("@iqiiidqqq", 65, -(2**40), -7, 2, 66, 0.5, 0xABC0, 0, 0)
    assert print_once("%3c %lld %*.*c| %g %p %p %s", buffer) == 9
    assert capsys.readouterr().out == "  A -1099511627776 B      | 0.5 0xabc0 (nil) (null)"


def test_the_limits_that_cuda_documents(capsys):
    assert print_once("%d" * 33, np.ones(33, np.int32).tobytes()) == 32
    assert per_thread(printf(0, 0), block=1, preamble=DECLARATIONS) == -1
    assert capsys.readouterr().out == "1" * 32 + "%d"


@pytest.mark.parametrize(
    ("template", "message"), [("%n", "no format '%n'"), ("5%", "no format '%'"), ("%d %d", "out-of-bounds load of 4")]
)
def test_bad_formats(template, message):
    with pytest.raises(SimulationError, match=message):
        print_once(template, bytes(4))


def test_a_string_must_end():
    with pytest.raises(SimulationError, match="byte 0 of argument 0 has no terminating zero"):
        run(printf("%arg0", 0), np.uint8([65, 66]), preamble=DECLARATIONS)


def test_a_failed_assertion_names_its_block_and_thread():
    body = """mad.lo.u32 %r1, %b, 64, %t; setp.lt.u32 %p1, %r1, 101; @%p1 ret;
        cvta.global.u64 %rd1, message; cvta.global.u64 %rd2, file; cvta.global.u64 %rd3, function;
        { .param .b64 param0; .param .b32 param2; st.param.b64 [param0], %rd1; st.param.b32 [param2], 12;
        call.uni __assertfail, (param0, %rd2, param2, %rd3, 1); }"""
    preamble = DECLARATIONS + string("message", "i ≤ 100") + string("file", "a.py") + string("function", "f")
    run(body, block=64, preamble=preamble)
    with pytest.raises(SimulationError, match=r"failed: i ≤ 100\n  in thread 37 of f at a.py:12\n.*block 1, warp 1"):
        run(body, grid=2, block=64, preamble=preamble)


@pytest.mark.parametrize(
    ("body", "preamble", "message"),
    [
        (printf(0, 0), "", "vprintf is not declared"),
        ("call (%r0), vprintf, (%rd1);", DECLARATIONS, "takes 2 arguments and gives 1 result"),
        ("call (%r0), vprintf, (%rd1, %r1);", DECLARATIONS, "%r1 has 32 bits"),
        ("call free, (%rd1);", ".extern .func free(.param .b64 p);", "cannot call free"),
        ("call mine;", ".func mine() { ret; }", "must be inlined"),
        ("{ .param .b64 p; st.param.b32 [p+4], 0; }", "", "must be accessed whole"),
        ("st.param.b64 [p0], 0;", "", "read-only"),
    ],
)
def test_bad_calls(body, preamble, message):
    with pytest.raises(SimulationError, match=message):
        run(body, np.zeros(1), preamble=preamble)
