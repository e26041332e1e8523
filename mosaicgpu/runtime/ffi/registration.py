"""Registers the two handlers with JAX."""

from __future__ import annotations

import threading

import jax

from mosaicgpu.runtime.ffi.cpu_handler import build_cpu_handler
from mosaicgpu.runtime.ffi.cuda_handler import build_cuda_handlers
from mosaicgpu.runtime.ffi.driver import open_driver

TARGET = "mosaicgpu_launch"

_lock = threading.Lock()
_registered = False


def register() -> None:
    """Registers `TARGET` for CUDA and the CPU, once. Starts no backend and does not open the driver."""
    global _registered
    with _lock:
        if _registered:
            return
        stages = {stage: jax.ffi.pycapsule(handler) for stage, handler in build_cuda_handlers(open_driver).items()}
        # JAX keeps this until its CUDA plugin starts, under the platform's name exactly as it is spelled here.
        jax.ffi.register_ffi_target(TARGET, stages, platform="CUDA")
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(build_cpu_handler()), platform="cpu")
        _registered = True
