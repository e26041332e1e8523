"""A kernel decoded once into closures, ready to be run any number of times, from any number of threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import mosaicgpu.sim.instructions  # noqa: F401 (fills the table of families)
from mosaicgpu.errors import SimulationError
from mosaicgpu.sim.checks.registers import guard_registers
from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.ordering import block_bounds, convergence_ranks
from mosaicgpu.sim.storage import Storage
from mosaicgpu.sim.stretches import stretches, with_longer_stretches
from mosaicgpu.sim.text.parser import parse
from mosaicgpu.sim.text.syntax import Module, Origin


@dataclass(slots=True)
class Instruction:
    pc: int
    opcode: str
    run: Run
    guard: int | None  # The slot of its predicate.
    guard_negated: bool
    reads: tuple[int, ...]  # The slots of the registers among its inputs. The guard comes last.
    writes: tuple[int, ...]
    lends: Sequence[int]  # The inputs that it goes on reading after it has been issued.
    members: int | None
    renames: bool
    blocks: int | None  # Its `.cta_group`.
    is_pure: bool  # Whether its inputs alone decide its results and where it jumps, and it does nothing else.
    successors: tuple[int, ...]
    origin: Origin


class Program:
    def __init__(self, module: Module) -> None:
        storage = Storage(module)
        self.name = module.name
        self.directives = module.directives
        self.architecture = module.architecture
        decoded = [_decode(pc, module, storage) for pc in range(len(module.statements))]
        self.cta_group = _cta_group(decoded)
        self.product_slots = guard_registers(decoded)
        bounds = block_bounds([instruction.successors for instruction in decoded])
        blocks = [with_longer_stretches(decoded[start:end]) for start, end in bounds]
        self.instructions = [instruction for block in blocks for instruction in block]
        self.stretches = [stretch for block in blocks for stretch in stretches(block)]
        self.ranks = convergence_ranks([instruction.successors for instruction in self.instructions])
        self.parameters = [(parameter, storage.addresses[parameter.name]) for parameter in module.parameters]
        self.parameter_bytes = storage.parameter_bytes
        self.local_bytes = storage.local_bytes
        self.dynamic_shared_start = storage.dynamic_shared_start
        self.globals = storage.globals
        self.initial_registers = storage.initial_registers
        self.special_registers = storage.special_registers


def load_program(ptx: str) -> Program:
    if not isinstance(ptx, str):
        hint = "decode it first." if isinstance(ptx, bytes | bytearray) else "pass the module's text itself."
        raise SimulationError(f"the PTX must be a str, not {type(ptx).__name__}", hint=hint)
    return _cached_program(ptx)


@lru_cache(maxsize=32)
def _cached_program(ptx: str) -> Program:
    return Program(parse(ptx))


def _cta_group(instructions: Sequence[Instruction]) -> int:
    """How many blocks work their tensor cores as one. That is fixed for a whole kernel."""
    stating = [each for each in instructions if each.blocks and each.opcode.startswith("tcgen05")]
    for instruction in stating:
        if instruction.blocks != stating[0].blocks:
            raise instruction.origin.refusal(
                f"a kernel cannot mix .cta_group::{instruction.blocks} with the .cta_group::{stating[0].blocks} "
                f"of PTX line {stating[0].origin.line}"
            )
    return (stating[0].blocks if stating else None) or 1


def _decode(pc: int, module: Module, storage: Storage) -> Instruction:
    statement = module.statements[pc]
    decoder = Decoder(statement, module, storage)
    try:
        run = decoder.decode()
        guard = None if statement.guard is None else decoder.source(statement.guard.removeprefix("!"), "pred")
    except Fault as fault:
        raise statement.origin.refusal(fault.message) from None
    falls_through = decoder.targets is None or guard is not None
    return Instruction(
        pc=pc,
        opcode=statement.opcode,
        run=run,
        guard=guard,
        guard_negated=statement.guard is not None and statement.guard.startswith("!"),
        reads=tuple(decoder.reads),
        writes=tuple(decoder.writes),
        lends=decoder.lends,
        members=decoder.members,
        renames=decoder.renames,
        blocks=decoder.blocks,
        is_pure=decoder.is_pure,
        successors=(*(decoder.targets or ()), *([pc + 1] if falls_through else [])),
        origin=statement.origin,
    )
