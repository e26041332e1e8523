"""Runs PTX on the CPU, with real lanes, swizzled bytes, barriers and asynchronous units."""

from mosaicgpu.sim.launch import run_ptx
from mosaicgpu.sim.tensor_map import TensorMap

__all__ = ["TensorMap", "run_ptx"]
