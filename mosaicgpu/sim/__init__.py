"""Runs PTX on the CPU, with real lanes, swizzled bytes, barriers and asynchronous units."""

from mosaicgpu.sim.counters import Counters, LineCounters
from mosaicgpu.sim.launch import run_ptx
from mosaicgpu.sim.tensor_map import TensorMap

__all__ = ["Counters", "LineCounters", "TensorMap", "run_ptx"]


def __dir__() -> list[str]:
    return __all__
