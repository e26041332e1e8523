"""What the native handler asks of the driver when it launches."""

import ctypes
import inspect
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

from mosaicgpu.runtime import ffi
from mosaicgpu.runtime.ffi import native, xla
from mosaicgpu.runtime.plan import PointerParam, TensorMapParam
from tests.runtime.ffi.stand_ins import STREAMS, Launch, XlaError, attributes_of, buffer

A, B, C = 0x7F00_0000_1000, 0x7F00_0010_0000, 0x7F00_0020_0000
MATRIX = TensorMapParam(0, "bfloat16", (96, 256), (512, 2), (32, 64), swizzle=128)


@pytest.mark.parametrize("stage", ["initialize", "execute"])
def test_metadata_states_the_version_and_allows_cuda_graphs(runtime, driver, stage):
    metadata = xla.Metadata()
    extension = xla.MetadataExtension(xla.Extension(type=1), ctypes.pointer(metadata))
    frame = xla.CallFrame(extension_start=ctypes.pointer(extension.extension_base))
    assert runtime.handlers[stage](frame) is None
    assert (metadata.api_version.major_version, metadata.api_version.minor_version, metadata.traits) == (0, 3, 1)
    assert driver.calls == []


def test_another_extension_is_not_taken_for_the_metadata_call(runtime, driver):
    frame = runtime.frame(attributes_of())
    frame.extension_start = ctypes.pointer(xla.Extension(type=2))
    runtime.call("execute", frame)
    assert len(driver.launches) == 1


def test_launch_arguments(runtime, driver):
    driver.param_count = 5
    params = map(PointerParam, (2, 0, 3, 1, 0))
    attributes = attributes_of(*params, grid=(2**31 - 1, 6, 7), block=(8, 4, 2), shared_bytes=200_000)
    runtime.run({"a": 1, **attributes, "zebras": b"z" * 32}, [buffer(A, 4), buffer(B)], [buffer(C, 4), buffer(0, 0)])
    assert driver.launches == [
        Launch("scale", b"the cubin", (2**31 - 1, 6, 7), (8, 4, 2), 200_000, STREAMS, [C, A, 0, B, A])
    ]


def test_tensor_maps_among_pointers(runtime, driver):
    driver.param_count = 3
    result = TensorMapParam(1, "float32", (3, 5, 8), (4096, 64, 4), (1, 2, 4), offset=48, nan_fill=True)
    runtime.run(attributes_of(MATRIX, PointerParam(1), result), [buffer(A, 96, 256, dtype="BF16")], [buffer(B, 4096)])
    first, address, second = driver.launches[0].params
    assert address == B
    assert first == {
        **{"data_type": 9, "address": A, "dims": [256, 96], "strides": [512], "box": [64, 32], "steps": [1, 1]},
        **{"interleave": 0, "swizzle": 3, "promotion": 2, "fill": 0},
    }
    assert second == {
        **{"data_type": 7, "address": B + 48, "dims": [8, 5, 3], "strides": [64, 4096], "box": [4, 2, 1]},
        **{"steps": [1, 1, 1], "interleave": 0, "swizzle": 0, "promotion": 2, "fill": 1},
    }


def test_tensor_map_ranks(runtime, driver):
    shape, strides, box = (2, 3, 5, 7, 2**32), (2**39, 2**37, 2**35, 2**32, 1), (1, 2, 3, 4, 16)
    params = [TensorMapParam(0, "uint8", shape[-rank:], strides[-rank:], box[-rank:]) for rank in range(1, 6)]
    runtime.run(attributes_of(*params), [buffer(A, 2**41, dtype="U8")])
    assert [(encoded["dims"], encoded["strides"], encoded["box"]) for encoded in driver.maps] == [
        ([2**32, 7, 5, 3, 2][:rank], [2**32, 2**35, 2**37, 2**39][: rank - 1], [16, 4, 3, 2, 1][:rank])
        for rank in range(1, 6)
    ]


def test_tensor_map_data_types_and_swizzles(runtime, driver):
    numbers = {
        **{"bool": 0, "int8": 0, "uint8": 0, "float8_e4m3fn": 0, "float8_e5m2": 0, "int16": 1, "uint16": 1},
        **{"uint32": 2, "int32": 3, "uint64": 4, "complex64": 4, "int64": 5},
        **{"float16": 6, "float32": 7, "float64": 8, "bfloat16": 9},
    }
    params = [TensorMapParam(0, name, (16,), (jnp.dtype(name).itemsize,), (16,)) for name in numbers]
    params += [TensorMapParam(0, "uint8", (16,), (1,), (16,), swizzle=swizzle) for swizzle in (0, 32, 64, 128)]
    params.append(TensorMapParam(0, "uint8", (16,), (1,), (16,), swizzle=128, swizzle_unit=32))
    runtime.run(attributes_of(*params), [buffer(A, 32)])
    assert [encoded["data_type"] for encoded in driver.maps[:-5]] == list(numbers.values())
    assert [encoded["swizzle"] for encoded in driver.maps[-5:]] == [0, 1, 2, 3, 4]


