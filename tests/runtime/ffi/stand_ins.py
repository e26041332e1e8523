"""A recording CUDA driver, and the part of XLA that calls a handler."""

import ctypes
import itertools
import threading
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_void_p, pointer
from dataclasses import dataclass

from mosaicgpu.runtime.ffi import call_attributes, xla
from mosaicgpu.runtime.ffi.cuda_handler import build_cuda_handlers
from mosaicgpu.runtime.ffi.driver import PROTOTYPES, Driver
from mosaicgpu.runtime.plan import LaunchPlan

INVALID_VALUE, INVALID_CONTEXT, NO_BINARY_FOR_GPU, INVALID_PTX = 1, 201, 209, 218
STATUSES = {
    INVALID_VALUE: (b"CUDA_ERROR_INVALID_VALUE", b"invalid argument"),
    INVALID_CONTEXT: (b"CUDA_ERROR_INVALID_CONTEXT", b"invalid device context"),
    NO_BINARY_FOR_GPU: (b"CUDA_ERROR_NO_BINARY_FOR_GPU", b"no kernel image is available"),
    INVALID_PTX: (b"CUDA_ERROR_INVALID_PTX", b"a PTX JIT compilation failed"),
}
# Handles need all 64 bits, and a device differs from its ordinal, so that a mix-up shows.
STREAMS, CONTEXTS, HANDLES, DEVICES = 0x51 << 40, 0xC0 << 40, 0x7A << 40, 100
MAP_MARK = b"a tensor map".ljust(120, b".")


def plan_of(*params, entry="scale", grid=(1, 1, 1), block=(32, 1, 1), cluster=(1, 1, 1), shared_bytes=0):
    return LaunchPlan(entry, grid, block, cluster, shared_bytes, params)


def attributes_of(*params, ptx="the PTX", cubin=b"the cubin", symbols=None, **launch):
    return call_attributes(plan_of(*params, **launch), ptx=ptx, cubin=cubin, symbols=symbols or {})


@dataclass
class Launch:
    entry: str
    code: bytes
    grid: tuple
    block: tuple
    shared_bytes: int
    stream: int
    params: list  # An address, or the arguments from which a tensor map was encoded.


class RecordingDriver:
    """Its methods take their parameters in the order of the driver's reference."""

    def __init__(self):
        self.thread = threading.local()
        self.handles = itertools.count(HANDLES)
        self.libraries, self.kernels = {}, {}
        self.table = Driver({name: prototype(self._entry_point(name)) for name, prototype in PROTOTYPES.items()})
        self.calls, self.launches, self.maps, self.attributes, self.loads, self.faults = [], [], [], [], [], []
        self.param_count = 0  # The real driver reads this from the kernel.
        self.failing = {}  # A status for each function that is to fail.
        self.refuses = lambda code, device: 0  # Like a lazy driver, it refuses code only when it is needed.

    @property
    def contexts(self):
        return vars(self.thread).setdefault("contexts", [])

    def _entry_point(self, name):
        def entry_point(*arguments):
            self.calls.append(name)
            try:
                return self.failing.get(name) or getattr(self, name)(*arguments) or 0
            except Exception as fault:  # ctypes would swallow it.
                self.faults.append(fault)
                return INVALID_VALUE

        return entry_point

    def cuGetErrorName(self, status, text, column=0):
        if status not in STATUSES:
            return INVALID_VALUE
        ctypes.cast(text, POINTER(c_void_p))[0] = ctypes.cast(c_char_p(STATUSES[status][column]), c_void_p)
        return 0

    def cuGetErrorString(self, status, text):
        return self.cuGetErrorName(status, text, column=1)

    def cuStreamGetCtx(self, stream, context):
        context[0] = stream - STREAMS + CONTEXTS

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent_v2(self, context):
        context[0] = self.contexts.pop()

    def cuCtxGetDevice(self, device):
        device[0] = self.contexts[-1] - CONTEXTS + DEVICES

    def cuLibraryLoadData(self, library, code, options, values, count, library_options, library_values, library_count):
        assert library_count == 0
        library[0] = next(self.handles)
        self.libraries[library[0]] = (ctypes.string_at(code), {options[i]: values[i] for i in range(count)})

    def cuLibraryUnload(self, library):
        del self.libraries[library]

    def cuLibraryGetKernel(self, kernel, library, name):
        kernel[0] = library + (1 << 32)
        self.kernels[kernel[0]] = (library, name.decode())

    def cuKernelGetFunction(self, function, kernel):
        code, options = self.libraries[self.kernels[kernel][0]]
        device = self.contexts[-1] - CONTEXTS
        status = self.refuses(code, device)
        if status and options:
            log = b"ptxas application ptx input, line 7; error : Unknown symbol\0"
            assert len(log) <= options[6]
            ctypes.memmove(options[5], log, len(log))
        if not status:
            function[0] = next(self.handles)
            self.loads.append((code, device))
        return status

    def cuKernelSetAttribute(self, attribute, value, kernel, device):
        assert kernel in self.kernels
        self.attributes.append((attribute, value, device))

    def cuTensorMapEncodeTiled(
        self, tensor_map, data_type, rank, address, dims, strides, box, steps, interleave, swizzle, promotion, fill
    ):
        assert tensor_map % 128 == 0
        assert strides
        ctypes.memmove(tensor_map, MAP_MARK + len(self.maps).to_bytes(8, "little"), 128)
        arrays = {"dims": dims[:rank], "strides": strides[: rank - 1], "box": box[:rank], "steps": steps[:rank]}
        options = {"interleave": interleave, "swizzle": swizzle, "promotion": promotion, "fill": fill}
        self.maps.append({"data_type": data_type, "address": address, **arrays, **options})

    def cuLaunchKernel(self, kernel, gx, gy, gz, bx, by, bz, shared_bytes, stream, params, extra):
        assert not extra
        library, entry = self.kernels[kernel]
        values = [self._parameter(params[index]) for index in range(self.param_count)]
        code = self.libraries[library][0]
        self.launches.append(Launch(entry, code, (gx, gy, gz), (bx, by, bz), shared_bytes, stream, values))

    def _parameter(self, address):
        if ctypes.string_at(address, 8) != MAP_MARK[:8]:
            return c_void_p.from_address(address).value or 0
        assert ctypes.string_at(address, 120) == MAP_MARK
        return self.maps[c_int64.from_address(address + 120).value]


