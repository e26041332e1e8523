"""A loaded kernel's plan in the form that native code reads: the driver's order, units and enumerations."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_int32, c_int64, c_uint32, c_uint64, c_void_p, pointer

from mosaicgpu.runtime.ffi import driver as cuda
from mosaicgpu.runtime.ffi.attributes import DIGEST_BYTES, Call
from mosaicgpu.runtime.plan import ELEMENT_BYTES, MAX_TENSOR_MAP_RANK, TensorMapParam

BRANCH_BITS = 2
DIGEST_WORDS = DIGEST_BYTES // 8
Digest = c_uint64 * DIGEST_WORDS


class TensorMapRecord(Structure):
    """The arguments of cuTensorMapEncodeTiled that stay the same between launches. The innermost dimension is first."""

    _fields_ = (
        ("offset", c_uint64),
        ("end", c_uint64),
        ("data_type", c_int32),
        ("rank", c_uint32),
        ("dimensions", c_uint64 * MAX_TENSOR_MAP_RANK),
        ("strides", c_uint64 * MAX_TENSOR_MAP_RANK),
        ("box", c_uint32 * MAX_TENSOR_MAP_RANK),
        ("element_strides", c_uint32 * MAX_TENSOR_MAP_RANK),
        ("swizzle", c_int32),
        ("fill", c_int32),
    )


class ParamRecord(Structure):
    _fields_ = (("buffer", c_int64), ("tensor_map", POINTER(TensorMapRecord)))  # Null for a plain pointer.


class LaunchRecord(Structure):
    """One kernel, ready on one device. Once native code has it, only `children` changes."""

    _fields_ = (
        ("children", c_void_p * 2**BRANCH_BITS),
        ("digest", Digest),
        ("device_ordinal", c_int32),
        ("kernel", c_void_p),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_uint32),
        ("param_count", c_int64),
        ("tensor_map_count", c_int64),
        ("params", POINTER(ParamRecord)),
        ("cuTensorMapEncodeTiled", cuda.EncodeTiled),
        ("cuLaunchKernel", cuda.LaunchKernel),
    )


def launch_record(call: Call, device_ordinal: int, kernel: int, driver: cuda.Driver) -> LaunchRecord:
    plan = call.plan
    params = (ParamRecord * len(plan.params))()
    for record, param in zip(params, plan.params, strict=True):
        record.buffer = param.buffer
        if isinstance(param, TensorMapParam):
            record.tensor_map = pointer(_tensor_map_record(param))
    return LaunchRecord(
        digest=Digest.from_buffer_copy(call.digest),
        device_ordinal=device_ordinal,
        kernel=kernel,
        grid=plan.grid,
        block=plan.block,
        shared_bytes=plan.shared_bytes,
        param_count=len(plan.params),
        tensor_map_count=sum(isinstance(param, TensorMapParam) for param in plan.params),
        params=params,
        cuTensorMapEncodeTiled=driver.functions["cuTensorMapEncodeTiled"],
        cuLaunchKernel=driver.functions["cuLaunchKernel"],
    )


def _tensor_map_record(param: TensorMapParam) -> TensorMapRecord:
    # A copy only moves bits, so a type that the driver lacks goes as an unsigned integer of its width.
    name = param.dtype if param.dtype in cuda.TENSOR_MAP_DATA_TYPES else f"uint{8 * ELEMENT_BYTES[param.dtype]}"
    nan, zero = cuda.CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA, cuda.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
    return TensorMapRecord(
        offset=param.offset,
        end=param.end,
        data_type=cuda.TENSOR_MAP_DATA_TYPES[name],
        rank=len(param.shape),
        dimensions=param.shape[::-1],
        strides=param.strides[:-1][::-1],  # The driver takes none for the innermost dimension.
        box=param.box[::-1],
        element_strides=(1,) * len(param.shape),
        swizzle=cuda.TENSOR_MAP_SWIZZLES[param.swizzle, param.swizzle_unit],
        fill=nan if param.nan_fill else zero,
    )