def test_tensor_maps_follow_buffers_that_move(runtime, driver):
    driver.param_count = 2
    for address in (A, B, A):
        runtime.run(attributes_of(MATRIX, PointerParam(0)), [buffer(address, 96, 256, dtype="BF16")])
    assert [(launch.params[0]["address"], launch.params[1]) for launch in driver.launches] == [(A, A), (B, B), (A, A)]


def test_as_many_parameters_as_cuda_allows(runtime, driver):
    maps = [TensorMapParam(0, "uint8", (16,), (1,), (16,), offset=16 * index) for index in range(128)]
    driver.param_count = 128 + 2047
    runtime.run(attributes_of(*maps, *[PointerParam(1)] * 2047), [buffer(A, 512)], [buffer(B)])
    params = driver.launches[0].params
    assert [encoded["address"] for encoded in params[:128]] == [A + 16 * index for index in range(128)]
    assert params[128:] == [B] * 2047


@pytest.mark.parametrize(("dtype", "fits"), [("PRED", 33), ("F64", 5), ("C128", 3), ("S4", 65), ("U2", 129)])
def test_each_launch_checks_the_size_of_a_mapped_buffer(runtime, driver, dtype, fits):
    attributes = attributes_of(TensorMapParam(0, "uint8", (17,), (1,), (16,), offset=16))
    runtime.run(attributes, [buffer(A, 1, fits, dtype=dtype)])
    with pytest.raises(XlaError, match="tensor map that needs 33 bytes, but buffer 0 has 32"):
        runtime.run(attributes, [buffer(A, fits - 1, 1, dtype=dtype)])
    assert len(driver.launches) == len(driver.maps) == 1


def test_a_mapped_buffer_of_unknown_type_is_refused(runtime, driver):
    operand = buffer(A, 96, 256)
    operand.dtype = 1000
    with pytest.raises(XlaError, match="element type 1000"):
        runtime.run(attributes_of(MATRIX), [operand])
    assert driver.launches == []


def test_a_loaded_kernel_runs_none_of_our_python(runtime, driver):
    frame = runtime.frame(attributes_of(MATRIX, PointerParam(0)), [buffer(A, 96, 256, dtype="BF16")])
    package = Path(inspect.getfile(ffi)).parent

    def our_functions_in_one_run():
        codes = []
        sys.setprofile(lambda python_frame, event, argument: codes.append(python_frame.f_code))
        try:
            runtime.call("initialize", frame)
            runtime.call("execute", frame)
        finally:
            sys.setprofile(None)
        return {code.co_name for code in codes if package in Path(code.co_filename).parents}

    assert "load" in our_functions_in_one_run()
    driver.calls.clear()
    assert our_functions_in_one_run() == set()
    assert driver.calls == ["cuTensorMapEncodeTiled", "cuLaunchKernel"]


def test_on_call_frames_that_xla_built(runtime, driver, on_cpu):
    """The CPU has no stream, so a shim lends the handler one. The rest of the frame, and the errors, are XLA's."""
    handler = runtime.handlers["execute"]
    get_stream = xla.StreamGet(lambda request: setattr(request[0], "stream", STREAMS))

    def shim(original):
        if original[0].extension_start:
            return handler(original)
        frame, api = xla.CallFrame.from_buffer_copy(original[0]), xla.Api.from_buffer_copy(original[0].api[0])
        api.XLA_FFI_Stream_Get = get_stream
        frame.api = ctypes.pointer(api)
        return handler(frame)

    jax.ffi.register_ffi_target("recorded_launch", jax.ffi.pycapsule(native.immortal(xla.Handler(shim))))
    call = jax.ffi.ffi_call("recorded_launch", jax.ShapeDtypeStruct((4,), jnp.float32))
    attributes = attributes_of(MATRIX, PointerParam(1), cubin=b"\x7fELF\xff\0" + bytes(range(256)) * 1000)
    x = jnp.ones((96, 256), jnp.bfloat16)
    driver.param_count = 2

    out = jax.block_until_ready(call(x, **attributes))
    (launch,) = driver.launches
    assert launch.code == b"\x7fELF\xff"
    assert (launch.params[0]["address"], launch.params[1]) == (x.unsafe_buffer_pointer(), out.unsafe_buffer_pointer())

    driver.failing["cuLaunchKernel"] = 1
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"'scale'.*CUDA_ERROR_INVALID_VALUE"):
        jax.block_until_ready(call(x, **attributes))
