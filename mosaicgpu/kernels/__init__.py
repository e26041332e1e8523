"""The kernel library. It is written with the public API alone."""

from mosaicgpu.kernels.dense import matmul

__all__ = ["matmul"]
