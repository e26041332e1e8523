"""A Python kernel language for Hopper and Blackwell GPUs, called from JAX, with a PTX simulator for the CPU."""

import importlib as _importlib

from mosaicgpu import tma, wgmma
from mosaicgpu.errors import (
    CompileError,
    DeadlockError,
    KernelError,
    LayoutError,
    ResourceError,
    SimulationError,
    TargetError,
)
from mosaicgpu.language.barriers import Barrier, async_fence, sync_cluster, sync_threads
from mosaicgpu.language.control import cond, fori_loop, loop, when, while_loop
from mosaicgpu.language.grid import block_index, cdiv, cluster_index, index_in_cluster
from mosaicgpu.language.indexing import ds
from mosaicgpu.language.refs import Ref, smem
from mosaicgpu.language.ring import Ring
from mosaicgpu.language.roles import role, specialize
from mosaicgpu.language.values import Value, broadcast_to, full, iota, maximum, minimum, multiple_of, where, zeros
from mosaicgpu.layouts import Buffer, Layout, Swizzle, Tile, Transpose
from mosaicgpu.runtime import ffi as _ffi
from mosaicgpu.runtime.compiled import CompiledKernel
from mosaicgpu.runtime.devices import multiprocessor_count
from mosaicgpu.runtime.kernel import kernel
from mosaicgpu.runtime.primitive import compile

__all__ = [
    "Barrier",
    "Buffer",
    "CompileError",
    "CompiledKernel",
    "DeadlockError",
    "KernelError",
    "Layout",
    "LayoutError",
    "Ref",
    "ResourceError",
    "Ring",
    "SimulationError",
    "Swizzle",
    "TargetError",
    "Tile",
    "Transpose",
    "Value",
    "async_fence",
    "block_index",
    "broadcast_to",
    "cdiv",
    "cluster_index",
    "compile",
    "cond",
    "ds",
    "fori_loop",
    "full",
    "index_in_cluster",
    "iota",
    "kernel",
    "loop",
    "maximum",
    "minimum",
    "multiple_of",
    "multiprocessor_count",
    "role",
    "smem",
    "specialize",
    "sync_cluster",
    "sync_threads",
    "tma",
    "wgmma",
    "when",
    "where",
    "while_loop",
    "zeros",
]


def __getattr__(name: str) -> object:
    """Imports the kernel library and the simulator when they are first named."""
    if name in ("kernels", "sim"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# A stored call names only its target, so importing the package must be enough to run it.
_ffi.register()
