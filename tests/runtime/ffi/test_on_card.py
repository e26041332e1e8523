"""The CUDA handler against the real driver, with PTX written by hand."""

import gc
import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mosaicgpu.runtime import ffi
from mosaicgpu.runtime.plan import PointerParam, TensorMapParam
from tests.runtime.ffi.programs import ADD_ONE, COPY_BOX
from tests.runtime.ffi.stand_ins import attributes_of

pytestmark = pytest.mark.card

XLA_ERRORS = (jax.errors.JaxRuntimeError, ValueError)
X = np.arange(128, dtype=np.float32)


@pytest.fixture(autouse=True)
def _registered():
    ffi.register()


def add_one(x, **changes):
    options = {"entry": "add_one", "block": (128, 1, 1), "ptx": ADD_ONE, "cubin": None, **changes}
    call = jax.ffi.ffi_call(ffi.TARGET, jax.ShapeDtypeStruct(x.shape, x.dtype))
    return call(x, **attributes_of(PointerParam(0), PointerParam(1), **options))


def assemble(directory, arch):
    ptxas = shutil.which("ptxas")
    if ptxas is None:
        pytest.skip("needs ptxas on the path")
    (directory / "kernel.ptx").write_text(ADD_ONE)
    subprocess.run([ptxas, f"-arch={arch}", "kernel.ptx", "-o", "kernel.cubin"], cwd=directory, check=True)
    return (directory / "kernel.cubin").read_bytes()


def test_ptx_alone():
    np.testing.assert_array_equal(add_one(X), X + 1)


def test_the_cubin_comes_first(tmp_path):
    np.testing.assert_array_equal(add_one(X, cubin=assemble(tmp_path, "sm_90"), ptx="not PTX"), X + 1)


def test_ptx_replaces_a_cubin_for_another_card(tmp_path):
    np.testing.assert_array_equal(add_one(X, cubin=assemble(tmp_path, "sm_80")), X + 1)


def test_more_shared_memory_than_the_default_limit():
    np.testing.assert_array_equal(add_one(X, shared_bytes=200_000), X + 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shared_bytes": 1 << 20}, "cuKernelSetAttribute failed with CUDA_ERROR_INVALID_VALUE"),
        ({"block": (2048, 1, 1)}, "cuLaunchKernel failed with CUDA_ERROR_"),
        ({"entry": "add_one_more"}, "CUDA_ERROR_NOT_FOUND"),
        ({"ptx": ADD_ONE.replace("add.f32", "sum.f32")}, "CUDA_ERROR_INVALID_PTX"),
    ],
    ids=["shared memory", "block", "entry", "PTX"],
)
def test_a_driver_error_is_a_jax_error_and_the_device_stays_usable(changes, message):
    with pytest.raises(XLA_ERRORS, match=f"(?s)Kernel 'add_one.*{message}"):
        jax.block_until_ready(add_one(X, **changes))
    np.testing.assert_array_equal(add_one(X) * 2, 2 * X + 2)


@pytest.mark.parametrize("graphs", [True, False], ids=["graphs", "no graphs"])
def test_a_tensor_map_kernel_first_called_in_a_loop_then_on_new_buffers(graphs):
    tile = TensorMapParam(0, "float32", (8, 16), (64, 4), (8, 16))
    ptx = f"{COPY_BOX}// A kernel that nothing has loaded yet: {graphs}\n"
    attributes = attributes_of(tile, PointerParam(1), entry="copy_box", block=(128, 1, 1), ptx=ptx, cubin=None)
    copy = jax.ffi.ffi_call(ffi.TARGET, jax.ShapeDtypeStruct((8, 16), jnp.float32))
    options = {"xla_gpu_graph_min_graph_size": 1} if graphs else {"xla_gpu_enable_command_buffer": ""}
    loop = jax.jit(
        lambda x: jax.lax.fori_loop(0, 100, lambda _, x: copy(x, **attributes) + 1, copy(x, **attributes)),
        compiler_options=options,
    )
    inputs = [jnp.asarray(X.reshape(8, 16) * scale) for scale in range(4)]
    for x in inputs:
        np.testing.assert_array_equal(loop(x), np.asarray(x) + 100)
        gc.collect()
