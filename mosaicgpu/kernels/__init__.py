"""The kernel library. It is written with the public API alone."""

from mosaicgpu.kernels.dense import matmul
from mosaicgpu.kernels.scaled import scaled_dot

__all__ = ["matmul", "scaled_dot"]
