"""The one XLA FFI target behind every kernel call. It launches on CUDA and simulates on the CPU."""

from mosaicgpu.runtime.ffi.attributes import call_attributes
from mosaicgpu.runtime.ffi.failures import simulator_errors
from mosaicgpu.runtime.ffi.registration import TARGET, register

__all__ = ["TARGET", "call_attributes", "register", "simulator_errors"]
