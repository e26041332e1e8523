"""Holds the ctypes descriptions against XLA's and CUDA's own headers."""

import ctypes
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import jax
import pytest

from mosaicgpu.runtime.ffi import driver, occupancy, xla
from mosaicgpu.runtime.plan import TENSOR_MAP_BYTES

STRUCTS = {
    xla.ApiVersion: "XLA_FFI_Api_Version",
    xla.Metadata: "XLA_FFI_Metadata",
    xla.MetadataExtension: "XLA_FFI_Metadata_Extension",
    xla.Extension: "__typeof__(((XLA_FFI_Metadata_Extension*)0)->extension_base)",  # Its name varies by release.
    xla.ErrorCreateArgs: "XLA_FFI_Error_Create_Args",
    xla.StreamGetArgs: "XLA_FFI_Stream_Get_Args",
    xla.DeviceOrdinalGetArgs: "XLA_FFI_DeviceOrdinal_Get_Args",
    xla.Api: "XLA_FFI_Api",
    xla.ByteSpan: "XLA_FFI_ByteSpan",
    xla.Buffer: "XLA_FFI_Buffer",
    xla.Args: "XLA_FFI_Args",
    xla.Rets: "XLA_FFI_Rets",
    xla.Attrs: "XLA_FFI_Attrs",
    xla.CallFrame: "XLA_FFI_CallFrame",
}


def assert_in_c(header, include_dir, facts):
    compiler = shutil.which("c++")
    if compiler is None:
        pytest.skip("needs a C++ compiler")
    lines = ["#include <stddef.h>", f"#include <{header}>", *(f'static_assert({fact}, "{fact}");' for fact in facts)]
    command = [compiler, "-std=c++17", "-fsyntax-only", "-I", str(include_dir), "-x", "c++", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_xla_structs():
    described = {kind for kind in vars(xla).values() if isinstance(kind, type) and hasattr(kind, "_fields_")}
    assert described == set(STRUCTS)
    facts = []
    for struct, name in STRUCTS.items():
        for field, ctype in struct._fields_:
            if not field.startswith("_unused"):
                facts.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
                facts.append(f"sizeof((({name}*)0)->{field}) == {ctypes.sizeof(ctype)}")
    for struct in (xla.ErrorCreateArgs, xla.StreamGetArgs, xla.DeviceOrdinalGetArgs):  # These we allocate.
        facts.append(f"{STRUCTS[struct]}_STRUCT_SIZE <= {ctypes.sizeof(struct)}")
    assert_in_c("xla/ffi/api/c_api.h", jax.ffi.include_dir(), facts)


def test_xla_constants():
    facts = [
        f"XLA_FFI_API_MAJOR == {xla.API_VERSION[0]} && XLA_FFI_API_MINOR >= {xla.API_VERSION[1]}",
        f"XLA_FFI_Extension_Metadata == {xla.METADATA_EXTENSION}",
        f"XLA_FFI_ExecutionStage_EXECUTE == {xla.EXECUTE_STAGE}",
        f"XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE == {xla.COMMAND_BUFFER_COMPATIBLE}",
        f"XLA_FFI_AttrType_STRING == {xla.STRING_ATTRIBUTE}",
        *(f"XLA_FFI_Error_Code_{code.name} == {code.value}" for code in xla.ErrorCode),
        *(f"XLA_FFI_DataType_{name} == {number}" for name, (number, _) in xla.DATA_TYPES.items()),
    ]
    assert_in_c("xla/ffi/api/c_api.h", jax.ffi.include_dir(), facts)


@pytest.fixture
def cuda_header():
    headers = [
        *Path(sysconfig.get_path("purelib")).glob("nvidia/*/include/cuda.h"),
        *Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")).glob("include/cuda.h"),
    ]
    if not headers:
        pytest.skip("needs cuda.h")
    return headers[0]


def test_cuda_constants(cuda_header):
    swizzles = {"NONE": (0, 16), "32B": (32, 16), "64B": (64, 16), "128B": (128, 16), "128B_ATOM_32B": (128, 32)}
    config = occupancy.LaunchConfig
    facts = [
        f"sizeof(CUtensorMap) == {TENSOR_MAP_BYTES} && alignof(CUtensorMap) <= 128",
        f"sizeof(CUlaunchConfig) == {ctypes.sizeof(config)}",
        *(f"offsetof(CUlaunchConfig, {name}) == {getattr(config, name).offset}" for name, _ in config._fields_),
        *(f"{name} == {value}" for name, value in vars(driver).items() if name.startswith("CU_")),
        *(f"CU_TENSOR_MAP_DATA_TYPE_{name.upper()} == {n}" for name, n in driver.TENSOR_MAP_DATA_TYPES.items()),
        *(f"CU_TENSOR_MAP_SWIZZLE_{name} == {driver.TENSOR_MAP_SWIZZLES[span]}" for name, span in swizzles.items()),
    ]
    assert_in_c("cuda.h", cuda_header.parent, facts)


def test_cuda_prototypes(cuda_header):
    text, facts = cuda_header.read_text(), []
    for symbol, prototype in (driver.PROTOTYPES | occupancy.PROTOTYPES).items():
        name = symbol.removesuffix("_v2")
        assert bool(re.search(rf"#define {name} +{name}_v2", text)) == (name != symbol)
        declared = re.search(rf"CUresult CUDAAPI {name}\((.*?)\);", text, re.DOTALL)[1].split(",")
        for parameter, ctype in zip(declared, prototype._argtypes_, strict=True):
            kind = re.sub(r"\w+$", "", parameter.strip())
            facts.append(f"sizeof({kind}) == {ctypes.sizeof(ctype)}")
            if issubclass(ctype, ctypes._Pointer):
                facts.append(f"sizeof(*({kind})0) == {ctypes.sizeof(ctype._type_)}")
    assert_in_c("cuda.h", cuda_header.parent, facts)
