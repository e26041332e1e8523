"""What lowering chose for each op, written down as it goes for whoever asks, so that no report has to choose again."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.layouts import MemoryLayout
from mosaicgpu.layouts.transfer import Transfer
from mosaicgpu.lowering.addresses import Site
from mosaicgpu.lowering.context import Context
from mosaicgpu.nvvm.memory import space_of

# The intrinsics whose instruction is not spelled as they are.
_OPCODES = {
    "barrier.cta.sync.aligned.count": "bar.sync",
    "fence.proxy.async.shared_cta": "fence.proxy.async.shared::cta",
    "shfl.sync.bfly.i32": "shfl.sync.bfly",
    "shfl.sync.idx.i32": "shfl.sync.idx",
}


class Moved(NamedTuple):
    plan: Transfer
    memory: MemoryLayout
    space: str  # As PTX spells it.
    writes: bool
    gathered: bool  # Whether index arrays add to the addresses.


@dataclass
class Entry:
    transfers: list[Moved] = field(default_factory=list)
    opcodes: Counter[str] = field(default_factory=Counter)  # Of selects, intrinsics and inline PTX.


@dataclass
class _Journal:
    entries: dict[Op, Entry] = field(default_factory=dict)
    current: Entry = field(default_factory=Entry)


_journal = ContextVar[_Journal | None]("journal", default=None)


@contextlib.contextmanager
def recording() -> Iterator[dict[Op, Entry]]:
    """Gives the entries of the ops that are lowered meanwhile. Outside it, nothing is written down."""
    token = _journal.set(journal := _Journal())
    try:
        yield journal.entries
    finally:
        _journal.reset(token)


def turn_to(op: Op) -> None:
    """Credits the transfers that follow to `op`."""
    if journal := _journal.get():
        journal.current = journal.entries.setdefault(op, Entry())


def note_transfer(site: Site, plan: Transfer, *, writes: bool) -> None:
    if journal := _journal.get():
        moved = Moved(plan, site.memory, space_of(site.address.base), writes, site.displacements is not None)
        journal.current.transfers.append(moved)


def noted(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a rule whose transfers and instructions go in the journal."""

    @functools.wraps(rule)
    def noting(context: Context, op: Op, *operands: Any) -> Any:
        if (journal := _journal.get()) is None:
            return rule(context, op, *operands)
        block, blocks = context.emitter.builder.block, context.emitter.builder.function.blocks
        old_instructions, old_blocks = len(block.instructions), len(blocks)
        turn_to(op)
        entry, results = journal.current, rule(context, op, *operands)
        emitted = block.instructions[old_instructions:] + [i for new in blocks[old_blocks:] for i in new.instructions]
        entry.opcodes.update(filter(None, map(_opcode, emitted)))
        return results

    return noting


def _opcode(instruction: ir.Instruction) -> str | None:
    if not isinstance(instruction, ir.CallInstr):
        return "selp" if isinstance(instruction, ir.SelectInstr) else None
    if isinstance(instruction.callee, ir.InlineAsm):
        return re.sub(r"^@\S+ |[ ;].*", "", instruction.callee.asm)
    name = instruction.callee.name.removeprefix("llvm.nvvm.")
    return _OPCODES.get(name, name)
