"""Hopper's asynchronous tensor cores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mosaicgpu.dialect.effects import Access, Commit, Effect, Retire, Unit
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_condition, check_pending, check_space, layout_origin
from mosaicgpu.dialect.ops.roles import thread_registers
from mosaicgpu.dialect.splitting import SUMS, Dimension, Duty, aligned
from mosaicgpu.dialect.types import AccumulatorType, ArrayType, RefType, Space, array_type
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import BF16, E4M3, E5M2, F16, F32, I8, I32, U8, DType, describe
from mosaicgpu.errors import KernelError, LayoutError, ResourceError
from mosaicgpu.integers import is_power_of_two
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.operands import STEP_BYTES, Operand, is_k_major, plan_operand
from mosaicgpu.layouts.register import register_count
from mosaicgpu.targets import WARP_LANES, WARPGROUP_WARPS

ROWS = 64  # Of one instruction.
COLUMNS = range(8, 256 + 1, 8)
WORKING_REGISTERS = 26  # What ptxas needs beside an instruction's accumulator.
# The types that may meet as operands, and those that they accumulate in. Float32 is multiplied as tf32.
ACCUMULATORS = {(F16,): (F32, F16), (BF16,): (F32,), (F32,): (F32,), (E4M3, E5M2): (F32, F16), (I8, U8): (I32,)}


@define("mg.wgmma.accumulator", feature="wgmma")
def accumulator(scope: Scope, *, shape: tuple[int, ...], dtype: DType, name: str) -> AccumulatorType:
    """Registers of zeros, with their rows dealt out to the group's warpgroups 64 at a time."""
    if scope.warps % WARPGROUP_WARPS or not is_power_of_two(scope.warps):
        raise KernelError(
            f"wgmma is run by 4, 8, 16 or 32 warps, but the code here is run by {scope.warps}.",
            hint="put it in a role, with `copies=` for any number of warpgroups.",
        )
    rows = ROWS * scope.warps // WARPGROUP_WARPS
    most = COLUMNS[-1] * (scope.role.groups if scope.role else 1)
    if len(shape) != 2 or shape[0] % rows or shape[1] not in range(COLUMNS.start, most + 1, COLUMNS.step):
        raise KernelError(
            f"wgmma has no accumulator of shape {shape}. With {scope.warps} warps, M must be a multiple of {rows}; "
            f"N must be a multiple of {COLUMNS.step}, up to {most}."
        )
    if dtype not in (F32, F16, I32):
        raise KernelError(f"wgmma accumulates in float32, float16 or int32, not in {dtype.name}.")
    if dtype == I32 and shape[1] > 32 and shape[1] % 16:
        raise KernelError(f"For integers, N must be 8, 24 or a multiple of 16, but it is {shape[1]}.")
    array = array_type(shape, dtype, Layout.wgmma(scope.warps), scope.warps)
    needed = register_count(array.layout, shape) * dtype.itemsize // 4 + WORKING_REGISTERS
    budget = (scope.role and scope.role.registers) or thread_registers(scope.launch)
    if needed > budget and not scope.awaits_split:
        raise ResourceError(
            f"An accumulator of {array} needs {needed} registers a thread, but each thread here has {budget}.",
            hint="make it smaller, spread it over more warps, or give its role a larger `registers=`.",
        )
    return AccumulatorType(array)


def plan_operands(a: Value, b: Value) -> tuple[Operand | None, Operand]:
    """An operand in registers has no descriptor."""
    in_shared = isinstance(a.type, RefType)
    return (
        plan_operand(a.ref.memory, ROWS, window_of(a).name) if in_shared else None,
        plan_operand(b.ref.memory.transpose((1, 0)), b.ref.shape[1], window_of(b).name),
    )


