"""A call carries all that it needs, so it outlives the Python objects and the process that made it."""

import gc

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import python, spec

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


STORED = """
import sys, jax, numpy, mosaicgpu as mg
jax.config.update("jax_compilation_cache_dir", sys.argv[1] + "/cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
x = numpy.ones((2, 8, 64), "float32")
double = jax.jit(jax.vmap(mg.kernel(out_shape=x[0])(lambda x, out: out.store(2 * x[...]))))
print(numpy.sum(numpy.asarray(double(x))), events.count("/jax/compilation_cache/cache_hits"))
call = jax.export.deserialize(bytearray(open(sys.argv[1] + "/call", "rb").read())).call
print(numpy.sum(numpy.asarray(call(x))))
"""


def test_exported_calls_and_jaxs_persistent_cache_serve_new_processes(tmp_path):
    positive = mg.kernel()(lambda x: mg.device_assert(x[...] > 0))
    function = jax.jit(jax.vmap(lambda x: (positive(x), adder(5)(x))[1]))
    allowed = [mg.ALLOW_EXPORT]
    exported = jax.export.export(function, platforms=["cpu", "cuda"], disabled_checks=allowed)(spec((2, *X.shape)))
    (tmp_path / "call").write_bytes(stored := exported.serialize())
    assert b"'mosaicgpu.Observed'" in stored
    for hits in (0, 1):
        assert list(map(float, python(STORED, tmp_path))) == [4 * X.size, hits, 12 * X.size]


def test_importing_starts_no_backend():
    """JAX refuses to change its number of CPU devices once a backend has started."""
    code = "import jax, mosaicgpu as mg; mg.kernels.matmul, mg.sim.run_ptx\n"
    code += "jax.config.update('jax_num_cpu_devices', 3); print(len(jax.devices('cpu')))"
    assert python(code) == ["3"]
