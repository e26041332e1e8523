"""The CUDA handler's slow paths, which run in Python: loading a kernel on a device, and wording a failure."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_void_p

from mosaicgpu.runtime.ffi import driver as cuda
from mosaicgpu.runtime.ffi import xla
from mosaicgpu.runtime.ffi.attributes import Call, read_call
from mosaicgpu.runtime.ffi.driver import Driver, DriverError
from mosaicgpu.runtime.ffi.records import LaunchRecord, launch_record
from mosaicgpu.runtime.plan import PlanError

_PORTABLE_CLUSTER_BLOCKS = 8
_JIT_LOG_BYTES = 8192


class _Library:
    """A cubin or PTX in the driver, for all devices. The driver may defer its work, so this keeps all it was given."""

    def __init__(self, driver: Driver, code: bytes, entry: str, *, is_ptx: bool) -> None:
        self._driver, self._entry = driver, entry
        self._code = ctypes.create_string_buffer(code)  # Adds the null byte that ends PTX.
        self._log = ctypes.create_string_buffer(_JIT_LOG_BYTES + 1)
        self._options = (c_int * 2)(cuda.CU_JIT_ERROR_LOG_BUFFER, cuda.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        self._values = (c_void_p * 2)(ctypes.addressof(self._log), _JIT_LOG_BYTES)
        self._is_ptx = is_ptx
        self._handle = 0
        self._in_use = False

    def load(self) -> int:
        """The kernel's handle, with its code loaded in the current context."""
        driver = self._driver
        try:
            if not self._handle:
                self._values[1] = _JIT_LOG_BYTES  # The driver overwrites it with the log's length.
                options = (self._options, self._values, 2) if self._is_ptx else (None, None, 0)
                self._handle = driver.get("cuLibraryLoadData", self._code, *options, None, None, 0)
            kernel = driver.get("cuLibraryGetKernel", self._handle, self._entry.encode())
            # Lazy loading would otherwise leave the work, and any refusal, to the first launch.
            driver.get("cuKernelGetFunction", kernel)
        except DriverError as error:
            if self._handle and not self._in_use:
                driver.functions["cuLibraryUnload"](self._handle)
                self._handle = 0
            log = self._log.value.decode(errors="replace").strip()
            raise DriverError(f"{error.message}\n{log}".strip()) from None
        self._in_use = True
        return kernel


class Loader:
    """Loads each kernel once for each device, and keeps it: a CUDA graph may launch it at any later time."""

    def __init__(self, open_driver: Callable[[], Driver]) -> None:
        self._open_driver = open_driver
        self._lock = threading.Lock()
        self._libraries: dict[bytes, dict[str, _Library]] = {}
        self._records: dict[tuple[bytes, int], LaunchRecord] = {}

    def load(self, frame: xla.CallFrame, device_ordinal: int, stream: int, destination: int) -> None:
        """Writes the address of the call's `LaunchRecord` to `destination`."""
        call = read_call(frame.string_attributes())
        key = (call.digest, device_ordinal)
        with self._lock:
            if key not in self._records:
                try:
                    driver = self._open_driver()
                    with _context_of(driver, stream) as device:
                        kernel = self._load_code(driver, call)
                        _set_attributes(driver, call, kernel, device)
                except DriverError as error:
                    raise DriverError(
                        f"Kernel '{call.plan.entry}' cannot be loaded on device {device_ordinal}: {error.message}"
                    ) from None
                self._records[key] = launch_record(call, device_ordinal, kernel, driver)
            c_void_p.from_address(destination).value = ctypes.addressof(self._records[key])

    def _load_code(self, driver: Driver, call: Call) -> int:
        """Tries the cubin, then the PTX, which serves a driver older than the ptxas that made the cubin."""
        if call.digest not in self._libraries:
            forms = {"cubin": call.cubin, "PTX": call.ptx.encode()}
            self._libraries[call.digest] = {
                form: _Library(driver, code, call.plan.entry, is_ptx=form == "PTX")
                for form, code in forms.items()
                if code is not None
            }
        refusals = ["the driver refused its code."]
        for form, library in self._libraries[call.digest].items():
            try:
                return library.load()
            except DriverError as error:
                refusals.append(f"As {form}: {error.message}")
        raise DriverError("\n".join(refusals))

    def refuse_call(self, frame: xla.CallFrame) -> None:
        """Finds again, in order to word it, the fault that native code saw in the attributes or the buffers."""
        plan = read_call(frame.string_attributes()).plan
        plan.check_buffers([buffer.byte_count() for buffer in frame.operands() + frame.results()])
        raise PlanError(f"The buffers of a call do not fit the plan of kernel '{plan.entry}'.")

    def refuse_tensor_map(self, frame: xla.CallFrame, status: int, index: int, address: int) -> None:
        plan = read_call(frame.string_attributes()).plan
        raise DriverError(
            f"Kernel '{plan.entry}' cannot be launched: "
            f"{self._open_driver().describe('cuTensorMapEncodeTiled', status)} "
            f"for parameter {index}, {plan.params[index]} at address {address:#x}."
        )

    def refuse_launch(self, frame: xla.CallFrame, status: int) -> None:
        plan = read_call(frame.string_attributes()).plan
        raise DriverError(
            f"Kernel '{plan.entry}' cannot be launched: {self._open_driver().describe('cuLaunchKernel', status)} "
            f"for grid {plan.grid}, block {plan.block}, cluster {plan.cluster} "
            f"and {plan.shared_bytes} bytes of shared memory."
        )


@contextmanager
def _context_of(driver: Driver, stream: int) -> Iterator[int]:
    """Makes the stream's context current, and yields its device."""
    context, device = c_void_p(), c_int()
    driver.call("cuStreamGetCtx", stream, byref(context))
    driver.call("cuCtxPushCurrent_v2", context)
    try:
        driver.call("cuCtxGetDevice", byref(device))
        yield device.value
    finally:
        driver.get("cuCtxPopCurrent_v2")


def _set_attributes(driver: Driver, call: Call, kernel: int, device: int) -> None:
    def set_attribute(attribute: int, value: int, purpose: str) -> None:
        try:
            driver.call("cuKernelSetAttribute", attribute, value, kernel, device)
        except DriverError as error:
            raise DriverError(f"{error.message} for {purpose}.") from None

    shared_bytes, blocks = call.plan.shared_bytes, math.prod(call.plan.cluster)
    if shared_bytes:
        purpose = f"{shared_bytes} bytes of shared memory"
        set_attribute(cuda.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes, purpose)
    if blocks > _PORTABLE_CLUSTER_BLOCKS:
        set_attribute(cuda.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1, f"clusters of {blocks} blocks")
