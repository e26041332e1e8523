"""Blackwell's asynchronous tensor cores. One thread of the group issues each product, copy and commit.

A `collective` op is one for both blocks of a pair, whose ranks differ in the lowest bit. The even block issues it.
None falls into parts, since one thread issues it for all rows.
"""

from __future__ import annotations

from collections.abc import Iterator

from mosaicgpu.dialect.effects import Access, Advance, Effect, Unit
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.barriers import check_kind, declaration_of
from mosaicgpu.dialect.ops.checks import check_cluster_axis, check_condition, check_pair, check_space
from mosaicgpu.dialect.ops.tensor_memory import cells_of
from mosaicgpu.dialect.ops.tensor_products import Product, plan_product
from mosaicgpu.dialect.types import BarrierKind, BarrierType, Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts.tensor_copies import TensorCopy, plan_tensor_copy


def _check_pairs(scope: Scope, collective: bool) -> None:
    if collective and scope.launch.cluster[0] % 2:
        raise KernelError(
            f"A collective op is for pairs of blocks along axis 0 of the cluster, which is {scope.launch.cluster}.",
            hint="give the kernel `cluster=2`.",
        )


@define("mg.tcgen05.mma", feature="tcgen05")
def mma(
    scope: Scope,
    accumulator: Value,
    a: Value,
    b: Value,
    accumulate: Value,
    *scales: Value,
    collective: bool = False,
    weight_stationary: bool = False,
) -> None:
    """Starts `accumulator = a @ b + (accumulator if accumulate else 0)`. Any `scales` are those of a and of b."""
    _check_pairs(scope, collective)
    check_condition(accumulate)
    plan_product(accumulator, a, b, scales, collective=collective, weight_stationary=weight_stationary)


def product_of(op: Op) -> Product:
    accumulator, a, b, _, *scales = op.operands
    return plan_product(
        accumulator, a, b, scales, collective=op["collective"], weight_stationary=op["weight_stationary"]
    )


@mma.effects
def _(op: Op) -> Iterator[Effect]:
    accumulator, a, b, _, *scales = op.operands
    yield from (Access(ref, writes=False, unit=Unit.TCGEN05) for ref in (a, b, *scales))
    yield Access(accumulator, writes=True, unit=Unit.TCGEN05)


@define("mg.tcgen05.copy", feature="tcgen05")
def copy(scope: Scope, source: Value, destination: Value, *, collective: bool = False) -> None:
    """In a pair, each block's tensor memory is filled from its own shared memory."""
    _check_pairs(scope, collective)
    check_space(source, Space.SHARED, "The source of a tcgen05 copy")
    cells_of(destination, "The destination of a tcgen05 copy")
    check_pair("A tcgen05 copy", source, destination)
    plan_copy(source, destination)


def plan_copy(source: Value, destination: Value) -> TensorCopy:
    try:
        return plan_tensor_copy(source.ref.memory, cells_of(destination), "the source")
    except LayoutError as error:
        names = f"{window_of(source).name} to {window_of(destination).name}"
        raise LayoutError(f"tcgen05 cannot copy {names}. {error.message}", hint=error.hint) from None


@copy.effects
def _(op: Op) -> Iterator[Effect]:
    yield Access(op.operands[0], writes=False, unit=Unit.TCGEN05)
    yield Access(op.operands[1], writes=True, unit=Unit.TCGEN05)


@define("mg.tcgen05.commit", feature="tcgen05")
def commit(scope: Scope, barrier: Value, *, collective: bool = False, multicast: int | None = None) -> None:
    """Arrives once the group's products and copies are over: in both blocks of a pair, and in all along `multicast`."""
    _check_pairs(scope, collective)
    check_cluster_axis(multicast)
    if barrier.type_as(BarrierType).kind is BarrierKind.SLOT:
        raise KernelError("A ring itself commits the products and copies that use its slots.", hint="leave this out.")
    check_kind(barrier, BarrierKind.OWN)


commit.effects(lambda op: [Advance(declaration_of(op.operands[0]))])


@define("mg.tcgen05.fence", feature="tcgen05")
def fence(scope: Scope, *, after_sync: bool, automatic: bool = False) -> None:
    """Keeps each thread's earlier use of tensor memory before the next barrier, or its later use after the last."""


fence.effects(lambda op: [])  # Only `tensor_fences` needs it, and knows it by name.