class XlaError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


def buffer(address, *shape, dtype="F32"):
    """A device buffer. The CUDA handler never reads its memory, so any address will do."""
    dims = (c_int64 * len(shape))(*shape)
    return xla.Buffer(dtype=xla.DATA_TYPES[dtype][0], data=address, rank=len(shape), dims=dims)


def _span(data):
    memory = ctypes.create_string_buffer(b"<" + data + b">")  # At an odd address, and with no null byte after it.
    span = xla.ByteSpan(ctypes.addressof(memory) + 1, len(data))
    span.memory = memory
    return span


def _pointers(kind, items):
    return (POINTER(kind) * len(items))(*map(pointer, items))


class Runtime:
    """Calls the native CUDA handlers as XLA does. An execution context is just a device's ordinal, plus one."""

    def __init__(self, open_driver):
        self.handlers = build_cuda_handlers(open_driver)
        self.errors = []
        self.has_stream = True
        self.api = xla.Api(
            XLA_FFI_Error_Create=xla.ErrorCreate(self._create_error),
            XLA_FFI_Stream_Get=xla.StreamGet(self._get_stream),
            XLA_FFI_DeviceOrdinal_Get=xla.DeviceOrdinalGet(self._get_ordinal),
        )

    def _error(self, code, message):
        self.errors.append(XlaError(code, message))
        return len(self.errors)

    def _create_error(self, request):
        return self._error(request[0].errc, request[0].message.decode())

    def _get_stream(self, request):
        if not self.has_stream or request[0].struct_size < 32:
            return self._error(xla.ErrorCode.INTERNAL, "no stream")
        request[0].stream = STREAMS + request[0].ctx - 1
        return None

    def _get_ordinal(self, request):
        if request[0].struct_size < 28:
            return self._error(xla.ErrorCode.INTERNAL, "no ordinal")
        request[0].device_ordinal = request[0].ctx - 1
        return None

    def frame(self, attributes, operands=(), results=(), device=0):
        """An attribute that is not `bytes` goes as a scalar, with a null value that no handler may follow."""
        names = sorted(attributes)
        types = [xla.STRING_ATTRIBUTE if isinstance(attributes[name], bytes) else 3 for name in names]
        values = (POINTER(xla.ByteSpan) * len(names))()
        for index, name in enumerate(names):
            if isinstance(attributes[name], bytes):
                values[index] = pointer(_span(attributes[name]))
        return xla.CallFrame(
            api=pointer(self.api),
            ctx=device + 1,
            args=xla.Args(size=len(operands), args=_pointers(xla.Buffer, operands)),
            rets=xla.Rets(size=len(results), rets=_pointers(xla.Buffer, results)),
            attrs=xla.Attrs(
                size=len(names),
                types=(c_int32 * len(names))(*types),
                names=_pointers(xla.ByteSpan, [_span(name.encode()) for name in names]),
                attrs=values,
            ),
        )

    def call(self, stage, frame):
        frame.stage = {"initialize": 2, "execute": 3}[stage]
        error = self.handlers[stage](frame)
        if error:
            raise self.errors[error - 1]

    def run(self, attributes, operands=(), results=(), device=0):
        frame = self.frame(attributes, operands, results, device)
        self.call("initialize", frame)
        self.call("execute", frame)
