"""The algebra of register and memory layouts, and the plans that move data between them. It emits no code."""

from mosaicgpu.layouts.banks import bank_conflicts
from mosaicgpu.layouts.memory import MemoryLayout
from mosaicgpu.layouts.register import Layout
from mosaicgpu.layouts.tensor_memory import TensorBuffer
from mosaicgpu.layouts.transforms import Buffer, Swizzle, Tile, Transpose

__all__ = ["Buffer", "Layout", "MemoryLayout", "Swizzle", "TensorBuffer", "Tile", "Transpose", "bank_conflicts"]
