"""NVIDIA's library of mathematical functions, which is LLVM bitcode."""

from __future__ import annotations

import functools
from pathlib import Path

from mosaicgpu.errors import CompileError, Location
from mosaicgpu.nvvm.ptxas import cuda_folders, find_ptxas

PREFIX = "__nv_"


@functools.cache
def find_libdevice() -> Path | None:
    wheels, toolkits = cuda_folders()
    beside_ptxas = [Path(program).resolve().parents[1]] if (program := find_ptxas()) else []
    paths = (folder / "nvvm" / "libdevice" / "libdevice.10.bc" for folder in (*wheels, *beside_ptxas, *toolkits))
    return next(filter(Path.is_file, paths), None)


def require_libdevice(function: str, location: Location | None) -> None:
    if find_libdevice() is None:
        raise CompileError(
            f"An exact `{function}` needs NVIDIA's libdevice, and none was found.",
            location,
            hint="`pip install nvidia-cuda-nvcc`, or point CUDA_HOME at a CUDA toolkit. A function that has "
            "`approx=True` needs neither with it.",
        )


def bitcode() -> bytes:
    path = find_libdevice()
    assert path is not None, "the rule that calls it has looked"
    return path.read_bytes()
