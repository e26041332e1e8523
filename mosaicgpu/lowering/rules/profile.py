"""Rules for the profiler's logs. The group's first thread writes them, under a predicate, so that no code branches."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import profile
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.nvvm import memory, threads
from mosaicgpu.nvvm.types import I32, I64
from mosaicgpu.nvvm.words import Integer

WORD_BYTES = 4


@dataclass(frozen=True)
class _Log:
    pointer: ir.Value
    writes: ir.Value  # Whether this thread does.
    count: ir.Value  # A variable: the marks passed so far, with those for which there was no room.
    room: int
    numbers: dict[Op, int]


@rule(profile.start)
def _start(context: Context, op: Op) -> None:
    e, (blocks, copies, words) = context.emitter, profile.log_shape(op)
    block = context.placement.block_number()
    pointer = e.offset(context.workspaces[op], (block * copies + context.group.copy) * (words * WORD_BYTES))
    writes = e.builder.and_(e.compare(context.thread, "==", 0), e.compare(block, "<", blocks))
    numbers = {mark: number for number, mark in enumerate(profile.marks_in(op.parent))}
    log = context.logs[id(op.scope.role)] = _Log(pointer, writes, e.variable(I32, I32(0)), op["marks"], numbers)
    _stamp(context, log, 0, threads.special_register(e, "smid"))


@rule(profile.mark)
def _mark(context: Context, op: Op) -> None:
    if (log := context.logs.get(id(op.scope.role))) is None:
        return
    e = context.emitter
    count, now = e.word(e.builder.load(log.count)), threads.read_clock(e, "clock", I32)
    place = e.offset(log.pointer, (count * profile.MARK_WORDS + 2 * profile.STAMP_WORDS) * WORD_BYTES)
    has_room = e.compare(count, "<", log.room, signed=False)
    memory.store(e, place, [I32(log.numbers[op]), now], predicate=e.builder.and_(log.writes, has_room))
    e.builder.store(e.value(count + 1), log.count)


@rule(profile.finish)
def _finish(context: Context, op: Op) -> None:
    e = context.emitter
    if (log := context.logs.pop(id(op.scope.role), None)) is not None:
        _stamp(context, log, profile.STAMP_WORDS, e.word(e.builder.load(log.count)))


def _stamp(context: Context, log: _Log, first_word: int, number: Integer) -> None:
    e = context.emitter
    fields = [threads.read_clock(e, "globaltimer", I64), threads.read_clock(e, "clock64", I64), e.value(number, I64)]
    for position, field in enumerate(fields):
        memory.store(e, e.offset(log.pointer, first_word * WORD_BYTES + 8 * position), [field], predicate=log.writes)
