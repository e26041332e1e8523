"""The text form parses back, so passes are tested as text."""

import contextlib
import functools
import re
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.dialect.ir import OP_KINDS
from mosaicgpu.dialect.passes import PASSES
from mosaicgpu.dialect.text.parser import parse
from mosaicgpu.dialect.text.printer import to_text
from mosaicgpu.dialect.types import ArrayType, RefType
from mosaicgpu.kernels import matmul
from mosaicgpu.language.regions import log_sizes
from mosaicgpu.lowering import lower
from mosaicgpu.tools.opt import optimize
from tests.support import STORED, bf16, compiled, f32, i32, spec

HERE = Path(__file__).parent
TILE = mg.Buffer.swizzled((64, 64), bf16)
CASES = sorted(HERE.glob("cases/*.mg"))


@mg.extend.Op
def unchanged(x):
    return x


unchanged.rule(lambda thread, result, x: x)


def every_kind_of_op(x, out, custom=unchanged):
    v, i = x[...], mg.multiple_of(mg.block_index(0) + mg.index_in_cluster(0) + mg.cluster_index(0), 1)
    (s, t), _ = mg.smem_union(
        (mg.Buffer.swizzled(x.shape, f32), mg.Buffer(8, jnp.int4)),
        mg.Buffer((2, 4), i32, (mg.Transpose(1, 0),)),
        name='"ü"\n',
    )
    n, landed = mg.iota(v.shape, 1) + i, mg.Barrier()
    mg.tma.load(x, s, landed)
    landed.wait()
    landed.arrive()
    n = ~n // 3 % 5 << 1 >> (n & 1 | n ^ 2) - mg.elementwise(lambda n: jnp.bitwise_count(n) + jax.lax.clz(n), n)
    v = mg.fma(-abs(v), mg.exp(v) / np.inf, mg.divide(mg.minimum(v, np.nan), mg.maximum(v, -1e-30) * v, approx=True))
    v = mg.where((v == 1) | (v != 2) | (v < 3) | (v <= 4), v, s.T.T.reshape(4, 4, 32).bitcast(i32).at[i, 0, 0][...])
    v = mg.while_loop(
        lambda v: v.max(1, keepdims=True).min() < 1, lambda v: mg.switch(i, [lambda: v, lambda: v + 1]), v
    )
    v = mg.concatenate([v[:, 16:], v[:, :16]], 1).reshape(32, 16).T.to_layout(v.layout, at_most="shared")
    v = custom(mg.optimization_barrier(mg.inline_ptx('mov.b32 $0, $1; // \\ "', f32, v.bitcast(i32))))
    out.store(v + out.at[n % 16, 0].atomic_add(v), mask=n > 0, cache="streaming")
    t.atomic_exchange(1)
    mg.debug_print("{:x} % {{", n)
    mg.device_assert(n > 0, "\t")
    mg.sync_cluster()


def every_kind_of_copy_and_signal(x, out):
    i, flag = mg.index_in_cluster(0), mg.workspace((), i32)
    view = mg.tma.Descriptor(x, shape=(64 - i, 64), block_shape=(64, 64), transforms=TILE.transforms, padding="nan")
    tile, landed, gates = mg.smem(TILE), mg.Barrier(length=2), mg.NamedBarrier(4, length=2)
    mg.tma.prefetch(view.at[0, 0], predicate=i > 0)
    mg.tma.load(tile, tile.peer(1 - i), landed.peer(1 - i)[0], bulk=True, arrive=False)
    landed[0].arrive(expect_bytes=8192)
    landed[0].wait(0)
    mg.cp_async.load(x, tile, landed[1], mask=mg.iota(64) < 9)
    mg.cp_async.commit()
    mg.cp_async.wait()
    gates[0].arrive()
    gates[i].wait()
    mg.cluster_arrive()
    mg.wgmma.Accumulator((64, 64)).write(mg.mma(tile, tile))
    mg.cluster_wait()
    mg.tma.store(tile, out, rows=i, reduce="add", commit=False)
    mg.tma.commit()
    mg.memory_fence("cluster")
    flag.atomic_wait(i)


