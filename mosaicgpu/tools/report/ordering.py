"""Notes on barriers and fences: the author's, and those that the compiler inserted, with their reasons."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from mosaicgpu.dialect import effects
from mosaicgpu.dialect.effects import Effect, Unit
from mosaicgpu.dialect.ir import Kernel, Op, OpKind
from mosaicgpu.dialect.ops import access, barriers, cp_async, descriptors, rings, roles, tma
from mosaicgpu.dialect.passes.hazards import Hazard
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.lowering.journal import Entry
from mosaicgpu.tools.report.notes import Cause, Flag, Instructions, Level, Note, counted, line_of

MEETING_COST = 16
BARRIERS = ("bar.", "barrier.")
FENCES = ("fence.", "tcgen05.fence")

# Why the rule of an op makes threads meet. One that is not listed is shown by its name.
BUILT_IN: dict[OpKind, str] = {
    roles.specialize: "as the roles end",
    **dict.fromkeys((rings.commit, rings.release), "before one lane signals for its warp"),
    **dict.fromkeys((descriptors.descriptor, tma.store), "to make a tensor map"),
    cp_async.load: "before one thread arrives for all",
    access.atomic: "so that no thread runs ahead of the atomic",
}

_UNITS = {
    Unit.THREADS: "",
    **dict.fromkeys((Unit.TMA_LOAD, Unit.TMA_STORE), " by TMA"),
    **dict.fromkeys((Unit.WGMMA, Unit.TCGEN05), " by the tensor cores"),
    **dict.fromkeys((Unit.CP_ASYNC, Unit.CP_ASYNC_TO_BARRIER), " by cp.async"),
}


def meeting_cost(instructions: Iterable[Instructions]) -> int:
    """A warp meets itself for nothing, and the fences of tensor memory only hold back ptxas."""
    waiting = (each for each in instructions if not each.opcode.startswith(("bar.warp", "tcgen05")))
    return MEETING_COST * sum(each.repeats for each in waiting)


def ordering_note(subject: str, instructions: Sequence[Instructions], *, inserted: bool) -> Note:
    kind = "fence" if any(each.opcode.startswith(FENCES) for each in instructions) else "barrier"
    cost = meeting_cost(instructions) * inserted
    flag = Flag(Level.NOTABLE if cost else Level.PLAIN, "inserted" if inserted else "written")
    return Note(kind, (subject,), tuple(instructions), inserted=inserted, flags=(flag,), cost=cost)


def synchronisation(op: Op, entry: Entry, hazards: Sequence[Hazard]) -> Iterator[Note]:
    instructions = counted(entry.opcodes, *BARRIERS, *FENCES)
    if not op.attributes.get("automatic"):
        yield ordering_note(op.kind.name, instructions, inserted=False)
        return
    subject = "before this " + " and ".join(dict.fromkeys(_action(h.effect) for h in hazards)) if hazards else ""
    causes = (Cause(*line_of(hazard.earlier.location), _action(hazard.earlier_effect)) for hazard in hazards)
    yield replace(ordering_note(subject, instructions, inserted=True), causes=tuple(causes))


def tensor_fence(op: Op, entry: Entry) -> Iterator[Note]:
    side = "after" if op["after_sync"] else "before"
    instructions = [Instructions(f"tcgen05.fence::{side}_thread_sync", 1)]
    yield ordering_note(f"for tensor memory, {side} threads meet", instructions, inserted=op["automatic"])


def named_barrier(op: Op, entry: Entry, kernel: Kernel) -> Iterator[Note]:
    """The partition pass declares the barrier at which a role's groups meet on behalf of the `specialize`."""
    declared = barriers.declaration_of(op.operands[0])
    splits = any(top.kind is roles.specialize and top.location == declared.location for top in kernel.body.ops)
    subject = f"where the groups of `{declared.name}` meet" if splits else f"`{declared.name}`"
    opcode = "bar.sync" if op.kind is barriers.named_wait else "bar.arrive"
    yield ordering_note(subject, [Instructions(opcode, 1)], inserted=splits)


def _action(effect: Effect) -> str:
    match effect:
        case effects.Access(ref=ref, writes=writes, unit=unit):
            return f"{'write' if writes else 'read'} of {window_of(ref).name}{_UNITS[unit]}"
        case effects.Observe(barrier=barrier):
            return f"wait for `{barrier.name}`"
        case effects.Advance(barrier=barrier):
            return f"arrival on `{barrier.name}`"
        case effects.Scratch():
            return "use of scratch memory"
    return "signal to other threads"
