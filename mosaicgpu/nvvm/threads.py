"""Instructions by which threads find their place, exchange registers and meet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from llvmlite import ir

from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I1, I32, I64, VOID
from mosaicgpu.nvvm.words import Integer, Word

ALL_LANES = I32(-1)
LAST_LANE = I32(31)


def special_register(e: Emitter, name: str) -> Word:
    return e.word(e.intrinsic(f"nvvm.read.ptx.sreg.{name}", I32))


def read_clock(e: Emitter, name: str, type: ir.IntType) -> ir.Value:
    """It keeps its place among loads, stores and other instructions with effects."""
    return e.ptx(f"mov.u{type.width} $0, %{name};", [type], [])[0]


def uniform(e: Emitter, value: Integer) -> Word:
    """Lane 0's value. The shuffle tells ptxas that all lanes agree, so it may use uniform registers and branches."""
    return e.word(shuffle(e, "idx", 0, e.value(value)))


def shuffle(e: Emitter, mode: Literal["idx", "bfly"], lane: Integer, word: ir.Value) -> ir.Value:
    """The integer `word` that `lane` holds, or with "bfly", that this lane's index XOR `lane` holds."""
    bits, name = word.type.width, f"nvvm.shfl.sync.{mode}.i32"
    result: Integer = 0
    for shift in range(0, bits, 32):
        piece = e.intrinsic(name, I32, ALL_LANES, e.value(e.word(word) >> shift), e.value(lane), LAST_LANE)
        result = result | e.word(piece).resized(bits, signed=False) << shift
    return e.value(result, word.type)


def any_lane(e: Emitter, condition: ir.Value) -> ir.Value:
    return e.intrinsic("nvvm.vote.any.sync", I1, ALL_LANES, condition)


def elect(e: Emitter) -> ir.Value:
    """True in one lane of the warp, and always the same one."""
    return e.builder.extract_value(e.intrinsic("nvvm.elect.sync", ir.LiteralStructType([I32, I1]), ALL_LANES), 1)


def sync_warp(e: Emitter) -> None:
    e.intrinsic("nvvm.bar.warp.sync", VOID, ALL_LANES)


def sync_named(e: Emitter, barrier: Integer, threads: int) -> None:
    e.intrinsic("nvvm.barrier.cta.sync.aligned.count", VOID, e.value(barrier), I32(threads))


def arrive_named(e: Emitter, barrier: Integer, threads: int) -> None:
    e.intrinsic("nvvm.barrier.cta.arrive.aligned.count", VOID, e.value(barrier), I32(threads))


def cluster_arrive(e: Emitter, *, relaxed: bool = False) -> None:
    """Unless it is relaxed, ptxas puts a fence over the whole GPU before it."""
    e.intrinsic("nvvm.barrier.cluster.arrive" + ".relaxed" * relaxed, VOID)


def cluster_wait(e: Emitter) -> None:
    e.intrinsic("nvvm.barrier.cluster.wait", VOID)


def sync_cluster(e: Emitter) -> None:
    cluster_arrive(e)
    cluster_wait(e)


def fence_async_proxy(e: Emitter, *, covers_global: bool) -> None:
    e.intrinsic("nvvm.fence.proxy.async" + ("" if covers_global else ".shared_cta"), VOID)


def change_registers(e: Emitter, old: int, new: int) -> None:
    if new != old:
        e.intrinsic(f"nvvm.setmaxnreg.{'inc' if new > old else 'dec'}.sync.aligned.u32", VOID, I32(new))


def simulator_check(e: Emitter, holds: ir.Value, message: int, values: Sequence[Integer]) -> None:
    """An assertion in a PTX comment: the simulator reads it, and ptxas drops it with all that only it uses."""
    operands = [e.builder.zext(holds, I32), *(e.value(value, I64) for value in values)]
    text = f"// sim.check $0, {message}" + "".join(f", ${i}" for i in range(1, len(operands)))
    e.ptx(text, [], operands, effects="order", convergent=True)
