"""The kernel library. It is written with the public API alone."""

from mosaicgpu.kernels.dense import matmul
from mosaicgpu.kernels.flash.call import attention
from mosaicgpu.kernels.rows.call import rms_norm, softmax
from mosaicgpu.kernels.scaled import scaled_dot

__all__ = ["attention", "matmul", "rms_norm", "scaled_dot", "softmax"]
