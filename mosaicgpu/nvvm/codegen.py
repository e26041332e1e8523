"""NVVM IR to PTX, through the NVPTX back end in llvmlite."""

from __future__ import annotations

import functools
import threading
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import ml_dtypes
import numpy as np

from mosaicgpu.disk.files import file_identity
from mosaicgpu.errors import CompileError
from mosaicgpu.nvvm import libdevice
from mosaicgpu.nvvm.emitter import TRIPLE
from mosaicgpu.nvvm.workarounds import respelled
from mosaicgpu.targets import Target

# Rules emit what is meant to run, so it needs only folding, merging and hoisting. Higher levels add passes over memory
# whose time grows faster than the kernel, and find little that ptxas would not.
OPTIMIZER_LEVEL = 1
BACK_END_LEVEL = 2

_starting = threading.Lock()


def toolchain() -> list[object]:
    """All outside mosaicgpu that decides a kernel's PTX. NumPy and ml_dtypes spell its constants."""
    versions = llvmlite.__version__, llvm.llvm_version_info, np.__version__, ml_dtypes.__version__
    return [*versions, _installed(libdevice.find_libdevice())]


@functools.cache
def _installed(library: Path | None) -> object:
    """As it was when first used, since `_library` keeps what it read."""
    return library and file_identity(library)


@functools.cache
def _back_end() -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # These options are the process's, but only NVPTX reads them. Shared addresses are 32 bits in hardware.
    llvm.set_option("mosaicgpu", "-nvptx-short-ptr")
    # Transfer plans choose the vectors. LLVM's own would widen loads over bytes that the author never named.
    llvm.set_option("mosaicgpu", "-disable-nvptx-load-store-vectorizer")
    return llvm.Target.from_triple(TRIPLE)


def _machine(target: Target) -> llvm.TargetMachine:
    with _starting:  # A second thread would set LLVM's options again.
        back_end = _back_end()
    return back_end.create_target_machine(target.name, f"+ptx{target.ptx_version}", opt=BACK_END_LEVEL)


def to_ptx(nvvm: str, target: Target) -> str:
    machine, context = _machine(target), llvm.create_context()
    try:
        module = llvm.parse_assembly(nvvm, context)
        module.data_layout = str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise CompileError(
            f"LLVM refused the code emitted for this kernel, a fault in mosaicgpu or in a custom rule:\n{error}"
        ) from None
    if called := frozenset(
        f.name for f in module.functions if f.is_declaration and f.name.startswith(libdevice.PREFIX)
    ):
        module.link_in(llvm.parse_bitcode(_library(called, target), context))
        for name in called:
            module.get_function(name).linkage = "internal"
    _optimize(module, machine, OPTIMIZER_LEVEL)
    return respelled(machine.emit_assembly(module))


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine, level: int) -> None:
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=level))
    passes.getModulePassManager().run(module, passes)


@functools.lru_cache(maxsize=64)
def _library(names: frozenset[str], target: Target) -> bytes:
    """Those functions of libdevice alone, optimised once, before each is inlined for every register."""
    machine = _machine(target)
    library = llvm.parse_bitcode(libdevice.bitcode(), llvm.create_context())
    library.triple, library.data_layout = TRIPLE, str(machine.target_data)
    for function in library.functions:
        if not function.is_declaration:
            function.linkage = "external" if function.name in names else "internal"
    _optimize(library, machine, level=3)
    return bytes(library.as_bitcode())
