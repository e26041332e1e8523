"""Kernels from the cache: what a hit skips, and all that makes a miss."""

import gc
import hashlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import llvmlite
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.kernels import matmul
from mosaicgpu.nvvm import libdevice, ptxas
from mosaicgpu.runtime import compiled as stages
from mosaicgpu.testing import assert_same
from tests.disk.support import cache_in
from tests.support import bf16, compiled, f32, i32, refused, run, spec

X = np.arange(128, dtype=f32)
needs_ptxas = pytest.mark.skipif(ptxas.find_ptxas() is None, reason="needs ptxas")


@pytest.fixture(autouse=True)
def lowerings(monkeypatch, tmp_path):
    """The names of the kernels that have been lowered."""
    cache_in(monkeypatch, tmp_path / "cache")
    names, lower = [], stages.lower
    monkeypatch.setattr(stages, "lower", lambda kernel: names.append(kernel.name) or lower(kernel))
    for stage in (stages._to_ptx, stages._assemble):
        stage.cache_clear()
    return names


def increment(x, out):
    out[...] = x[...] + 1


def ptx_of(body, **options):
    return compiled(body, spec(X.shape), X, **options).ptx


@needs_ptxas
def test_a_second_process_gets_the_matmul_without_lowering_llvm_or_ptxas():
    ptxas.find_ptxas.cache_clear()
    a = spec((512, 512), bf16)
    program = jax.jit(lambda a: matmul(a, a)).lower(a).as_text()
    code = """
import hashlib, subprocess, jax, mosaicgpu as mg
from mosaicgpu.runtime import compiled
a = jax.ShapeDtypeStruct((512, 512), "bfloat16")
jax.devices()
compiled.lower = compiled._to_ptx = subprocess.run = None
print(hashlib.sha256(jax.jit(lambda a: mg.kernels.matmul(a, a)).lower(a).as_text().encode()).hexdigest())
"""
    child = subprocess.run([sys.executable, "-c", code], cwd=mg.__path__[0] + "/..", capture_output=True, text=True)
    assert child.stdout.strip() == hashlib.sha256(program.encode()).hexdigest(), child.stderr


def test_a_hit_runs_and_reports_as_a_miss_does(lowerings, simulated):
    def body(i, x, out):
        tile = mg.smem(mg.Buffer(x.shape, x.dtype))
        tile[...] = x[...]
        out[0] = tile[i[...]]  # <-

    assert_same(run(body, spec((1,)), i32(5), X), X[5:6])
    with refused("index 128 is outside axis 0 of `tile`", mg.SimulationError):
        run(body, spec((1,)), i32(128), X)
    assert compiled(body, spec((1,)), i32(5), X).shared_bytes == X.nbytes
    assert lowerings == ["body"]


def test_one_body_in_place_and_not_and_with_more_operands():
    def body(*refs):
        refs[-1][...] = refs[0][...] + 1

    for operands, aliases in [((X,), None), ((X,), {0: 0}), ((X, -X), {1: 0}), ((X, -X), {0: 0})]:
        assert_same(run(body, spec(X.shape), *operands, input_output_aliases=aliases), X + 1)


def test_the_batch_counts():
    kernel = mg.kernel(out_shape=spec(X.shape))(increment)
    for rows in (np.stack([X] * 2), np.stack([X] * 3)):
        assert_same(jax.vmap(kernel)(rows), rows + 1)


def test_constants_count_bit_for_bit():
    def fill(value):
        def body(out):
            out[...] = mg.full(X.shape, value, f32)

        return run(body, spec(X.shape)).view(np.uint32)[0]

    bits = np.array([0x7FC00000, 0xFFC00000, 0x7FC00001, 0, 0x80000000], np.uint32)
    assert [fill(float(value)) for value in bits.view(f32)] == list(bits)


def test_the_launch_the_place_and_a_dropped_view_count(lowerings):
    def viewing(has_view):
        def body(x, out):
            _ = has_view and x.bitcast(i32)
            out[...] = x[...]

        return body

    for options in ({}, {"grid": 2}, {"warps": 2}, {"arch": "sm_100a"}, {}):
        ptx_of(increment, **options)
    assert len(lowerings) == 4
    moved = type(increment)(increment.__code__.replace(co_filename="elsewhere.py"), globals())
    assert "elsewhere.py" in ptx_of(moved)
    for has_view in (False, True):
        ptx_of(viewing(has_view))
    assert len(lowerings) == 7


def test_an_authors_rule_counts_although_the_text_does_not_show_it():
    def shifted(amount):
        op = mg.extend.Op(lambda x: x)
        op.rule(lambda t, result, x: x.map(result, lambda r: t.builder.fadd(r, t.constant(amount, f32))))

        def body(x, out):
            out[...] = op(x[...])

        return run(body, spec(X.shape), X)

    for amount in (1.0, 2.0):
        assert_same(shifted(amount), X + f32(amount))


def test_llvm_and_libdevice_count(lowerings, monkeypatch, tmp_path):
    (tmp_path / "libdevice.bc").touch()
    ptx_of(increment)
    monkeypatch.setattr(llvmlite, "__version__", "0.99")
    ptx_of(increment)
    for library in (tmp_path / "libdevice.bc", None, None):
        monkeypatch.setattr(libdevice, "find_libdevice", lambda library=library: library)
        ptx_of(increment)
    assert len(lowerings) == 4


def test_ptxas_counts(monkeypatch, tmp_path):
    def cubin():
        stages._assemble.cache_clear()
        return compiled(increment, spec(X.shape), X).cubin

    program = tmp_path / "ptxas"
    monkeypatch.setattr(ptxas, "find_ptxas", lambda: str(program))
    for release in ("old", "newer"):
        program.write_text(
            f"#!/bin/sh\nprintf {release} >kernel.cubin; echo Used 8 registers, 0 bytes spill stores >&2"
        )
        program.chmod(0o700)
        assert cubin() == release.encode()
    monkeypatch.setattr(ptxas, "find_ptxas", lambda: None)
    with pytest.raises(mg.CompileError, match="none was found"):
        cubin()


def test_kernels_compile_at_once_and_leave_the_collector_on(monkeypatch):
    all_there, was_enabled = threading.Barrier(3), gc.isenabled()

    def assemble(ptx, target):
        all_there.wait(timeout=20)
        return ptxas.Assembled(ptx.encode(), 8, 0, ())

    monkeypatch.setattr(stages, "_assemble", assemble)
    kernels = [compiled(increment, spec(X.shape), X, warps=warps) for warps in (1, 2, 4)]
    with ThreadPoolExecutor(3) as pool:
        cubins = list(pool.map(lambda kernel: kernel.cubin, kernels))
    assert all(b".reqntid %d" % threads in cubin for threads, cubin in zip((32, 64, 128), cubins, strict=True))
    assert gc.isenabled() == was_enabled
