"""The part of XLA's FFI that the handlers use, as ctypes structures. Tests hold them against `xla/ffi/api/c_api.h`."""

from __future__ import annotations

import ctypes
import enum
import math
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_void_p

from mosaicgpu.runtime.plan import PlanError

API_VERSION = (0, 3)
EXECUTE_STAGE = 3
METADATA_EXTENSION = 1
COMMAND_BUFFER_COMPATIBLE = 1
STRING_ATTRIBUTE = 4

# Each XLA_FFI_DataType's number and width in bits. XLA packs elements narrower than a byte.
DATA_TYPES = {
    **{"PRED": (1, 8), "TOKEN": (17, 0), "C64": (15, 64), "C128": (18, 128)},
    **{"S1": (30, 1), "S2": (26, 2), "S4": (21, 4), "S8": (2, 8), "S16": (3, 16), "S32": (4, 32), "S64": (5, 64)},
    **{"U1": (31, 1), "U2": (27, 2), "U4": (22, 4), "U8": (6, 8), "U16": (7, 16), "U32": (8, 32), "U64": (9, 64)},
    **{"F16": (10, 16), "BF16": (16, 16), "F32": (11, 32), "F64": (12, 64), "F4E2M1FN": (32, 4)},
    **{"F8E5M2": (19, 8), "F8E4M3FN": (20, 8), "F8E4M3B11FNUZ": (23, 8), "F8E5M2FNUZ": (24, 8)},
    **{"F8E4M3FNUZ": (25, 8), "F8E4M3": (28, 8), "F8E3M4": (29, 8), "F8E8M0FNU": (33, 8)},
}
ELEMENT_BITS = dict(DATA_TYPES.values())


class ErrorCode(enum.IntEnum):
    CANCELLED = 1
    INVALID_ARGUMENT = 3
    FAILED_PRECONDITION = 9
    INTERNAL = 13


class Extension(Structure):
    _fields_ = (("struct_size", c_size_t), ("type", c_int32), ("next", c_void_p))


_HEADER = (("struct_size", c_size_t), ("extension_start", POINTER(Extension)))


class ApiVersion(Structure):
    _fields_ = (*_HEADER, ("major_version", c_int32), ("minor_version", c_int32))


class Metadata(Structure):
    _fields_ = (("struct_size", c_size_t), ("api_version", ApiVersion), ("traits", c_uint32))


class MetadataExtension(Structure):
    _fields_ = (("extension_base", Extension), ("metadata", POINTER(Metadata)))


class ErrorCreateArgs(Structure):
    _fields_ = (*_HEADER, ("message", c_char_p), ("errc", c_int32))


class StreamGetArgs(Structure):
    _fields_ = (*_HEADER, ("ctx", c_void_p), ("stream", c_void_p))


class DeviceOrdinalGetArgs(Structure):
    _fields_ = (*_HEADER, ("ctx", c_void_p), ("device_ordinal", c_int32))


ErrorCreate = CFUNCTYPE(c_void_p, POINTER(ErrorCreateArgs))
StreamGet = CFUNCTYPE(c_void_p, POINTER(StreamGetArgs))
DeviceOrdinalGet = CFUNCTYPE(c_void_p, POINTER(DeviceOrdinalGetArgs))


class Api(Structure):
    _fields_ = (
        *_HEADER,
        ("api_version", ApiVersion),
        ("internal_api", c_void_p),
        ("XLA_FFI_Error_Create", ErrorCreate),
        ("_unused_before_stream", c_void_p * 3),
        ("XLA_FFI_Stream_Get", StreamGet),
        ("_unused_before_ordinal", c_void_p * 12),
        ("XLA_FFI_DeviceOrdinal_Get", DeviceOrdinalGet),
    )


class ByteSpan(Structure):
    _fields_ = (("ptr", c_void_p), ("len", c_size_t))

    def copy(self) -> bytes:
        return ctypes.string_at(self.ptr, self.len)


class Buffer(Structure):
    _fields_ = (*_HEADER, ("dtype", c_int32), ("data", c_void_p), ("rank", c_int64), ("dims", POINTER(c_int64)))

    def byte_count(self) -> int:
        if self.dtype not in ELEMENT_BITS:
            raise PlanError(f"A buffer has XLA's element type {self.dtype}, which mosaicgpu does not know.")
        return (math.prod(self.dims[axis] for axis in range(self.rank)) * ELEMENT_BITS[self.dtype] + 7) // 8


_LIST = (*_HEADER, ("size", c_int64), ("types", POINTER(c_int32)))


class Args(Structure):
    _fields_ = (*_LIST, ("args", POINTER(POINTER(Buffer))))


class Rets(Structure):
    _fields_ = (*_LIST, ("rets", POINTER(POINTER(Buffer))))


class Attrs(Structure):
    """Only an attribute whose type is `STRING_ATTRIBUTE` is really a `ByteSpan`."""

    _fields_ = (*_LIST, ("names", POINTER(POINTER(ByteSpan))), ("attrs", POINTER(POINTER(ByteSpan))))


class CallFrame(Structure):
    _fields_ = (
        *_HEADER,
        ("api", POINTER(Api)),
        ("ctx", c_void_p),
        ("stage", c_int32),
        ("args", Args),
        ("rets", Rets),
        ("attrs", Attrs),
    )

    def operands(self) -> list[Buffer]:
        return [self.args.args[index].contents for index in range(self.args.size)]

    def results(self) -> list[Buffer]:
        return [self.rets.rets[index].contents for index in range(self.rets.size)]

    def string_attributes(self) -> dict[str, bytes]:
        """Copies, since XLA frees the originals with the executable."""
        return {
            self.attrs.names[index].contents.copy().decode(): self.attrs.attrs[index].contents.copy()
            for index in range(self.attrs.size)
            if self.attrs.types[index] == STRING_ATTRIBUTE
        }

    def create_error(self, code: ErrorCode, message: str) -> int:
        """The address of a new XLA_FFI_Error, which XLA frees when the handler returns it."""
        request = ErrorCreateArgs(struct_size=ctypes.sizeof(ErrorCreateArgs), message=message.encode(), errc=code)
        return self.api.contents.XLA_FFI_Error_Create(request)


Handler = CFUNCTYPE(c_void_p, POINTER(CallFrame))
