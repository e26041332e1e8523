"""The part of the CUDA driver that launching needs, as a table of function pointers. Names follow `cuda.h`."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_uint, c_uint32, c_uint64, c_void_p
from typing import Any

from mosaicgpu.errors import KernelError

LIBRARY = "libcuda.so.1"

CU_JIT_ERROR_LOG_BUFFER = 5
CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
CU_TENSOR_MAP_INTERLEAVE_NONE = 0
CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2
CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0
CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA = 1

TENSOR_MAP_SWIZZLES = {(0, 16): 0, (32, 16): 1, (64, 16): 2, (128, 16): 3, (128, 32): 4}  # By width and unit.
TENSOR_MAP_DATA_TYPES = {
    **{"uint8": 0, "uint16": 1, "uint32": 2, "int32": 3, "uint64": 4, "int64": 5},
    **{"float16": 6, "float32": 7, "float64": 8, "bfloat16": 9},
}

_Handles = POINTER(c_void_p)

EncodeTiled = CFUNCTYPE(
    c_int,
    *(c_void_p, c_int, c_uint32, c_void_p),  # The map, its data type, rank and address.
    *(POINTER(c_uint64), POINTER(c_uint64)),  # Dimensions and strides.
    *(POINTER(c_uint32), POINTER(c_uint32)),  # Box and element strides.
    *(c_int, c_int, c_int, c_int),  # Interleave, swizzle, L2 promotion and fill.
)
LaunchKernel = CFUNCTYPE(
    c_int,
    c_void_p,
    *[c_uint] * 7,  # Grid, block and shared bytes.
    *(c_void_p, _Handles, _Handles),  # Stream, parameters and extras.
)
PROTOTYPES: dict[str, Any] = {
    "cuGetErrorName": CFUNCTYPE(c_int, c_int, POINTER(c_char_p)),
    "cuGetErrorString": CFUNCTYPE(c_int, c_int, POINTER(c_char_p)),
    "cuStreamGetCtx": CFUNCTYPE(c_int, c_void_p, _Handles),
    "cuCtxPushCurrent_v2": CFUNCTYPE(c_int, c_void_p),
    "cuCtxPopCurrent_v2": CFUNCTYPE(c_int, _Handles),
    "cuCtxGetDevice": CFUNCTYPE(c_int, POINTER(c_int)),
    "cuLibraryLoadData": CFUNCTYPE(
        c_int, _Handles, c_void_p, POINTER(c_int), _Handles, c_uint, POINTER(c_int), _Handles, c_uint
    ),
    "cuLibraryUnload": CFUNCTYPE(c_int, c_void_p),
    "cuLibraryGetKernel": CFUNCTYPE(c_int, _Handles, c_void_p, c_char_p),
    "cuKernelGetFunction": CFUNCTYPE(c_int, _Handles, c_void_p),
    "cuKernelSetAttribute": CFUNCTYPE(c_int, c_int, c_int, c_void_p, c_int),
    "cuTensorMapEncodeTiled": EncodeTiled,
    "cuLaunchKernel": LaunchKernel,
}


class DriverError(KernelError):
    """The CUDA driver is missing, or refused to load or launch a kernel."""


class Driver:
    """One function for each of `PROTOTYPES`: libcuda's own, or a stand-in's."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self.functions = functions

    def call(self, name: str, *arguments: Any) -> None:
        status = self.functions[name](*arguments)
        if status != 0:
            raise DriverError(self.describe(name, status))

    def get(self, name: str, *arguments: Any) -> int:
        """Calls a function whose first parameter receives a handle."""
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle.value or 0

    def describe(self, name: str, status: int) -> str:
        error, meaning = c_char_p(), c_char_p()
        self.functions["cuGetErrorName"](status, byref(error))
        self.functions["cuGetErrorString"](status, byref(meaning))
        if error.value is None or meaning.value is None:
            return f"{name} failed with the unknown status {status}"
        return f"{name} failed with {error.value.decode()} ({meaning.value.decode()})"


@functools.cache
def open_driver(path: str = LIBRARY, extra: tuple[tuple[str, Any], ...] = ()) -> Driver:
    """The installed driver, which XLA has initialised by the time that it has a device. `extra` adds prototypes."""
    prototypes = PROTOTYPES | dict(extra)
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise DriverError(f"the CUDA driver cannot be opened ({error})") from None
    missing = [name for name in prototypes if not hasattr(library, name)]
    if missing:
        raise DriverError(f"the CUDA driver is older than CUDA 12: it has no {missing[0]}")
    return Driver({name: prototype((name, library)) for name, prototype in prototypes.items()})