def every_kind_of_tcgen05_op(x, out):
    ring = mg.Ring(mg.TensorBuffer((64, 64), f32, split=2), mg.Buffer.swizzled((8, 32), f32, unit=32), stages=2)
    left, tile, done = mg.tmem(mg.TensorBuffer((64, 64), bf16, copies=2)), mg.smem(TILE), mg.Barrier()
    mg.tmem(mg.TensorBuffer.scales((128, 4), jnp.float8_e8m0fnu))[...] = 1
    mg.tmem(mg.TensorBuffer((128, 8), f32)).reinterpret(mg.TensorBuffer((64, 8), bf16, packed=False))[...] = 0
    mg.tcgen05.copy(tile, left, collective=True)
    with ring.produce() as ((acc, _), _):
        mg.tcgen05.mma(acc, left, tile.at[:32].T, accumulate=False, collective=True)
    mg.tcgen05.commit(done, collective=True, multicast_axis=1)
    with ring.consume() as (acc, _):
        out[...] = acc[...].astype(bf16)


def every_kind_of_step_in_a_pipeline(x, out):
    ring = mg.Ring(TILE, stages=2)

    @mg.role(warps=4)
    def multiply():
        acc = mg.wgmma.Accumulator((64, 64))

        @mg.loop(3)
        def _(step):
            (tile,) = ring.acquire()
            mg.wgmma.mma(acc, tile, tile.T, accumulate=step > 0)
            mg.wgmma.wait(1)
            ring.release(keep=1)

        mg.wgmma.wait(0)
        ring.release()
        out[...] = acc.read().astype(bf16)

    @mg.role(warps=1)
    def fetch():
        @mg.loop(3)
        def _(step):
            with ring.produce() as ((tile,), full):
                mg.when(step < 3)(lambda: mg.tma.load(x, tile, full))

        ring.drain()
        mg.tma.store_wait(0)

    mg.specialize(multiply, fetch)


def with_a_region(x, out):
    with mg.region('"ü"\n'):
        out[...] = x[...]


def _samples():
    yield compiled(every_kind_of_op, spec((16, 32)), spec((16, 32)))
    yield compiled(every_kind_of_copy_and_signal, *[spec((64, 64), bf16)] * 2, grid=2, cluster=2)
    yield compiled(every_kind_of_tcgen05_op, *[spec((64, 64), bf16)] * 2, grid=2, cluster=2, arch="sm_100a")
    yield compiled(every_kind_of_step_in_a_pipeline, *[spec((64, 64), bf16)] * 2, warps=5)
    yield from mg.compile(matmul, spec((4096, 4096), bf16), spec((4096, 4096), bf16), arch="sm_90a")
    with log_sizes((8, 2)):
        profiled = mg.compile(jax.vmap(mg.kernel(out_shape=spec((3,)))(with_a_region)), spec((2, 3)))
    yield from profiled


@functools.cache
def samples():
    return list(_samples())


def test_every_kind_of_op_parses_back():
    texts = [kernel.dialect for kernel in samples()]
    assert [to_text(parse(text)) for text in texts] == texts
    assert set(OP_KINDS) - {op.kind.name for text in texts for op in parse(text).body.walk()} == set()


def test_every_op_that_is_impure_or_loads_states_its_effects():
    """Effects that are left out would count as none, and the op would silently lose its barriers."""
    loads = {
        op.kind
        for kernel in samples()
        for op in parse(kernel.dialect).body.walk()
        if any(isinstance(v.type, RefType) for v in op.operands)
        if any(isinstance(v.type, ArrayType) for v in op.results)
    }
    assert OP_KINDS["mg.load"] in loads
    assert [kind for kind in OP_KINDS.values() if kind.list_effects is None and (kind in loads or not kind.pure)] == []


def test_parsed_text_lowers_to_the_same_code():
    builtin_only = functools.partial(every_kind_of_op, custom=lambda v: v)
    for kernel in (compiled(builtin_only, spec((16, 32)), spec((16, 32))), *samples()[1:]):
        assert lower(parse(kernel.dialect)).nvvm == kernel.nvvm


def test_the_manuals_example_parses():
    (text,) = re.findall(r"```mlir\n(.*?)```", (HERE.parents[1] / "docs" / "dialect.md").read_text(), re.S)
    assert "mg.multiply %6, %6 : !mg.array<128xf32, #layout0>" in optimize(text, [])


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_passes_on_text(case):
    """A case names its passes. It marks lines that they add with `// + `, drop with `// -`, or refuse with `// ! `."""
    text = case.read_text()
    passes = re.search(r"// passes: (.*)", text)[1].split()
    if refusal := re.search(r"// ! (.*)", text):
        with pytest.raises(mg.KernelError, match=refusal[1]) as caught:
            optimize(text, passes)
        assert caught.value.location.line == text[: refusal.start()].count("\n") + 1
    else:
        expected = optimize(re.sub(r".*// -\n|// \+ ", "", text), [])
        assert optimize(text, passes) == expected != optimize(text, [])


