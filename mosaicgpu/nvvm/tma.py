"""Bulk and tensor copies. Coordinates are given outermost first, and the instructions take them innermost first."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dtypes import DType, is_float, is_signed, short_name
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.memory import cache_policy, space_of
from mosaicgpu.nvvm.operands import Operands
from mosaicgpu.nvvm.types import CLUSTER_POINTER, I16, I32, VOID
from mosaicgpu.nvvm.words import Integer

_TO_BARRIER = "mbarrier::complete_tx::bytes"


def _box(e: Emitter, name: Operands, tensor_map: ir.Value, corner: Sequence[Integer]) -> str:
    return f"[{name(tensor_map)}, {{{', '.join(name(e.value(at)) for at in corner[::-1])}}}]"


def _issue(
    e: Emitter, opcode: str, name: Operands, fields: str, receivers: Integer | None, cache: str | None, suffix: str = ""
) -> None:
    if receivers is not None:
        opcode, fields = f"{opcode}.multicast::cluster", f"{fields}, {name(e.value(receivers, I16))}"
    if cache is not None:
        opcode, fields = f"{opcode}.L2::cache_hint", f"{fields}, {name(cache_policy(e, cache))}"
    e.ptx(f"{opcode}{suffix} {fields};", [], name.values, convergent=True)


def load(
    e: Emitter,
    tensor_map: ir.Value,
    corner: Sequence[Integer],
    destination: ir.Value,
    barrier: ir.Value,
    receivers: Integer | None,
    cache: str | None,
) -> None:
    """`receivers` is a mask of ranks in the cluster. Each gets the box and its byte count at the same offsets.

    A barrier in the cluster's window may be in the pair's other block. Each receiver's count then goes likewise.
    """
    name = Operands()
    # A block's own shared address is also its address in the cluster's window.
    fields = f"[{name(destination)}], {_box(e, name, tensor_map, corner)}, [{name(barrier)}]"
    opcode = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.tile.{_TO_BARRIER}"
    _issue(e, opcode + ".cta_group::2" * (barrier.type == CLUSTER_POINTER), name, fields, receivers, cache)


def store(
    e: Emitter, source: ir.Value, tensor_map: ir.Value, corner: Sequence[Integer], reduce: str | None, cache: str | None
) -> None:
    name, (prefix, suffix) = Operands(), ("cp", "") if reduce is None else ("cp.reduce", f".{reduce}")
    opcode = f"{prefix}.async.bulk.tensor.{len(corner)}d.global.shared::cta{suffix}.tile.bulk_group"
    _issue(e, opcode, name, f"{_box(e, name, tensor_map, corner)}, [{name(source)}]", None, cache)


def prefetch(e: Emitter, tensor_map: ir.Value, corner: Sequence[Integer]) -> None:
    name, opcode = Operands(), f"cp.async.bulk.prefetch.tensor.{len(corner)}d.L2.global.tile"
    _issue(e, opcode, name, _box(e, name, tensor_map, corner), None, None)


def bulk_load(
    e: Emitter,
    source: ir.Value,
    destination: ir.Value,
    nbytes: int,
    barrier: ir.Value,
    receivers: Integer | None,
    cache: str | None,
) -> None:
    name, origin = Operands(), "global" if space_of(source) == "global" else "shared::cta"
    fields = f"[{name(destination)}], [{name(source)}], {nbytes}, [{name(barrier)}]"
    _issue(e, f"cp.async.bulk.shared::cluster.{origin}.{_TO_BARRIER}", name, fields, receivers, cache)


def bulk_store(
    e: Emitter,
    source: ir.Value,
    destination: ir.Value,
    nbytes: int,
    reduce: str | None,
    dtype: DType,
    cache: str | None,
) -> None:
    name = Operands()
    prefix, suffix = ("cp", "") if reduce is None else ("cp.reduce", f".{_reduction(reduce, dtype)}")
    fields = f"[{name(destination)}], [{name(source)}], {nbytes}"
    _issue(e, f"{prefix}.async.bulk.global.shared::cta.bulk_group", name, fields, None, cache, suffix)


def _reduction(reduce: str, dtype: DType) -> str:
    if is_float(dtype):
        return f"{reduce}{'.noftz' * (reduce == 'add' and dtype.itemsize == 2)}.{short_name(dtype)}"
    family = "b" if reduce in ("and", "or", "xor") else "s" if is_signed(dtype) else "u"
    return f"{reduce}.{family}{8 * dtype.itemsize}"


def commit(e: Emitter) -> None:
    e.intrinsic("nvvm.cp.async.bulk.commit.group", VOID)


def wait(e: Emitter, pending: int, *, reads_only: bool) -> None:
    e.intrinsic("nvvm.cp.async.bulk.wait.group" + ".read" * reads_only, VOID, I32(pending))
