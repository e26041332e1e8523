"""A call carries all that it needs, so it outlives the Python objects and the process that made it."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import spec

ROOT = Path(__file__).parents[2]
X = np.arange(8 * 64, dtype=np.float32).reshape(8, 64)


def adder(amount):
    @mg.kernel(out_shape=spec(X.shape))
    def add(x, out):
        tile, landed = mg.smem(mg.Buffer(x.shape, x.dtype)), mg.Barrier()
        mg.tma.load(x, tile, landed)
        landed.wait()
        tile[...] += amount
        mg.tma.store(tile, out)
        mg.tma.store_wait(0)

    return add


def python(code, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


GRAPHS = {"xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL,WHILE,CONDITIONAL", "xla_gpu_graph_min_graph_size": 1}


@pytest.mark.parametrize(("amount", "options"), [(1, GRAPHS), (2, {"xla_gpu_enable_command_buffer": ""})])
def test_a_first_call_inside_a_loop_and_later_calls_with_new_buffers(amount, options):
    """With CUDA graphs on and off, and after the Python objects have gone."""
    kernel = adder(amount)
    looped = jax.jit(lambda x, kernel=kernel: jax.lax.fori_loop(0, 100, lambda i, x: kernel(x), x))
    executable = looped.lower(X).compile(compiler_options=options)
    kept = [executable(X)]
    del kernel, looped
    jax.clear_caches()
    gc.collect()
    kept += [executable(X + offset) for offset in (1, 2, 3)]
    for offset, result in enumerate(kept):
        assert_same(result, X + offset + 100 * amount)


def test_an_exported_call_runs_in_a_new_process(tmp_path):
    allowed = [jax.export.DisabledSafetyCheck.custom_call("mosaicgpu_launch")]
    exported = jax.export.export(jax.jit(adder(5)), platforms=["cpu", "cuda"], disabled_checks=allowed)(X)
    (tmp_path / "call").write_bytes(exported.serialize())
    code = """
import sys, jax, numpy, mosaicgpu
call = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read())).call
print(call(numpy.ones((8, 64), "float32")).sum())
"""
    assert float(python(code, tmp_path / "call")[0]) == 6 * X.size


def test_importing_starts_no_backend():
    """JAX refuses to change its number of CPU devices once a backend has started."""
    code = "import jax, mosaicgpu as mg; mg.kernels.matmul, mg.sim.run_ptx\n"
    code += "jax.config.update('jax_num_cpu_devices', 3); print(len(jax.devices('cpu')))"
    assert python(code) == ["3"]
