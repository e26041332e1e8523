"""NVVM IR to PTX, through the NVPTX back end in llvmlite."""

from __future__ import annotations

import functools

import llvmlite.binding as llvm

from mosaicgpu.errors import CompileError
from mosaicgpu.nvvm.emitter import TRIPLE
from mosaicgpu.nvvm.libdevice import link_libdevice
from mosaicgpu.targets import Target


@functools.cache
def _back_end() -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # These options are the process's, but only NVPTX reads them. Shared addresses are 32 bits in hardware.
    llvm.set_option("mosaicgpu", "-nvptx-short-ptr")
    # Transfer plans choose the vectors. LLVM's own would widen loads over bytes that the author never named.
    llvm.set_option("mosaicgpu", "-disable-nvptx-load-store-vectorizer")
    return llvm.Target.from_triple(TRIPLE)


def to_ptx(nvvm: str, target: Target) -> str:
    machine = _back_end().create_target_machine(target.name, f"+ptx{target.ptx_version}", opt=3)
    try:
        module = llvm.parse_assembly(nvvm, context := llvm.create_context())
        module.data_layout = str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise CompileError(
            f"LLVM refused the code emitted for this kernel, a fault in mosaicgpu or in a custom rule:\n{error}"
        ) from None
    link_libdevice(module, context)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return str(machine.emit_assembly(module))
