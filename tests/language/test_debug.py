import ctypes
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from tests.support import bf16, compiled, f32, i32, refused, run, spec


@pytest.fixture
def printed(capfd):
    def lines(body, *arguments, **options):
        mg.kernel(**options)(body)(*arguments)
        jax.effects_barrier()
        flush_device_output()
        return capfd.readouterr().out.splitlines()

    return lines


def flush_device_output():
    """The driver writes a kernel's lines through C's stdout."""
    ctypes.CDLL(None).fflush(None)


def test_each_group_prints_scalars_once(printed):
    def body():
        @mg.role(warps=2, copies=2)
        def speaker(copy):
            mg.debug_print("block {} copy {}", mg.block_index(0), copy)

        mg.specialize(speaker)

    assert sorted(printed(body, grid=2)) == [f"block {block} copy {copy}" for block in (0, 1) for copy in (0, 1)]


def test_arrays_print_each_element_once(printed):
    def body(x):
        v = x.load(mg.Layout.wgmma())
        mg.debug_print("{} of {}", v, v.max(1, keepdims=True))

    x = np.arange(24).reshape(4, 6)[:, :4].astype(bf16)
    expected = [f"[{r}, {c}] {6 * r + c} of {6 * r + 3}" for r in range(4) for c in range(4)]
    assert sorted(printed(body, x)) == expected


@pytest.mark.parametrize(
    ("format", "value"),
    [
        ("{}", np.uint32(2**32 - 1)),
        ("{:+06d}|", np.int8(-7)),
        ("{:<#6x}|", np.uint16(255)),
        ("{:9.3f}|", np.float32(-2.5)),
        ("{:.2e}", np.float16(1234)),
        ("{:g}", jnp.float8_e5m2(np.inf)),
        ("{}", jnp.int4(-3)),
    ],
)
def test_fields_format_as_in_python(printed, format, value):
    assert printed(lambda x: mg.debug_print(format, x[...]), value) == [format.format(np.asarray(value).item())]


def test_text_stays_text(printed):
    text = '100% "sure" %s %n \\ ${0} é; }\n.entry'

    def body(x):
        mg.debug_print("{}|{{%d}}|{}|{:.1f}", text, x[...], 0.25)

    assert "\n".join(printed(body, np.float32(0.1))) == text + "|{%d}|0.100000001|0.2"


def test_calls_that_only_print_are_neither_dropped_nor_merged(capfd):
    @mg.kernel(out_shape=spec((), i32))
    def speak(x, out):
        mg.debug_print("saw {}", x[...])

    @jax.jit
    def thrice(x):
        speak(x)
        speak(x)
        return jax.lax.fori_loop(0, 1, lambda i, x: (speak(x), x)[1], x)

    thrice(4).block_until_ready()
    jax.effects_barrier()
    flush_device_output()
    assert capfd.readouterr().out == "saw 4\n" * 3


def positive(x, out):
    v = x[...]
    mg.device_assert(v > 0, 'needs "positive" %d')  # <-
    out[...] = v


def test_an_assertion_that_holds_changes_nothing():
    assert (run(positive, spec((8, 64)), np.ones((8, 64), f32)) == 1).all()


def test_a_failed_assertion_names_its_element(simulated):
    x = np.ones((8, 64), f32)
    x[5, 41] = np.nan
    with refused(r'Assertion failed at \[5, 41\]: needs "positive" %d', mg.SimulationError):
        run(positive, spec((8, 64)), x)


@pytest.mark.card
def test_a_failed_assertion_stops_the_card():
    program = "from tests.language.test_debug import *; run(positive, spec((8, 64)), np.eye(8, 64, dtype=f32))"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert ended.returncode != 0
    assert re.search(r'test_debug.py:\d+: positive: .*needs "positive" %d', ended.stderr + ended.stdout)


def test_print_layout(capsys):
    def body(x, out):
        mg.print_layout(x.load(mg.Layout.wgmma()))
        mg.print_layout(mg.smem(mg.Buffer.swizzled((64, 128), bf16), name="s").at[8:16])

    compiled(body, spec((1,)), spec((64, 8)))
    value, ref = capsys.readouterr().out.splitlines()
    assert value == f"{__file__}:{body.__code__.co_firstlineno + 1}: f32[64,8] has {mg.Layout.wgmma()}"
    assert ref.endswith("[8 x 128 B, 64 x 2 B then 2 x 8192 B], swizzled in rows of 128 B, from a multiple of 1024 B")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: mg.debug_print("{} {}", x[...]), "has 2 fields, but there are 1 values"),  # <-
        (lambda x: mg.debug_print("{0}", x[...]), "The fields of a format"),  # <-
        (lambda x: mg.debug_print("{", x[...]), "is malformed"),  # <-
        (lambda x: mg.debug_print("{:d}", x[...]), "cannot format float32"),  # <-
        (lambda x: mg.debug_print("{:n}", x[...]), "cannot format float32"),  # <-
        (lambda x: mg.debug_print("{:d}", "text"), "cannot format 'text'"),  # <-
        (lambda x: mg.debug_print("{:999999999}", 1), "wider than 999"),  # <-
        (lambda x: mg.debug_print("{}", (x[...], 1)), "a field of its own"),  # <-
        (lambda x: mg.debug_print("{}", x), "load a ref"),  # <-
        (lambda x: mg.debug_print(x[...]), "Expected a string"),  # <-
        (lambda x: mg.debug_print("a\0b"), "none of them NUL"),  # <-
        (lambda x: mg.debug_print("{}" * 32, *[x[...]] * 32), "at most 32"),  # <-
        (lambda x: mg.device_assert(x[...]), "needs bools"),  # <-
        (lambda x: mg.device_assert(True, "x" * 5000), "at most 4096 bytes"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    with refused(message):
        compiled(lambda x, out: use(x), spec((128,)), spec((128,)))


def test_a_kernel_with_no_output_must_print_or_assert():
    with pytest.raises(mg.KernelError, match="at least one output, unless"):
        mg.kernel()(lambda: None)()
