"""cp.async: each thread copies 4, 8 or 16 bytes from global to shared memory, without waiting for them."""

from __future__ import annotations

from llvmlite import ir

from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I32


def copy(e: Emitter, source: ir.Value, destination: ir.Value, nbytes: int, reads: ir.Value | None) -> None:
    """Where `reads` is false it writes zeros."""
    opcode = f"cp.async.{'cg' if nbytes == 16 else 'ca'}.shared.global"  # Only the widest can pass by L1.
    if reads is None:
        e.ptx(f"{opcode} [$0], [$1], {nbytes};", [], [destination, source])
    else:
        size = e.builder.select(reads, I32(nbytes), I32(0))
        e.ptx(f"{opcode} [$0], [$1], {nbytes}, $2;", [], [destination, source, size])


def hold_open(e: Emitter, barrier: ir.Value) -> None:
    """The barrier's phase does not end before this thread's copies have landed. It does not count as an arrival."""
    e.ptx("cp.async.mbarrier.arrive.shared.b64 [$0];", [], [barrier])


def commit(e: Emitter) -> None:
    e.ptx("cp.async.commit_group;", [], [])


def wait(e: Emitter, pending: int) -> None:
    e.ptx(f"cp.async.wait_group {pending};", [], [])