def check_product(left: ArrayType | RefType, right: RefType, result: ArrayType) -> None:
    product = f"{describe(left.dtype, left.shape)} by {describe(right.dtype, right.shape)} into {result}"
    if not any({left.dtype, right.dtype} <= set(meet) and result.dtype in into for meet, into in ACCUMULATORS.items()):
        raise KernelError(
            f"wgmma cannot multiply {product}.",
            hint="it takes two of bf16 or of f32 into f32, two of f16 or any of e4m3 and e5m2 into f32 or f16, "
            "and any of i8 and u8 into i32.",
        )
    (m, n), k = result.shape, left.shape[-1] if left.shape else 0
    if (left.shape, right.shape) != ((m, k), (k, n)):
        raise KernelError(
            f"wgmma cannot multiply {product}: the shapes must be [M,K], [K,N] and [M,N].",
            hint="pass `ref.T` for an operand that is stored transposed.",
        )
    if k % (step := STEP_BYTES // left.dtype.itemsize):
        raise KernelError(f"wgmma cannot multiply {product}: K must be a multiple of {step}, but it is {k}.")


@define("mg.wgmma.mma", feature="wgmma")
def mma(scope: Scope, accumulator: Value, a: Value, b: Value, accumulate: Value) -> None:
    """Starts `accumulator = a @ b + (accumulator if accumulate else 0)` as one commit group."""
    left = a.type if isinstance(a.type, ArrayType) else check_space(a, Space.SHARED, "An operand of wgmma")
    check_product(left, check_space(b, Space.SHARED, "An operand of wgmma"), accumulator.type_as(AccumulatorType).array)
    check_condition(accumulate)
    if isinstance(left, ArrayType):
        if left.layout != Layout.wgmma_operand(left.dtype, scope.warps):
            needed = f"mg.Layout.wgmma_operand(dtype, {scope.warps})"
            raise LayoutError(
                f"The tensor cores take a {left} from registers only in `{needed}`.",
                related=[(f"It has {left.layout}, which comes from:", layout_origin(a))],
                hint="load it in that layout, or convert it with `.to_layout(...)`.",
            )
    elif not left.memory.is_additive(0, ROWS * scope.warps // WARPGROUP_WARPS):
        raise LayoutError(f"The tiles of {window_of(a).name} cut across the rows that the warpgroups share out.")
    for operand, k_axis, stored in ((a, 1, "[M,K]"), (b, 0, "[N,K], and pass its `.T`")):
        type = operand.type
        if isinstance(type, RefType) and type.memory.bits != 16 and not is_k_major(type.memory, k_axis):
            raise LayoutError(
                f"The tensor cores read {type.dtype.name} only with K innermost, unlike {window_of(operand).name}.",
                hint=f"store it as {stored}.",
            )
    if scope.awaits_split:
        return
    if (registers := _instruction_registers(accumulator, a)) > (most := thread_registers(scope.launch)):
        raise ResourceError(
            f"This product needs {registers} registers a thread at launch, whatever its role's budget, "
            f"but a block of {scope.launch.warps} warps starts with at most {most}.",
            hint="make N smaller, or give the kernel fewer warps.",
        )
    plan_operands(a, b)


def _instruction_registers(accumulator: Value, a: Value) -> int:
    result = accumulator.type_as(AccumulatorType).array
    row_bytes = result.shape[1] * result.dtype.itemsize + STEP_BYTES * isinstance(a.type, ArrayType)
    return ROWS * row_bytes // 4 // (WARPGROUP_WARPS * WARP_LANES) + WORKING_REGISTERS


def fewest_launch_registers(ops: Iterable[Op]) -> int:
    """ptxas holds each instruction to the registers that a thread starts with, even after setmaxnreg."""
    return max((_instruction_registers(*op.operands[:2]) for op in ops if op.kind is mma), default=0)


@mma.effects
def _(op: Op) -> Iterator[Effect]:
    yield from (Access(ref, False, Unit.WGMMA) for ref in op.operands[1:3] if isinstance(ref.type, RefType))
    yield Commit(Unit.WGMMA)


@define("mg.wgmma.wait", feature="wgmma")
def wait(scope: Scope, *, pending: int) -> None:
    check_pending(pending)
    if scope.warps % WARPGROUP_WARPS:
        raise KernelError(f"wgmma is run by whole warpgroups, but the code here is run by {scope.warps} warps.")


wait.effects(lambda op: [Retire(Unit.WGMMA, op["pending"])])


@define("mg.wgmma.read", pure=True, feature="wgmma")
def read(scope: Scope, accumulator: Value) -> ArrayType:
    return accumulator.type_as(AccumulatorType).array


@define("mg.wgmma.write", feature="wgmma")
def write(scope: Scope, accumulator: Value, value: Value) -> None:
    held = accumulator.type_as(AccumulatorType).array
    if value.array != held:
        raise KernelError(
            f"`{accumulator.name}` holds {held} in the wgmma layout, so it cannot take this {value.type}.",
            hint="convert it with `.astype(accumulator.dtype)`." if value.array.dtype != held.dtype else None,
        )


for _kind in (accumulator, read, write):
    _kind.effects(lambda op: [])  # An accumulator is registers, which the `accumulators` pass guards.
    _kind.splits(aligned, duty=Duty.EACH)
mma.splits(
    lambda op: [Dimension((0, 0, None, None), ()), Dimension((1, None, 1, None), ())], duty=Duty.EACH, obstacle=SUMS
)
wait.splits(duty=Duty.EACH)
