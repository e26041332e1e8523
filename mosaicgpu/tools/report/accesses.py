"""Notes on loads, stores, atomics and copies."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import replace

from mosaicgpu.dialect.ir import Op, Value
from mosaicgpu.dialect.ops import access, cp_async, tma
from mosaicgpu.dialect.ops.copies import plan_bulk_copy
from mosaicgpu.dialect.ops.peers import multicast_blocks
from mosaicgpu.dialect.types import Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import bit_width
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.banks import BANK_BYTES
from mosaicgpu.layouts.transfer import MAX_VECTOR_BYTES, plan_transfer
from mosaicgpu.lowering.journal import Entry, Moved
from mosaicgpu.tools.report.notes import Flag, Instructions, Level, Note, counted
from mosaicgpu.tools.report.spread import with_spread
from mosaicgpu.tools.report.transfers import assess

SWAP_LOOP_COST = 16  # It makes two round trips at the least.
FEW_INSTRUCTIONS = 4  # So few are not worth widening.

_GATHERED = "The indices decide which banks or sectors it touches."


def plain_access(op: Op, entry: Entry, needed_as_copies: Container[Value]) -> Iterator[Note]:
    kind, moved = ("load", op.result) if op.kind is access.load else ("store", op.operands[-1])
    subjects = (f"{_name(op.operands[0])} {moved.type}",)
    # Lowering emits the whole vectors first, and then any path for the threads whose mask cuts one.
    for position, transfer in enumerate(entry.transfers):
        note = _transfer_note(kind, subjects, transfer)
        if position:
            yield _fallback(note)
            continue
        note = replace(note, remarks=(*note.remarks, *_misalignment(transfer, moved.array.layout)))
        is_needed = op.kind is access.load and moved in needed_as_copies
        yield note if is_needed else with_spread(note, moved.array, op.scope.warps)
    if swaps := counted(entry.opcodes, "atom."):
        note = _by_swapping(Note(kind, subjects, swaps, remarks=("Half a byte is written through its word.",)))
        yield _fallback(note) if entry.transfers else note


def atomic(op: Op, entry: Entry) -> Iterator[Note]:
    ref, data = op.operands[0], op.operands[-1].array
    ((opcode, repeats),) = ((opcode, n) for opcode, n in entry.opcodes.items() if f".{op['order']}." in opcode)
    # The number of instructions that were emitted tells how wide each is.
    widest = len(data.layout.offsets(data.shape)) // repeats * bit_width(data.dtype) // 8
    memory = access.accessed_memory(ref, op.operands[1:], op["indexed"])
    plan = plan_transfer(data.layout, memory, matrices=False, widest=widest)
    moved = Moved(plan, memory, ref.ref.space.value, writes=True, gathered=bool(op["indexed"]))
    note = _transfer_note("atomic", (f"{op['update']} on {_name(ref)} {data}",), moved, opcode, could_widen=False)
    emulated = ".cas." in opcode and (op["update"] != "cas" or bit_width(data.dtype) < 32)
    yield _by_swapping(note) if emulated else note


def lane_copy(op: Op, entry: Entry) -> Iterator[Note]:
    (source, destination, *indices), indexed, moved = op.operands, op["indexed"], cp_async.moved_type(op)
    plan = cp_async.plan_copy(source, destination, indices, indexed, moved.layout)
    subjects = (f"{_name(source)} to {_name(destination)} {moved}",)
    read = Moved(plan, access.accessed_memory(source, indices, indexed), "global", False, bool(indexed))
    written = assess(Moved(plan, destination.ref.memory, "shared", writes=True, gathered=False), "cp.async")
    note = _transfer_note("cp.async", subjects, read)
    flags, cost = (*written.flags, *note.flags), note.cost + written.wasted
    yield replace(note, instructions=(written.instructions,), flags=flags, cost=cost)
    if entry.transfers:
        yield _fallback(Note("cp.async", subjects, tuple(assess(each).instructions for each in entry.transfers)))


def tma_copy(op: Op, entry: Entry) -> Iterator[Note]:
    refs = op.operands[: 1 if op.kind is tma.prefetch else 2]
    blocks = multicast_blocks(op.scope, op["multicast"]) if op.kind is tma.load else 1
    opcode = "cp.reduce.async.bulk" if op.attributes.get("reduce") else "cp.async.bulk"
    if copy := tma.tensor_copy(op):
        box, swizzle = copy.boxes.box, copy.swizzle.width
        opcode += ".prefetch" * (op.kind is tma.prefetch) + ".tensor"
        repeats, nbytes = len(copy.boxes.corners), math.prod(box) * bit_width(refs[0].ref.dtype) // 8
        remark = f"Box {' x '.join(map(str, box))}, {nbytes:,} B" + f", swizzle {swizzle}" * bool(swizzle)
    else:
        runs = plan_bulk_copy(refs[0], refs[1], blocks)
        repeats, remark = len(runs.offsets), f"Run of {runs.nbytes:,} B"
    remark += f", multicast to {blocks} blocks, which share the work" * (blocks > 1)
    subject = " to ".join(map(_name, refs)) + " to L2" * (op.kind is tma.prefetch)
    yield Note("tma", (subject,), (Instructions(opcode, repeats),), remarks=(remark + ".",))


def _transfer_note(
    kind: str, subjects: tuple[str, ...], moved: Moved, opcode: str | None = None, *, could_widen: bool = True
) -> Note:
    each, flags, _, cost = assess(moved, opcode)
    nbytes = each.vector_bytes or 0
    if could_widen and not moved.gathered and nbytes <= BANK_BYTES and each.repeats > FEW_INSTRUCTIONS:
        flags += (Flag(Level.NOTABLE, "narrow"),)
        cost += each.repeats * (1 - nbytes / MAX_VECTOR_BYTES)
    return Note(kind, subjects, (each,), flags=flags, remarks=(_GATHERED,) * moved.gathered, cost=cost)


def _misalignment(moved: Moved, layout: Layout) -> Iterator[str]:
    """A remark, if all that keeps a global access from being wider is what is known of its start."""
    memory = moved.memory
    if moved.space != "global" or moved.gathered:
        return
    aligned = plan_transfer(layout, replace(memory, alignment=MAX_VECTOR_BYTES * memory.per_byte), matrices=False)
    if len(aligned.offsets) > len(moved.plan.offsets):
        yield (
            f"The slice's start is only known to be a multiple of {memory.alignment / memory.per_byte:g} B. Aligned, "
            f"it would move {len(aligned.offsets) * memory.bits // 8} B at a time. If it is, say so with "
            "`mg.multiple_of`."
        )


def _by_swapping(note: Note) -> Note:
    """A loop swaps the whole word around each element."""
    (each,), flag = note.instructions, Flag(Level.COSTLY, "compare-and-swap loop")
    cost = note.cost + SWAP_LOOP_COST * each.repeats
    return replace(note, instructions=(each._replace(vector_bytes=4),), flags=(*note.flags, flag), cost=cost)


def _fallback(note: Note) -> Note:
    return replace(note, flags=(), remarks=("Instead, in threads whose mask cuts a vector.",), cost=0)


def _name(ref: Value) -> str:
    return "a peer's " * (ref.ref.space is Space.PEER) + window_of(ref).name