def test_every_pass_has_a_case():
    assert {name for case in CASES for name in re.search(r"// passes: (.*)", case.read_text())[1].split()} == set(
        PASSES
    )


HEADER = (
    'mg.kernel @"k"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, '
    "names = [], buffers = []} {\n%t = mg.constant {value = true, dtype = bool}\n"
)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "ends before its kernel does"),
        (HEADER, 2, "ends before its kernel does"),
        (HEADER + "}\n}", 4, "Expected the end of the text"),
        (HEADER.replace("version = 1", "version = 2") + "}", 1, "has version 2, and this release"),
        (HEADER.replace("warps = 4", "warps = 64") + "}", 1, "at most 32 warps"),
        (HEADER + "mg.nothing\n}", 3, "Expected the name of an op, but found 'mg.nothing'"),
        (HEADER + "%a = mg.invert %b\n}", 3, "%b is not defined"),
        (HEADER + "%t = mg.invert %t\n}", 3, "%t is defined twice"),
        (HEADER + "%a = mg.invert %t : i32\n}", 3, "gives %a as bool, not i32"),
        (HEADER + "%a = mg.subtract %t, %t\n}", 3, "takes numbers"),
        (HEADER + "%a = mg.cast %t\n}", 3, "missing a required.* argument: 'dtype'"),
        (HEADER + '%a = mg.cast %t {dtype = "f32"}\n}', 3, "`dtype` of mg.cast must be DType"),
        (HEADER + "%a = mg.cast %t {dtype = f32, fast = true}\n}", 3, "has no attribute `fast`"),
        (HEADER + "%a = mg.constant {value = 300, dtype = i8}\n}", 3, "no constant of type int8"),
        (HEADER + 'mg.print {format = "\\q"}\n}', 3, "string is malformed"),
        (HEADER + "mg.if %t ({\n})\n}", 3, "cannot have 1 regions"),
        (HEADER + "mg.if %t ({\n%a = mg.invert %t\n}, {\n})\nmg.print %a\n}", 7, "used outside"),
        (HEADER + "mg.if %t ({\n" * 100_000, 35, "nest at most 32 deep"),
        (HEADER + "mg.print {format = " + "[" * 100_000, 3, "nest at most 16 deep"),
        (HEADER + "mg.print {format = " + "#mg.layout<lanes = " * 10_000, 3, "nest at most 16 deep"),
        (HEADER + "mg.print " + "%t, " * 300_000, 3, "A line has at most"),
        (HEADER + "mg.sync_threads\n" * 60_000, 50_002, "limit of 50,000 ops"),
        ('#a = #mg.rule<"r">\n#b = #mg.type<!mg.ring<1 x [#a, #a]>>', 2, "Expected a buffer"),
        ("#a = #b\n" + HEADER + "}", 1, "must be defined once"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_malformed_text_is_refused_at_its_line(text, line, message):
    start = time.process_time()
    with pytest.raises(mg.KernelError, match=message) as caught:
        parse(text, "bad.mg")
    assert str(caught.value.location) == f"bad.mg:{line}"
    assert time.process_time() - start < 10


@settings(max_examples=300)
@given(st.data())
def test_damaged_text_parses_or_is_refused(data):
    text = (STORED / "version1.mg").read_text()
    words = [m.span() for m in re.finditer(r"[#%!]?[\w.]+|[^\w\s]", text[: text.index("\n#loc")])]
    (start, end), (a, b) = (words[data.draw(st.integers(0, len(words) - 1))] for _ in range(2))
    replacement = data.draw(st.sampled_from([text[a:b], "", "0", "-1", "99999999999", "[]", "none", "%0", "%9"]))
    with contextlib.suppress(mg.KernelError):
        printed = optimize(text[:start] + replacement + text[end:], list(PASSES))
        assert optimize(printed, []) == printed


def test_the_command_line(tmp_path):
    def opt(*arguments):
        return subprocess.run([sys.executable, "-m", "mosaicgpu", "opt", *arguments], capture_output=True, text=True)

    (good := tmp_path / "a b.mg").write_text(HEADER + "mg.sync_threads\n}")
    ran = opt(good, "--pass", "dead_code")
    assert (ran.returncode, ran.stdout.splitlines()[1:]) == (0, ["  mg.sync_threads", "}"])
    (bad := tmp_path / "bad.mg").write_text(HEADER + "mg.sync_threads %t\n}")
    ran = opt(bad)
    assert (ran.returncode, ran.stdout) == (1, "")
    assert f"at {bad}:3\n    mg.sync_threads %t" in ran.stderr
