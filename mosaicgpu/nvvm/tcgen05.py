"""The instructions of Blackwell's tensor cores and tensor memory. An address there is a 32-bit integer."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dialect.ops.tensor_products import Product
from mosaicgpu.dtypes import BF16, E2M1, E4M3, E5M2, E8M0, F16, F32, I8, U8
from mosaicgpu.dtypes import I32 as INT32
from mosaicgpu.layouts.tensor_transfers import TensorTransfer
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.matrix_descriptors import Descriptor
from mosaicgpu.nvvm.operands import Operands
from mosaicgpu.nvvm.types import I16, I32
from mosaicgpu.nvvm.words import Integer

_RESULT_CODES = {F16: 0, F32: 1, INT32: 2}
_OPERAND_CODES = {F16: 0, BF16: 1, F32: 2, E4M3: 0, E5M2: 1, E2M1: 5, U8: 0, I8: 1}
_PACKED_E2M1 = 1  # Its code in the kinds that take nothing else.


def _issue(e: Emitter, text: str, operands: Sequence[ir.Value] = (), results: int = 0) -> list[ir.Value]:
    return e.ptx(f"tcgen05.{text};", [I32] * results, operands, convergent=True)


def _group(collective: bool) -> str:
    return f"cta_group::{1 + collective}"


def allocate(e: Emitter, where: ir.Value, columns: int, collective: bool) -> None:
    """Writes the address to shared memory. Giving up the permit lets another block on this multiprocessor allocate."""
    _issue(e, f"alloc.{_group(collective)}.sync.aligned.shared::cta.b32 [$0], {columns}", [where])
    _issue(e, f"relinquish_alloc_permit.{_group(collective)}.sync.aligned")


def release(e: Emitter, address: Integer, columns: int, collective: bool) -> None:
    _issue(e, f"dealloc.{_group(collective)}.sync.aligned.b32 $0, {columns}", [e.value(address)])


def fence(e: Emitter, *, after_sync: bool) -> None:
    _issue(e, f"fence::{'after' if after_sync else 'before'}_thread_sync")


def load(e: Emitter, plan: TensorTransfer, repeats: int, address: Integer, words: int) -> list[ir.Value]:
    name = Operands(words)
    opcode = f"ld.sync.aligned.{plan.shape}.x{repeats}{'.pack::16b' * plan.unpacked}.b32"
    return _issue(e, f"{opcode} {_vector(name.results)}, {_place(e, name, plan, address)}", name.values, words)


def store(e: Emitter, plan: TensorTransfer, repeats: int, address: Integer, words: Sequence[ir.Value]) -> None:
    name = Operands()
    opcode = f"st.sync.aligned.{plan.shape}.x{repeats}{'.unpack::16b' * plan.unpacked}.b32"
    _issue(e, f"{opcode} {_place(e, name, plan, address)}, {_vector(name(*words))}", name.values)


def _place(e: Emitter, name: Operands, plan: TensorTransfer, address: Integer) -> str:
    return f"[{name(e.value(address))}]" + ("" if plan.second_half is None else f", {plan.second_half}")


def _vector(names: str) -> str:
    return names if names.startswith("{") else f"{{ {names} }}"


def wait(e: Emitter, *, for_stores: bool) -> None:
    _issue(e, f"wait::{'st' if for_stores else 'ld'}.sync.aligned")


def instruction_descriptor(product: Product, scale_bytes: Sequence[Integer] = ()) -> Integer:
    """`scale_bytes` says at which byte of their cells the scales of a and of b begin."""
    result, *operands = product.dtypes
    a, b = (_PACKED_E2M1 if product.kind.startswith("mxf4") else _OPERAND_CODES[dtype] for dtype in operands)
    a_across, b_across = (operand is not None and not operand.k_major for operand in (product.a, product.b))
    common = a << 7 | b << 10 | a_across << 15 | b_across << 16 | product.columns >> 3 << 17 | product.rows >> 4 << 24
    if not scale_bytes:
        return common | _RESULT_CODES[result] << 4
    return scale_bytes[0] << 29 | scale_bytes[1] << 4 | common | (product.scale_type == E8M0) << 23


def mma(
    e: Emitter,
    product: Product,
    accumulator: Integer,
    a: Descriptor | Integer,
    b: Descriptor,
    scales: Sequence[tuple[Integer, Integer]],
    accumulate: ir.Value,
) -> None:
    """`a` is a descriptor or an address. Each of `scales` is an address, and a byte of the cell there."""
    name = Operands()
    opcode = f"mma{'.ws' * product.weight_stationary}.{_group(product.collective)}.kind::{product.kind}"
    fields = [
        f"[{name(e.value(accumulator))}]",
        name(a.value(e)) if isinstance(a, Descriptor) else f"[{name(e.value(a))}]",
        name(b.value(e)),
        name(e.value(instruction_descriptor(product, [byte for _, byte in scales]))),
        *(f"[{name(e.value(address))}]" for address, _ in scales),
        name(accumulate),
    ]
    scaling = f".block_scale.block{product.block}" if scales else ""
    _issue(e, f"{opcode}{scaling} {', '.join(fields)}", name.values)


def copy(e: Emitter, shape: str, source: Descriptor, destination: Integer, collective: bool) -> None:
    _issue(e, f"cp.{_group(collective)}.{shape} [$0], $1", [e.value(destination), source.value(e)])


def commit(e: Emitter, barrier: ir.Value, receivers: Integer | None, collective: bool) -> None:
    """`receivers` is a mask of ranks in the cluster. Each gets an arrival on its own barrier at that offset."""
    opcode = f"commit.{_group(collective)}.mbarrier::arrive::one.shared::cluster"
    if receivers is None:
        _issue(e, f"{opcode}.b64 [$0]", [barrier])
    else:
        _issue(e, f"{opcode}.multicast::cluster.b64 [$0], $1", [barrier, e.value(receivers, I16)])
