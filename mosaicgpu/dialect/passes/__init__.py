"""Analyses and rewrites of whole kernels."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.dialect.passes.accumulators import check_accumulators
from mosaicgpu.dialect.passes.allocation import allocate_shared
from mosaicgpu.dialect.passes.dead_code import remove_dead_code
from mosaicgpu.dialect.passes.hazards import insert_barriers
from mosaicgpu.dialect.passes.phases import check_barrier_waits, check_store_waits, ring_uses
from mosaicgpu.dialect.passes.slots import check_held_slots
from mosaicgpu.dialect.verifier import verify

__all__ = ["finalize"]


def finalize(kernel: Kernel, *, auto_barriers: bool) -> None:
    """Readies a traced kernel for lowering, and raises the errors that only the whole of it shows."""
    remove_dead_code(kernel)
    check_accumulators(kernel)
    check_barrier_waits(kernel)
    check_store_waits(kernel)
    ring_uses(kernel)
    check_held_slots(kernel)
    allocate_shared(kernel)
    insert_barriers(kernel, only_for_scratch=not auto_barriers)
    verify(kernel)
