"""How the native handler finds and loads kernels, and reports the driver's errors."""

import ctypes.util
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from mosaicgpu.runtime.ffi import xla
from mosaicgpu.runtime.ffi.driver import open_driver
from mosaicgpu.runtime.plan import TensorMapParam
from tests.runtime.ffi.stand_ins import (
    DEVICES,
    INVALID_PTX,
    INVALID_VALUE,
    NO_BINARY_FOR_GPU,
    STREAMS,
    Runtime,
    XlaError,
    attributes_of,
    buffer,
)

VECTOR = TensorMapParam(0, "float32", (64,), (4,), (16,))


def test_initialize_does_all_the_loading_and_launches_nothing(runtime, driver):
    frame = runtime.frame(attributes_of(shared_bytes=1024))
    runtime.call("initialize", frame)
    assert (driver.loads, driver.launches, driver.contexts) == ([(b"the cubin", 0)], [], [])
    driver.calls.clear()
    runtime.call("execute", frame)
    assert driver.calls == ["cuLaunchKernel"]


def test_execute_loads_if_it_must(runtime, driver):
    runtime.call("execute", runtime.frame(attributes_of()))
    assert len(driver.loads) == len(driver.launches) == 1


def test_a_kernel_outlives_the_memory_of_its_first_call(runtime, driver):
    frame = runtime.frame(attributes_of(VECTOR), [buffer(4096, 64)])
    runtime.call("initialize", frame)
    for index in range(frame.attrs.size):
        ctypes.memset(frame.attrs.attrs[index][0].ptr, 0, frame.attrs.attrs[index][0].len)
    del frame
    gc.collect()
    runtime.run(attributes_of(VECTOR), [buffer(4096, 64)])
    assert len(driver.loads) == 1
    assert driver.maps[0]["dims"] == [64]


def test_each_device_is_prepared_once_from_one_library(runtime, driver):
    for device in (1, 0, 1, 5, 0):
        runtime.run(attributes_of(shared_bytes=100_000), device=device)
    assert driver.calls.count("cuLibraryLoadData") == 1
    assert [device for _, device in driver.loads] == [1, 0, 5]
    assert driver.attributes == [(8, 100_000, DEVICES + device) for device in (1, 0, 5)]
    assert [launch.stream - STREAMS for launch in driver.launches] == [1, 0, 1, 5, 0]


@pytest.mark.parametrize(("cluster", "expected"), [((8, 1, 1), []), ((4, 2, 2), [(14, 1, DEVICES)])])
def test_only_large_clusters_need_permission(runtime, driver, cluster, expected):
    runtime.run(attributes_of(grid=cluster, cluster=cluster))
    assert driver.attributes == expected


def test_many_kernels_from_many_threads(runtime, driver):
    kernels = [attributes_of(cubin=b"cubin %d" % index, grid=(index + 1, 1, 1)) for index in range(300)]

    def run_all(device):
        for attributes in kernels:
            runtime.run(attributes, device=device)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_all, (0, 0, 1, 1)))
    assert sorted(driver.loads) == sorted((kernel["cubin"], device) for kernel in kernels for device in (0, 1))
    assert len(driver.launches) == 1200
    assert all(launch.code == b"cubin %d" % (launch.grid[0] - 1) for launch in driver.launches)


@pytest.mark.parametrize("byte", [0, 8, 16, 31])
def test_the_whole_digest_is_compared(runtime, driver, byte):
    attributes = attributes_of()
    runtime.run(attributes)
    digest = bytearray(attributes["digest"])
    digest[byte] ^= 0x80
    with pytest.raises(XlaError, match="do not match their digest"):
        runtime.run({**attributes, "digest": bytes(digest)})
    assert len(driver.launches) == 1


def test_ptx_serves_when_there_is_no_cubin(runtime, driver):
    runtime.run(attributes_of(cubin=None))
    assert driver.launches[0].code == b"the PTX"


def test_ptx_serves_when_the_cubin_is_refused(runtime, driver):
    driver.refuses = lambda code, device: NO_BINARY_FOR_GPU if code == b"the cubin" else 0
    runtime.run(attributes_of())
    assert driver.launches[0].code == b"the PTX"
    assert [code for code, _ in driver.libraries.values()] == [b"the PTX"]


def test_a_cubin_that_one_device_refuses_still_serves_another(runtime, driver):
    driver.refuses = lambda code, device: NO_BINARY_FOR_GPU if (code, device) == (b"the cubin", 1) else 0
    for device in (0, 1, 0):
        runtime.run(attributes_of(), device=device)
    assert [launch.code for launch in driver.launches] == [b"the cubin", b"the PTX", b"the cubin"]


def test_refused_code_gives_both_reasons_and_the_log(runtime, driver):
    driver.refuses = lambda code, device: NO_BINARY_FOR_GPU if code == b"the cubin" else INVALID_PTX
    with pytest.raises(XlaError) as caught:
        runtime.run(attributes_of(), device=2)
    assert str(caught.value).splitlines()[:4] == [
        "Kernel 'scale' cannot be loaded on device 2: the driver refused its code.",
        "As cubin: cuKernelGetFunction failed with CUDA_ERROR_NO_BINARY_FOR_GPU (no kernel image is available)",
        "As PTX: cuKernelGetFunction failed with CUDA_ERROR_INVALID_PTX (a PTX JIT compilation failed)",
        "ptxas application ptx input, line 7; error : Unknown symbol",
    ]
    assert driver.libraries == {}


@pytest.mark.parametrize(
    "function",
    [
        *("cuStreamGetCtx", "cuCtxPushCurrent_v2", "cuCtxGetDevice", "cuLibraryLoadData", "cuLibraryGetKernel"),
        *("cuKernelGetFunction", "cuKernelSetAttribute", "cuTensorMapEncodeTiled", "cuLaunchKernel"),
    ],
)
def test_each_driver_error_reaches_xla_and_leaves_the_kernel_usable(runtime, driver, function):
    call = (attributes_of(VECTOR, shared_bytes=1024), [buffer(4096, 64)])
    driver.failing[function] = INVALID_VALUE
    expected = rf"(?s)Kernel 'scale'.*{function} failed with CUDA_ERROR_INVALID_VALUE \(invalid argument\)"
    with pytest.raises(XlaError, match=expected) as caught:
        runtime.run(*call)
    assert caught.value.code == xla.ErrorCode.FAILED_PRECONDITION
    assert (driver.launches, driver.contexts) == ([], [])

    driver.failing.clear()
    runtime.run(*call)
    assert [launch.code for launch in driver.launches] == [b"the cubin"]
    assert len(driver.libraries) == 1


def test_a_status_that_the_driver_cannot_name(runtime, driver):
    driver.failing["cuLaunchKernel"] = 12345
    with pytest.raises(XlaError, match="cuLaunchKernel failed with the unknown status 12345"):
        runtime.run(attributes_of())


def test_an_error_from_xla_is_passed_back(runtime):
    runtime.has_stream = False
    with pytest.raises(XlaError, match="no stream"):
        runtime.run(attributes_of())


def test_a_missing_driver(tmp_path):
    with pytest.raises(XlaError, match=r"Kernel 'scale'.*the CUDA driver cannot be opened.*libcuda"):
        Runtime(lambda: open_driver(str(tmp_path / "libcuda.so.1"))).run(attributes_of())


def test_a_driver_that_lacks_a_function():
    with pytest.raises(XlaError, match=r"Kernel 'scale'.*older than CUDA 12"):
        Runtime(lambda: open_driver(ctypes.util.find_library("m"))).run(attributes_of())
