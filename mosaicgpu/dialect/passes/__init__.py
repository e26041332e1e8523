"""Analyses and rewrites of whole kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable

from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.dialect.passes.accumulators import check_accumulators
from mosaicgpu.dialect.passes.allocation import allocate_shared
from mosaicgpu.dialect.passes.clusters import check_cluster_barriers
from mosaicgpu.dialect.passes.dead_code import remove_dead_code
from mosaicgpu.dialect.passes.hazards import insert_barriers
from mosaicgpu.dialect.passes.named_barriers import number_named_barriers
from mosaicgpu.dialect.passes.partition import partition_roles
from mosaicgpu.dialect.passes.phases import ring_uses
from mosaicgpu.dialect.passes.slots import check_held_slots
from mosaicgpu.dialect.passes.tensor_allocation import allocate_tensor
from mosaicgpu.dialect.passes.tensor_fences import insert_tensor_fences
from mosaicgpu.dialect.passes.waits import check_barrier_waits, check_copy_waits
from mosaicgpu.dialect.verifier import verify

__all__ = ["PASSES", "finalize"]


def _check_phases(kernel: Kernel) -> None:
    check_barrier_waits(kernel)
    check_copy_waits(kernel)
    check_cluster_barriers(kernel)
    ring_uses(kernel)


# In the order in which they run after tracing.
PASSES: dict[str, Callable[[Kernel], object]] = {
    "dead_code": remove_dead_code,
    "partition": partition_roles,
    "accumulators": check_accumulators,
    "tensor_allocation": allocate_tensor,
    "phases": _check_phases,
    "slots": check_held_slots,
    "allocation": allocate_shared,
    "named_barriers": number_named_barriers,
    "hazards": insert_barriers,
    "tensor_fences": insert_tensor_fences,
}


def finalize(kernel: Kernel, *, auto_barriers: bool) -> None:
    """Readies a traced kernel for lowering, and raises the errors that only the whole of it shows."""
    passes = dict(PASSES)
    if not auto_barriers:
        passes["hazards"] = functools.partial(insert_barriers, only_for_scratch=True)
        del passes["tensor_fences"]
    for run in passes.values():
        run(kernel)
    verify(kernel)
