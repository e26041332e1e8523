"""Hopper's asynchronous tensor cores."""

from __future__ import annotations

from mosaicgpu.dialect.effects import Access, Retire, Unit
from mosaicgpu.dialect.ir import Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_condition, check_pending, check_space
from mosaicgpu.dialect.ops.roles import thread_registers
from mosaicgpu.dialect.types import AccumulatorType, ArrayType, Space, array_type
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import BF16, F16, F32, DType, describe
from mosaicgpu.errors import KernelError, LayoutError, ResourceError
from mosaicgpu.layouts import Layout, gf2
from mosaicgpu.layouts.operands import STEP_BYTES, Operand, plan_operand
from mosaicgpu.layouts.register import register_count
from mosaicgpu.targets import WARPGROUP_WARPS

ROWS = 64  # Of one instruction.
COLUMNS = range(8, 256 + 1, 8)
WORKING_REGISTERS = 26  # What ptxas needs beside an instruction's accumulator.
ACCUMULATORS = {F16: (F32, F16), BF16: (F32,)}  # By the type of the operands.


@define("mg.wgmma.accumulator", feature="wgmma")
def accumulator(scope: Scope, *, shape: tuple[int, ...], dtype: DType, name: str) -> AccumulatorType:
    """Registers of zeros, with their rows dealt out to the group's warpgroups 64 at a time."""
    if scope.warps % WARPGROUP_WARPS or not gf2.is_power_of_two(scope.warps):
        raise KernelError(
            f"wgmma is run by 4, 8, 16 or 32 warps, but the code here is run by {scope.warps}.",
            hint="put it in a role, with `copies=` for any number of warpgroups.",
        )
    rows = ROWS * scope.warps // WARPGROUP_WARPS
    if len(shape) != 2 or shape[0] % rows or shape[1] not in COLUMNS:
        raise KernelError(
            f"wgmma has no accumulator of shape {shape}. With {scope.warps} warps, M must be a multiple of {rows}; "
            f"N must be a multiple of {COLUMNS.step}, up to {COLUMNS[-1]}."
        )
    if dtype not in (F32, F16):
        raise KernelError(f"wgmma accumulates in float32 or float16, not in {dtype.name}.")
    array = array_type(shape, dtype, Layout.wgmma(scope.warps), scope.warps)
    needed = register_count(array.layout, shape) * dtype.itemsize // 4 + WORKING_REGISTERS
    budget = (scope.role and scope.role.registers) or thread_registers(scope.launch)
    if needed > budget:
        raise ResourceError(
            f"An accumulator of {array} needs {needed} registers a thread, but each thread here has {budget}.",
            hint="make it smaller, spread it over more warps, or give its role a larger `registers=`.",
        )
    return AccumulatorType(array)


def plan_operands(a: Value, b: Value) -> tuple[Operand, Operand]:
    return (
        plan_operand(a.ref.memory, ROWS, window_of(a).name),
        plan_operand(b.ref.memory.transpose((1, 0)), b.ref.shape[1], window_of(b).name),
    )


@define("mg.wgmma.mma", feature="wgmma")
def mma(scope: Scope, accumulator: Value, a: Value, b: Value, accumulate: Value) -> None:
    """Starts `accumulator = a @ b + (accumulator if accumulate else 0)` as one commit group."""
    result = accumulator.type_as(AccumulatorType).array
    left, right = (check_space(ref, Space.SHARED, "An operand of wgmma") for ref in (a, b))
    check_condition(accumulate)
    product = f"{describe(left.dtype, left.shape)} by {describe(right.dtype, right.shape)} into {result}"
    if left.dtype != right.dtype or result.dtype not in ACCUMULATORS.get(left.dtype, ()):
        raise KernelError(f"wgmma cannot multiply {product}. It takes bf16 into f32, and f16 into f32 or f16.")
    (m, n), k = result.shape, left.shape[-1] if left.shape else 0
    if (left.shape, right.shape) != ((m, k), (k, n)):
        raise KernelError(
            f"wgmma cannot multiply {product}: the shapes must be [M,K], [K,N] and [M,N].",
            hint="pass `ref.T` for an operand that is stored transposed.",
        )
    if k % (step := STEP_BYTES // left.dtype.itemsize):
        raise KernelError(f"wgmma cannot multiply {product}: K must be a multiple of {step}, but it is {k}.")
    if not left.memory.is_additive(0, ROWS * scope.warps // WARPGROUP_WARPS):
        raise LayoutError(f"The tiles of {window_of(a).name} cut across the rows that the warpgroups share out.")
    plan_operands(a, b)


mma.effects(lambda op: [Access(ref, writes=False, unit=Unit.WGMMA) for ref in op.operands[1:3]])


@define("mg.wgmma.wait", feature="wgmma")
def wait(scope: Scope, *, pending: int) -> None:
    check_pending(pending)
    if scope.warps % WARPGROUP_WARPS:
        raise KernelError(f"wgmma is run by whole warpgroups, but the code here is run by {scope.warps} warps.")


wait.effects(lambda op: [Retire(Unit.WGMMA, op["pending"])])


@define("mg.wgmma.read", pure=True, feature="wgmma")
def read(scope: Scope, accumulator: Value) -> ArrayType:
    return accumulator.type_as(AccumulatorType).array
