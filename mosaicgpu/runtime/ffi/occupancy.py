"""Asks the CUDA driver how many blocks of a kernel a device can run at once."""

from __future__ import annotations

import contextlib
import ctypes
import math
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from mosaicgpu.runtime.ffi import driver as cuda


class LaunchConfig(Structure):
    _fields_ = (
        *((f"{level}Dim{axis}", c_uint) for level in ("grid", "block") for axis in "XYZ"),
        ("sharedMemBytes", c_uint),
        ("hStream", c_void_p),
        ("attrs", c_void_p),
        ("numAttrs", c_uint),
    )


_Handles = POINTER(c_void_p)
PROTOTYPES: dict[str, Any] = {
    "cuDeviceGet": CFUNCTYPE(c_int, POINTER(c_int), c_int),
    "cuDevicePrimaryCtxRetain": CFUNCTYPE(c_int, _Handles, c_int),
    "cuDevicePrimaryCtxRelease_v2": CFUNCTYPE(c_int, c_int),
    "cuModuleLoadData": CFUNCTYPE(c_int, _Handles, c_void_p),
    "cuModuleUnload": CFUNCTYPE(c_int, c_void_p),
    "cuModuleGetFunction": CFUNCTYPE(c_int, _Handles, c_void_p, c_char_p),
    "cuFuncSetAttribute": CFUNCTYPE(c_int, c_void_p, c_int, c_int),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": CFUNCTYPE(c_int, POINTER(c_int), c_void_p, c_int, c_size_t),
    "cuOccupancyMaxActiveClusters": CFUNCTYPE(c_int, POINTER(c_int), c_void_p, POINTER(LaunchConfig)),
}


def resident_blocks(
    gpu: Any, codes: list[bytes], entry: str, threads: int, cluster: tuple[int, int, int], shared_bytes: int
) -> int:
    """`codes` are a cubin and PTX, of which the first that the driver takes is used."""
    driver, device, count = cuda.open_driver(extra=tuple(PROTOTYPES.items())), c_int(), c_int()
    with contextlib.ExitStack() as undo:
        driver.call("cuDeviceGet", byref(device), gpu.local_hardware_id)
        context = driver.get("cuDevicePrimaryCtxRetain", device)
        undo.callback(driver.call, "cuDevicePrimaryCtxRelease_v2", device)
        driver.call("cuCtxPushCurrent_v2", context)
        undo.callback(driver.get, "cuCtxPopCurrent_v2")
        module = _load(driver, codes)
        undo.callback(driver.call, "cuModuleUnload", module)
        function = driver.get("cuModuleGetFunction", module, entry.encode())
        driver.call("cuFuncSetAttribute", function, cuda.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
        if math.prod(cluster) == 1:
            driver.call("cuOccupancyMaxActiveBlocksPerMultiprocessor", byref(count), function, threads, shared_bytes)
            return count.value * int(gpu.core_count)
        # A cluster must fit in one group of multiprocessors, and only the driver knows how large those are.
        config = LaunchConfig(*cluster, threads, 1, 1, shared_bytes)
        driver.call("cuOccupancyMaxActiveClusters", byref(count), function, byref(config))
        return count.value * math.prod(cluster)


def _load(driver: cuda.Driver, codes: list[bytes]) -> int:
    for code in codes[:-1]:
        with contextlib.suppress(cuda.DriverError):
            return driver.get("cuModuleLoadData", ctypes.create_string_buffer(code))
    return driver.get("cuModuleLoadData", ctypes.create_string_buffer(codes[-1]))
