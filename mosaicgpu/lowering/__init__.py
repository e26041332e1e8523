"""From the dialect to NVVM IR: one rule for each op, working on fragmented arrays."""

from mosaicgpu.lowering import rules
from mosaicgpu.lowering.kernel import Lowered, lower

__all__ = ["Lowered", "lower", "rules"]
