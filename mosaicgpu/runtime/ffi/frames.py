"""Native code that reads XLA's call frame."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_int64, c_uint8, c_void_p
from typing import Any

from llvmlite import ir

from mosaicgpu.runtime.ffi import xla
from mosaicgpu.runtime.ffi.native import I64, NULL, Builder, Module, Place

_BITS_BY_DATA_TYPE = (c_uint8 * 256)(*(xla.ELEMENT_BITS.get(number, 0) for number in range(256)))


def define_handler(module: Module, name: str, traits: int) -> tuple[Builder, Place]:
    """Starts a handler, which first answers XLA's metadata call. Returns its builder and its call frame."""
    b = module.define(name, xla.Handler)
    frame = b.view(b.function.args[0], xla.CallFrame)
    extension = frame.extension_start
    with b.when(extension, "!=", NULL), b.when(extension.type, "==", xla.METADATA_EXTENSION):
        metadata = b.view(extension.get(), xla.MetadataExtension).metadata
        version = metadata.api_version
        version.struct_size.set(ctypes.sizeof(xla.ApiVersion))
        version.extension_start.set(NULL)
        version.major_version.set(xla.API_VERSION[0])
        version.minor_version.set(xla.API_VERSION[1])
        metadata.traits.set(traits)
        b.ret(NULL)
    return b, frame


def return_if_error(b: Builder, error: ir.Value) -> None:
    with b.when(error, "!=", NULL):
        b.ret(error)


def stream(b: Builder, frame: Place) -> ir.Value:
    return _query(b, frame, frame.api.XLA_FFI_Stream_Get, xla.StreamGetArgs).stream.get()


def device_ordinal(b: Builder, frame: Place) -> ir.Value:
    return _query(b, frame, frame.api.XLA_FFI_DeviceOrdinal_Get, xla.DeviceOrdinalGetArgs).device_ordinal.get()


def _query(b: Builder, frame: Place, function: Place, arguments: Any) -> Place:
    request = b.variable(arguments, struct_size=ctypes.sizeof(arguments), ctx=frame.ctx)
    return_if_error(b, function(request.address))
    return request


def string_attribute(b: Builder, frame: Place, name: str, length: int) -> ir.Value:
    """The address of the attribute's bytes, or null unless it is there and has this length."""
    found, attributes = b.variable(c_void_p), frame.attrs
    with (
        b.count(attributes.size) as index,
        b.when(attributes.types[index], "==", xla.STRING_ATTRIBUTE),
        b.when(attributes.names[index].len, "==", len(name)),
    ):
        letters = b.view(attributes.names[index].ptr.get(), c_uint8 * len(name))
        matches = b.compare(attributes.attrs[index].len, "==", length)
        for position, letter in enumerate(name.encode()):
            matches = b.and_(matches, b.compare(letters[position], "==", letter))
        with b.if_then(matches):
            found.set(attributes.attrs[index].ptr)
    return found.get()


def buffer(b: Builder, frame: Place, index: ir.Value) -> Place:
    """A pointer to the buffer at `index` among the operands, then the results. Null if there are too few."""
    found = b.variable(POINTER(xla.Buffer))
    with b.when(index, "<", frame.args.size):
        found.set(frame.args.args[index])
    result = b.sub(index, frame.args.size.get())  # For an operand this wraps around, to fail the next test.
    with b.when(result, "<", frame.rets.size):
        found.set(frame.rets.rets[result])
    return found


def byte_count(b: Builder, buffer: Place) -> ir.Value:
    """A buffer's size. Zero if its element type is unknown."""
    bits, data_type = b.variable(c_int64), b.zext(buffer.dtype.get(), I64)
    with b.when(data_type, "<", len(_BITS_BY_DATA_TYPE)):
        bits.set(b.zext(b.static(_BITS_BY_DATA_TYPE)[data_type].get(), I64))
    with b.count(buffer.rank) as axis:
        bits.set(b.mul(bits.get(), buffer.dims[axis].get()))
    return b.lshr(b.add(bits.get(), I64(7)), I64(3))
