"""The kernel library. It is written with the public API alone."""

from mosaicgpu.kernels.flash.call import attention
from mosaicgpu.kernels.gemm.call import matmul
from mosaicgpu.kernels.gemm.ragged import ragged_dot
from mosaicgpu.kernels.rows.call import rms_norm, softmax
from mosaicgpu.kernels.scaled.call import scaled_dot

__all__ = ["attention", "matmul", "ragged_dot", "rms_norm", "scaled_dot", "softmax"]


def __dir__() -> list[str]:
    return __all__
