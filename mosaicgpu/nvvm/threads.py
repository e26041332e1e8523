"""Instructions by which threads find their place, exchange registers and meet."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I1, I32, I64, VOID
from mosaicgpu.nvvm.words import Integer, Word

ALL_LANES = I32(-1)
LAST_LANE = I32(31)


def special_register(e: Emitter, name: str) -> Word:
    return e.word(e.intrinsic(f"nvvm.read.ptx.sreg.{name}", I32))


def uniform(e: Emitter, value: Integer) -> Word:
    """Lane 0's value. The shuffle tells ptxas that all lanes agree, so it may use uniform registers and branches."""
    return e.word(e.intrinsic("nvvm.shfl.sync.idx.i32", I32, ALL_LANES, e.value(value), I32(0), LAST_LANE))


def butterfly(e: Emitter, value: ir.Value, bits: int, lanes: int) -> ir.Value:
    """The `value`, of `bits` bits, that lane `lane XOR lanes` holds."""
    raw = e.word(e.builder.bitcast(value, ir.IntType(bits)))
    result: Integer = 0
    for shift in range(0, bits, 32):
        piece = e.intrinsic("nvvm.shfl.sync.bfly.i32", I32, ALL_LANES, e.value(raw >> shift), I32(lanes), LAST_LANE)
        result = result | e.word(piece).resized(bits, signed=False) << shift
    return e.builder.bitcast(e.value(result, ir.IntType(bits)), value.type)


def elect(e: Emitter) -> ir.Value:
    """True in one lane of the warp, and always the same one."""
    return e.builder.extract_value(e.intrinsic("nvvm.elect.sync", ir.LiteralStructType([I32, I1]), ALL_LANES), 1)


def sync_warp(e: Emitter) -> None:
    e.intrinsic("nvvm.bar.warp.sync", VOID, ALL_LANES)


def sync_named(e: Emitter, barrier: Integer, threads: int) -> None:
    e.intrinsic("nvvm.barrier.cta.sync.aligned.count", VOID, e.value(barrier), I32(threads))


def sync_cluster(e: Emitter) -> None:
    e.intrinsic("nvvm.barrier.cluster.arrive", VOID)
    e.intrinsic("nvvm.barrier.cluster.wait", VOID)


def fence_async_proxy(e: Emitter, *, covers_global: bool) -> None:
    e.intrinsic("nvvm.fence.proxy.async" + ("" if covers_global else ".shared_cta"), VOID)


def change_registers(e: Emitter, old: int, new: int) -> None:
    if new != old:
        e.intrinsic(f"nvvm.setmaxnreg.{'inc' if new > old else 'dec'}.sync.aligned.u32", VOID, I32(new))


def simulator_check(e: Emitter, holds: ir.Value, message: int, values: Sequence[Integer]) -> None:
    """An assertion in a PTX comment: the simulator reads it, and ptxas drops it with all that only it uses."""
    operands = [e.builder.zext(holds, I32), *(e.value(value, I64) for value in values)]
    text = f"// sim.check $0, {message}" + "".join(f", ${i}" for i in range(1, len(operands)))
    e.ptx(text, "r" + ",l" * len(values), VOID, *operands)
