"""Goes through a kernel's ops, and gathers the notes of each line."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from mosaicgpu.dialect.ir import Kernel, Op, OpKind, Region
from mosaicgpu.dialect.ops import (
    access,
    arrays,
    barriers,
    control,
    cp_async,
    custom,
    reductions,
    sync,
    tcgen05,
    tensor_memory,
    tma,
)
from mosaicgpu.dialect.passes.hazards import explain_barriers
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.lowering.journal import Entry
from mosaicgpu.tools.report import accesses, ordering
from mosaicgpu.tools.report.conversions import conversion
from mosaicgpu.tools.report.notes import Level, Line, Note, counted, line_of, merged
from mosaicgpu.tools.report.spread import needed_as_copies

_AUTHORS = (custom.inline_ptx, custom.custom)
_CONVERSIONS = (arrays.to_layout, arrays.reshape, arrays.slice_, arrays.concatenate, reductions.reduce)
_MEETINGS = (sync.sync_threads, sync.sync_cluster, sync.cluster_arrive, sync.cluster_wait)
_TENSOR_ACCESSES = {tensor_memory.load: ("load", "tcgen05.ld."), tensor_memory.store: ("store", "tcgen05.st.")}


class _Seen(NamedTuple):
    op: Op
    trips: tuple[int | None, ...]


def take_notes(kernel: Kernel, journal: Mapping[Op, Entry], listing: Mapping[Line, Counter[str]]) -> list[Note]:
    """In the order of files, lines and ops."""
    hazards = explain_barriers(kernel)
    plain_access = functools.partial(accesses.plain_access, needed_as_copies=needed_as_copies(kernel))
    takers: dict[OpKind, Callable[[Op, Entry], Iterable[Note]]] = {
        **dict.fromkeys((access.load, access.store), plain_access),
        access.atomic: lambda op, entry: [*accesses.atomic(op, entry), *conversion(op, entry)],
        cp_async.load: accesses.lane_copy,
        **dict.fromkeys((tma.load, tma.store, tma.prefetch), accesses.tma_copy),
        **dict.fromkeys(_CONVERSIONS, conversion),
        **dict.fromkeys(
            (*_MEETINGS, sync.async_fence, sync.memory_fence),
            lambda op, entry: ordering.synchronisation(op, entry, hazards.get(op, ())),
        ),
        tcgen05.fence: ordering.tensor_fence,
        **dict.fromkeys(
            (barriers.named_arrive, barriers.named_wait), functools.partial(ordering.named_barrier, kernel=kernel)
        ),
    }
    by_line = defaultdict[Line, list[_Seen]](list, {line_of(kernel.location): []})
    for seen in _walk(kernel.body, ()):
        by_line[line_of(seen.op.location)].append(seen)
    notes: list[Note] = []
    for (file, line), ops in sorted(by_line.items()):
        own = [
            _placed(note, [seen])
            for seen in ops
            if seen.op.kind in takers
            for note in takers[seen.op.kind](seen.op, journal.get(seen.op, Entry()))
        ]
        if opcodes := listing.get((file, line)):
            unexplained = [seen for seen in ops if seen.op.kind not in takers]
            starts_kernel = (file, line) == line_of(kernel.location)
            built_in = _built_in(*_makers(ops, unexplained or ops, starts_kernel), opcodes, own)
            own += [*_tensor_accesses(ops, opcodes), *built_in]
        notes += merged(replace(note, file=file, line=line) for note in own)
    return notes


def _walk(region: Region, around: tuple[int | None, ...]) -> Iterator[_Seen]:
    for op in region.ops:
        yield _Seen(op, around)
        trips = control.trip_count(*op.operands[:3]) if op.kind is control.for_ else None
        for inner in op.regions:
            yield from _walk(inner, (*around, trips) if op.kind in (control.for_, control.while_) else around)


def _placed(note: Note, ops: Sequence[_Seen]) -> Note:
    """Shares out among their roles a note that counts the instructions of all `ops`, if it divides evenly."""
    roles = tuple(dict.fromkeys(seen.op.scope.role.name for seen in ops if seen.op.scope.role))
    if not roles or any(each.repeats % len(roles) for each in note.instructions):
        roles = ()
    instructions = tuple(each._replace(repeats=each.repeats // max(len(roles), 1)) for each in note.instructions)
    trips = max((seen.trips for seen in ops), key=len, default=())
    return replace(note, instructions=instructions, roles=roles, trips=trips)


def _tensor_accesses(ops: Sequence[_Seen], opcodes: Counter[str]) -> Iterator[Note]:
    """Their opcodes say all there is: the shape, and how often it repeats."""
    for op_kind, (kind, prefix) in _TENSOR_ACCESSES.items():
        if found := [seen for seen in ops if seen.op.kind is op_kind]:
            subjects = (f"{window_of(op.operands[0]).name} {op.operands[0].type}" for op, _ in found)
            yield _placed(Note(kind, tuple(dict.fromkeys(subjects)), counted(opcodes, prefix)), found)


def _makers(ops: Sequence[_Seen], unexplained: Sequence[_Seen], starts_kernel: bool) -> tuple[str, Sequence[_Seen]]:
    """Why a line has barriers or fences that are no ops of their own, and the ops whose rules made them."""
    if authors := [seen for seen in ops if seen.op.kind in _AUTHORS]:
        return "in inline PTX", authors
    if owners := [seen for seen in ops if seen.op.kind in ordering.BUILT_IN]:
        owners.sort(key=lambda seen: -len(seen.trips))
        return ordering.BUILT_IN[owners[0].op.kind], owners
    if starts_kernel:
        return "as the block starts or ends", []
    likely = [seen for seen in unexplained if not seen.op.pure and not seen.op.regions] or unexplained
    return "inside " + " or ".join(dict.fromkeys(seen.op.kind.name for seen in likely)), likely


def _built_in(subject: str, makers: Sequence[_Seen], opcodes: Counter[str], notes: Sequence[Note]) -> Iterator[Note]:
    """The barriers and fences in a line's PTX that `notes` do not account for. Reading them there misses none."""
    left = opcodes.copy()
    for each in (each for note in notes for each in note.instructions):
        left[each.opcode] -= each.repeats
    inserted = not any(seen.op.kind in _AUTHORS for seen in makers)
    for prefixes in (ordering.BARRIERS, ordering.FENCES):
        if instructions := counted(+left, *prefixes):
            note = _placed(ordering.ordering_note(subject, instructions, inserted=inserted), makers)
            # Outside loops these happen once, and no layout or order of the author's would spare them.
            yield note if note.trips else replace(note, cost=0, flags=(note.flags[0]._replace(level=Level.PLAIN),))
