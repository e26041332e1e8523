"""The CUDA handler, in native code. It enters Python only to load a kernel or to word a failure."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import POINTER, c_int64, c_uint8, c_uint64, c_void_p
from typing import Any

from llvmlite import ir

from mosaicgpu.runtime.ffi import driver as cuda
from mosaicgpu.runtime.ffi import frames, native, xla
from mosaicgpu.runtime.ffi.attributes import DIGEST_ATTRIBUTE, DIGEST_BYTES
from mosaicgpu.runtime.ffi.gate import call_python
from mosaicgpu.runtime.ffi.loader import Loader
from mosaicgpu.runtime.ffi.native import I8, I64, NULL, Builder, Place
from mosaicgpu.runtime.ffi.records import BRANCH_BITS, DIGEST_WORDS, Digest, LaunchRecord
from mosaicgpu.runtime.plan import TENSOR_MAP_BYTES


def build_cuda_handlers(open_driver: Callable[[], cuda.Driver]) -> dict[str, Any]:
    """The handler of each stage. `open_driver` is first called when a kernel is loaded."""
    loader, module = Loader(open_driver), native.Module()
    # One function serves both stages, which differ only in whether they go on to launch.
    b, frame = frames.define_handler(module, "handler", xla.COMMAND_BUFFER_COMPATIBLE)
    stream = frames.stream(b, frame)
    record = _find_or_load(b, frame, stream, loader)
    # XLA initialises before every run and outside graph capture, so by the execute stage nothing is left to load.
    with b.when(frame.stage, "==", xla.EXECUTE_STAGE):
        _launch(b, frame, stream, record, loader)
    b.ret(NULL)
    return dict.fromkeys(("initialize", "execute"), module.compile()["handler"])


def _find_or_load(b: Builder, frame: Place, stream: ir.Value, loader: Loader) -> Place:
    """The record of the call's kernel on the call's device.

    Records form a trie in which successive bits of the digest choose the child. It only grows, one atomic write at
    a time, so readers need no lock, and it has no capacity to outgrow.
    """
    device_ordinal = frames.device_ordinal(b, frame)
    digest = b.view(frames.string_attribute(b, frame, DIGEST_ATTRIBUTE, DIGEST_BYTES), Digest)
    with b.when(digest.address, "==", NULL):
        b.ret(call_python(b, loader.refuse_call, frame))

    record = b.variable(POINTER(LaunchRecord))
    link = b.variable(POINTER(c_void_p), b.static(c_void_p()).address)
    path = b.variable(c_uint64, digest[0])
    with b.loop() as found:
        record.set(link[0].get_atomic("acquire"))
        with b.if_else(b.compare(record, "==", NULL)) as (absent, present):
            with absent:
                frames.return_if_error(b, call_python(b, loader.load, frame, device_ordinal, stream, record.address))
                # If another thread filled the link first, the next turn walks on from its record.
                b.cmpxchg(link.get(), NULL, record.get(), "seq_cst")
            with present:
                matches = b.compare(record.device_ordinal, "==", device_ordinal)
                for word in range(DIGEST_WORDS):
                    matches = b.and_(matches, b.compare(record.digest[word], "==", digest[word]))
                with b.if_then(matches):
                    b.branch(found)
                link.set(record.children[b.and_(path.get(), I64(2**BRANCH_BITS - 1))].address)
                path.set(b.lshr(path.get(), I64(BRANCH_BITS)))
    return b.view(record.get(), LaunchRecord)


def _launch(b: Builder, frame: Place, stream: ir.Value, record: Place, loader: Loader) -> None:
    # The driver copies parameters during the launch call, also under graph capture, so the stack can hold them.
    values = b.stack_array(c_void_p, record.param_count, align=16)
    maps = b.stack_array(c_uint8 * TENSOR_MAP_BYTES, record.tensor_map_count, align=128)
    maps_used = b.variable(c_int64)

    with b.count(record.param_count) as index:
        param = record.params[index]
        buffer = frames.buffer(b, frame, param.buffer.get())
        with b.when(buffer, "==", NULL):
            b.ret(call_python(b, loader.refuse_call, frame))
        values[index].set(buffer.data.address)
        with b.when(param.tensor_map, "!=", NULL):
            tensor_map = maps[maps_used].address
            maps_used.set(b.add(maps_used.get(), I64(1)))
            _encode_tensor_map(b, frame, record, index, buffer, tensor_map, loader)
            values[index].set(tensor_map)

    grid, block = [record.grid[axis] for axis in range(3)], [record.block[axis] for axis in range(3)]
    status = record.cuLaunchKernel(record.kernel, *grid, *block, record.shared_bytes, stream, values.address, NULL)
    with b.when(status, "!=", 0):
        b.ret(call_python(b, loader.refuse_launch, frame, status))


def _encode_tensor_map(
    b: Builder, frame: Place, record: Place, index: ir.Value, buffer: Place, destination: ir.Value, loader: Loader
) -> None:
    """A tensor map holds its buffer's address, which changes from call to call."""
    tensor_map = record.params[index].tensor_map
    with b.when(tensor_map.end, ">", frames.byte_count(b, buffer)):
        b.ret(call_python(b, loader.refuse_call, frame))
    address = b.gep(buffer.data.get(), [tensor_map.offset.get()], source_etype=I8)
    status = record.cuTensorMapEncodeTiled(
        destination,
        tensor_map.data_type,
        tensor_map.rank,
        address,
        tensor_map.dimensions.address,
        tensor_map.strides.address,
        tensor_map.box.address,
        tensor_map.element_strides.address,
        cuda.CU_TENSOR_MAP_INTERLEAVE_NONE,
        tensor_map.swizzle,
        cuda.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        tensor_map.fill,
    )
    with b.when(status, "!=", 0):
        b.ret(call_python(b, loader.refuse_tensor_map, frame, status, index, address))
