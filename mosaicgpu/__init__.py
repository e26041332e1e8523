"""A Python kernel language for Hopper and Blackwell GPUs, called from JAX, with a PTX simulator for the CPU."""

import typing as _typing

from mosaicgpu import cp_async, extend, tcgen05, tma, wgmma
from mosaicgpu.blocks.call import block_call
from mosaicgpu.blocks.spec import BlockSpec
from mosaicgpu.errors import (
    CompileError,
    DeadlockError,
    KernelError,
    KernelWarning,
    LayoutError,
    RaceError,
    ResourceError,
    SimulationError,
    TargetError,
)
from mosaicgpu.language.allocation import smem, smem_union, tmem, workspace
from mosaicgpu.language.barriers import Barrier, NamedBarrier, Turns
from mosaicgpu.language.control import cond, fori_loop, loop, optimization_barrier, switch, when, while_loop
from mosaicgpu.language.creation import broadcast_in_dim, broadcast_to, concatenate, full, iota, stack, zeros
from mosaicgpu.language.debug import debug_print, device_assert, print_layout
from mosaicgpu.language.functions import (
    cos,
    divide,
    erf,
    exp,
    exp2,
    fma,
    log,
    log2,
    maximum,
    minimum,
    multiple_of,
    rsqrt,
    sin,
    sqrt,
    tanh,
)
from mosaicgpu.language.grid import block_index, cdiv, cluster_index, grid_size, index_in_cluster
from mosaicgpu.language.indexing import ds
from mosaicgpu.language.inline import inline_ptx
from mosaicgpu.language.jaxprs import elementwise
from mosaicgpu.language.products import mma
from mosaicgpu.language.reductions import associative_scan, reduce
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.regions import region
from mosaicgpu.language.ring import Ring
from mosaicgpu.language.roles import role, specialize
from mosaicgpu.language.sync import async_fence, cluster_arrive, cluster_wait, memory_fence, sync_cluster, sync_threads
from mosaicgpu.language.values import Value, where
from mosaicgpu.layouts import Buffer, Layout, Swizzle, TensorBuffer, Tile, Transpose, bank_conflicts
from mosaicgpu.layouts.pictures import Picture, picture
from mosaicgpu.misnomers import publish as _publish
from mosaicgpu.runtime import ffi as _ffi
from mosaicgpu.runtime.compiled import CompiledKernel
from mosaicgpu.runtime.devices import multiprocessor_count, resolve_arch
from mosaicgpu.runtime.kernel import kernel
from mosaicgpu.runtime.primitive import ALLOW_EXPORT, compile
from mosaicgpu.runtime.simulation import Simulation, simulate
from mosaicgpu.scaled.dot import scaled_dot
from mosaicgpu.tools.profiler import Profile, profile
from mosaicgpu.tools.report import Report, report
from mosaicgpu.tools.tuning.decorator import autotune

if _typing.TYPE_CHECKING:
    from mosaicgpu import kernels as kernels
    from mosaicgpu import sim as sim
    from mosaicgpu import testing as testing

__all__ = [
    "ALLOW_EXPORT",
    "Barrier",
    "BlockSpec",
    "Buffer",
    "CompileError",
    "CompiledKernel",
    "DeadlockError",
    "KernelError",
    "KernelWarning",
    "Layout",
    "LayoutError",
    "NamedBarrier",
    "Picture",
    "Profile",
    "RaceError",
    "Ref",
    "Report",
    "ResourceError",
    "Ring",
    "Simulation",
    "SimulationError",
    "Swizzle",
    "TargetError",
    "TensorBuffer",
    "Tile",
    "Transpose",
    "Turns",
    "Value",
    "associative_scan",
    "async_fence",
    "autotune",
    "bank_conflicts",
    "block_call",
    "block_index",
    "broadcast_in_dim",
    "broadcast_to",
    "cdiv",
    "cluster_arrive",
    "cluster_index",
    "cluster_wait",
    "compile",
    "concatenate",
    "cond",
    "cos",
    "cp_async",
    "debug_print",
    "device_assert",
    "divide",
    "ds",
    "elementwise",
    "erf",
    "exp",
    "exp2",
    "extend",
    "fma",
    "fori_loop",
    "full",
    "grid_size",
    "index_in_cluster",
    "inline_ptx",
    "iota",
    "kernel",
    "log",
    "log2",
    "loop",
    "maximum",
    "memory_fence",
    "minimum",
    "mma",
    "multiple_of",
    "multiprocessor_count",
    "optimization_barrier",
    "picture",
    "print_layout",
    "profile",
    "reduce",
    "region",
    "report",
    "resolve_arch",
    "role",
    "rsqrt",
    "scaled_dot",
    "simulate",
    "sin",
    "smem",
    "smem_union",
    "specialize",
    "sqrt",
    "stack",
    "switch",
    "sync_cluster",
    "sync_threads",
    "tanh",
    "tcgen05",
    "tma",
    "tmem",
    "wgmma",
    "when",
    "where",
    "while_loop",
    "workspace",
    "zeros",
]

__version__ = "0.1.0"

_publish(__name__, lazy=("kernels", "sim", "testing"))

# A stored call names only its target, so importing the package must be enough to run it.
_ffi.register()
