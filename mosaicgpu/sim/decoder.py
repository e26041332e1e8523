"""What an instruction family uses to turn one statement into a closure, and the table of families."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mosaicgpu.sim.closures import Outcome, Run, after_reading_clocks, assign, on_typed_values
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import ALL_LANES, FLOAT_TYPES, TYPE_BITS, UNSIGNED, Array, integer_dtype, integers_of
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.memory import WINDOW_BITS, WINDOW_OF_SPACE
from mosaicgpu.sim.special_registers import CLOCKS, SPECIAL_REGISTERS
from mosaicgpu.sim.storage import Storage
from mosaicgpu.sim.text.constants import integer_literal, literal_bits
from mosaicgpu.sim.text.syntax import Address, Module, Operand, Statement

_SPACE_SPELLINGS = {"shared::cta": "shared", "param::entry": "param", "param::func": "param"}

# The only instructions that take a special register, a variable's address, or `_` for their whole result.
_READ_SPECIAL_REGISTERS = ("mov.", "cvt.", "sim.check")
_READ_ADDRESSES = ("mov.", "cvta.", "mapa.", "getctarank.", "isspacep.", "sim.check")
_DISCARD_RESULTS = ("mbarrier.", "atom.", "setp.")

_TENSOR_MEMORY_TARGETS = tuple(f"_{number}{suffix}" for number in (100, 101, 103, 110) for suffix in "af")

# The kinds of register that a type refuses. Untyped bits go with everything.
_CLASHING_KINDS = {
    **dict.fromkeys(FLOAT_TYPES, "su"),
    **{f"{kind}{bits}": "f" for kind in "su" for bits in (8, 16, 32, 64)},
}

Family = Callable[["Decoder"], Run]

_FAMILIES: dict[str, list[tuple[Collection[str], Family]]] = defaultdict(list)


class _Formula(NamedTuple):
    """A function of raw registers, with the PTX types of its result and inputs."""

    function: Callable[..., Array]
    result: str
    inputs: Sequence[str]


# By opcode, number of operands and architecture. Most statements repeat a form, and need only their operands decoded.
_FORMULAS: dict[tuple[str, int, int], _Formula] = {}


def decodes(*names: str, types: Collection[str] = ()) -> Callable[[Family], Family]:
    """Registers a family for opcodes that start with one of `names` and, if `types` are given, end in one of them."""

    def register(family: Family) -> Family:
        for name in names:
            _FAMILIES[name].append((types, family))
        return family

    return register


@cache
def _family_of(opcode: str) -> tuple[str, Sequence[str], Family]:
    """The longest start of the opcode that names a family, the modifiers after it, and the family."""
    parts = opcode.split(".")
    for length in range(len(parts), 0, -1):
        name = ".".join(parts[:length])
        for types, family in _FAMILIES.get(name, ()):
            if not types or parts[-1] in types:
                return name, parts[length:], family
    raise Fault(f"unknown instruction {opcode}")


def _after_negating(run: Run, negations: Sequence[tuple[int, int]]) -> Run:
    def negate_and_run(warp: Warp) -> Outcome:
        for negated, slot in negations:
            warp.registers[negated] = ~warp.registers[slot]
        return run(warp)

    return negate_and_run


class Decoder:
    """Hands out a statement's modifiers and operands. Whatever its family leaves untaken is an error."""

    def __init__(self, statement: Statement, module: Module, storage: Storage) -> None:
        self.statement = statement
        self.module = module
        self.storage = storage
        self.name = ""
        self.modifiers: list[str] = []
        self.reads: list[int] = []  # The slots of the registers that `source` has handed out.
        self.writes: list[int] = []
        self.lends: Sequence[int] = ()
        self.members: int | None = None  # The slot of a mask of lanes that must run this instruction together.
        self.targets: list[int] | None = None  # Where it jumps, if it never falls through.
        self.renames = False
        self.blocks: int | None = None  # The blocks that act as one, if it says.
        self.is_pure = False  # A family sets this if its instruction is a function of its operands, with no effect.
        self._operands_taken = False
        self._formula: _Formula | None = None
        self._clocks: list[tuple[int, str]] = []
        self._negations: list[tuple[int, int]] = []  # For each `!p`, a slot for its value and the slot of p.

    def decode(self) -> Run:
        statement = self.statement
        form = (statement.opcode, len(statement.operands), self.module.architecture)
        if form in _FORMULAS:
            run = self._apply(_FORMULAS[form])
        else:
            self.name, modifiers, family = _family_of(statement.opcode)
            if self.name.startswith("wgmma") and not self.module.target.endswith("_90a"):
                raise Fault(f"{self.name} needs .target sm_90a, not {self.module.target}")
            if self.name.startswith("tcgen05"):
                self._require_tensor_memory(self.name)
            self.modifiers = list(modifiers)
            run = family(self)
            if self.modifiers:
                raise Fault(f"unknown modifier .{self.modifiers[0]} in {statement.opcode}")
            if not self._operands_taken:
                self.operands(0)
            if self._formula is not None and self.members is None:
                _FORMULAS[form] = self._formula
        if self._negations:
            run = _after_negating(run, self._negations)
        self.is_pure &= not self._clocks
        return after_reading_clocks(run, self._clocks) if self._clocks else run

    # Modifiers

    def option(self, *choices: str) -> str | None:
        """Takes the first modifier that is one of the choices."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def flag(self, name: str) -> bool:
        return self.option(name) is not None

    def choice(self, *choices: str) -> str:
        found = self.option(*choices)
        if found is None:
            wanted = ("one of " if len(choices) > 1 else "") + ", ".join(f".{choice}" for choice in choices)
            raise Fault(f"unknown form {self.statement.opcode}: it needs {wanted}")
        return found

    def space(self, *allowed: str) -> str:
        """Takes a state space, which is "generic" when none is written. "shared" is the block's own."""
        for modifier in self.modifiers:
            if (space := _SPACE_SPELLINGS.get(modifier, modifier)) in allowed:
                self.modifiers.remove(modifier)
                return space
        return "generic"

    def require_blackwell(self) -> None:
        if self.module.architecture < 100:
            raise Fault(f"this form of {self.statement.opcode} needs sm_100, not sm_{self.module.architecture}")

    def cta_group(self, *, optional: bool = False) -> int:
        """Takes the number of blocks that act as one."""
        if (stated := (self.option if optional else self.choice)("cta_group::1", "cta_group::2")) is not None:
            self._require_tensor_memory(f".{stated}")
            self.blocks = int(stated[-1])
        return self.blocks or 1

    def _require_tensor_memory(self, what: str) -> None:
        if not self.module.target.endswith(_TENSOR_MEMORY_TARGETS):
            raise Fault(f"{what} needs .target sm_100a, not {self.module.target}")

    def converge(self, members: Operand | None = None) -> None:
        """Makes lanes wait here for all the live lanes of a member mask, by default for the whole warp."""
        self.members = self.storage.constant(ALL_LANES, 32) if members is None else self.source(members, "b32")

    # Operands

    def operands(self, least: int, most: int | None = None) -> Sequence[Any]:
        """All operands, padded with None up to `most`."""
        found = self.statement.operands
        most = least if most is None else most
        if not least <= len(found) <= most:
            wanted = least if least == most else f"{least} to {most}"
            raise Fault(f"{self.statement.opcode} takes {wanted} operands, not {len(found)}")
        self._operands_taken = True
        return [*found, *[None] * (most - len(found))]

    def register_bits(self, operand: Operand) -> int | None:
        register = self.storage.register(self._scalar(operand), self.statement.scope)
        return None if register is None else register[1]

    def source(self, operand: Operand, ptx_type: str, *, wider: bool = False) -> int:
        """The slot of an input. Loads, stores and conversions allow a register that is `wider` than the type."""
        text = self._scalar(operand)
        if (slot := self._register(text, ptx_type, wider)) is not None:
            self.reads.append(slot)
            return slot
        bits = TYPE_BITS[ptx_type]
        if (value := literal_bits(text, ptx_type)) is not None:
            return self.storage.constant(value, bits)
        if bits == 1 and text.startswith("!"):
            self._negations.append((self.storage.scratch(text, 1), self.source(text[1:], "pred")))
            return self._negations[-1][0]
        if text in CLOCKS or text in SPECIAL_REGISTERS:
            self.reads.append(self._special_register(text, bits))
            return self.reads[-1]
        name, _, offset = text.partition("+")
        variable = self.statement.scope.variable(name)
        if variable is None:
            raise Fault(f"{name} is not a declared register or variable, nor a special register that is simulated")
        if not self.statement.opcode.startswith(_READ_ADDRESSES) or bits < 32 or ptx_type[0] == "f":
            raise Fault(f"{self.statement.opcode} cannot take the address of {name} here")
        self.reads.append(self.storage.named_value(variable.name, bits, int(offset or 0)))
        return self.reads[-1]

    def destination(self, operand: Operand | None, ptx_type: str, *, wider: bool = False) -> int:
        """The slot of a result. `_` and None stand for a result that nobody wants."""
        if operand is None or operand == "_":
            statement, bits = self.statement, TYPE_BITS[ptx_type]
            if operand in statement.operands and not statement.opcode.startswith(_DISCARD_RESULTS):
                raise Fault(f"{statement.opcode} cannot discard its result")
            return self.storage.scratch(("_", bits), bits)
        slot = self._register(self._scalar(operand), ptx_type, wider)
        if slot is None:
            raise Fault(f"{operand} is not a declared register")
        self.writes.append(slot)
        return slot

    def pair(self, operand: Operand) -> tuple[str, str | None]:
        """The halves of `a|b`, of which the second is optional."""
        first, _, second = self._scalar(operand).partition("|")
        return first, second or None

    def immediate(self, operand: Operand, allowed: Collection[int] = range(1 << 32)) -> int:
        value = integer_literal(self._scalar(operand))
        if value is None or value not in allowed:
            raise Fault(f"{operand} is not a constant that {self.name} accepts here")
        return value

    def vector(self, operand: Operand, length: int) -> tuple[str, ...]:
        items = operand if isinstance(operand, tuple) else (self._scalar(operand),)
        if len(items) != length:
            raise Fault(f"{self.statement.opcode} needs a vector of {length} here, not of {len(items)}")
        return items

    def address(self, operand: Operand, space: str) -> Callable[[Warp], Array]:
        """Reads the addresses of the active lanes, as int64."""
        slot, offset, bits = self._address(operand, space, 0)
        if not offset:
            return lambda warp: warp.values(slot).astype(np.int64)
        addend = UNSIGNED[bits](offset)
        return lambda warp: (warp.values(slot) + addend).astype(np.int64)

    def each_address(self, operand: Operand, space: str, *, coordinates: int = 0) -> Callable[[Warp], Sequence[int]]:
        """As `address`, for instructions that lanes carry out one at a time."""
        slot, offset, _ = self._address(operand, space, coordinates)
        return lambda warp: integers_of(warp.registers[slot].tobytes(), warp.active, offset)

    def each_value(self, operand: Operand, ptx_type: str) -> Callable[[Warp], Sequence[int]]:
        slot = self.source(operand, ptx_type)
        return lambda warp: integers_of(warp.registers[slot].tobytes(), warp.active)

    def _address(self, operand: Operand, space: str, coordinates: int) -> tuple[int, int, int]:
        """The slot of its base, its offset and its width."""
        if not isinstance(operand, Address) or len(operand.coordinates) != coordinates:
            extra = f" and {coordinates} coordinates" if coordinates else ""
            raise Fault(f"{self.statement.opcode} needs an address{extra} in brackets")
        base, offset = operand.base, operand.offset
        declared = self.register_bits(base)
        # A `.shared` that the family has left makes a better error than the width would.
        wide = space in ("global", "generic") and "shared" not in self.modifiers
        bits = 32 if space == "tensor" or (declared == 32 and not wide) else 64
        variable = None if declared else self.statement.scope.variable(base)
        if variable is None:
            if not declared and space != "local" and integer_literal(base) is not None:
                raise Fault("only an address in .local can be a number")
            slot = self.source(base, f"u{bits}")
        elif space in ("generic", variable.space, f"{variable.space}::cluster"):
            slot = self.storage.named_value(variable.name, bits)
            offset += WINDOW_OF_SPACE.get(variable.space, 0) << WINDOW_BITS if space == "generic" else 0
        else:
            raise Fault(f"{base} is in .{variable.space}, where {self.statement.opcode} needs .{space}")
        return slot, offset % (1 << bits), bits

    def label(self, operand: Operand) -> int:
        name = self._scalar(operand)
        for scope in self.statement.scope.outwards():
            if name in scope.labels:
                return scope.labels[name]
        raise Fault(f"the label {name} is not defined")

    # Whole instructions

    def lanewise(self, function: Callable[..., Array], result: str, *inputs: str) -> Run:
        """The instruction `d = function(a, ...)`. Signed and packed integers arrive as such, all else as raw bits.

        The function is reused for every statement of this form, so it must not depend on the operands.
        """
        if any(integer_dtype(ptx_type) is not UNSIGNED[TYPE_BITS[ptx_type]] for ptx_type in (result, *inputs)):
            function = on_typed_values(function, result, inputs)
        self.operands(1 + len(inputs))
        self._formula = _Formula(function, result, inputs)
        return self._apply(self._formula)

    def assign(self, target: int, function: Callable[..., Array], slots: Sequence[int]) -> Run:
        """As `lanewise`, for raw registers that the family has taken itself."""
        self.is_pure = True
        return assign(target, function, slots)

    def _apply(self, formula: _Formula) -> Run:
        target, *operands = self.statement.operands
        slots = list(map(self.source, operands, formula.inputs))
        return self.assign(self.destination(target, formula.result), formula.function, slots)

    def _register(self, name: str, ptx_type: str, wider: bool) -> int | None:
        register = self.storage.register(name, self.statement.scope)
        if register is None:
            return None
        slot, bits = register[0], TYPE_BITS[ptx_type]
        if register[1] != bits and not (wider and register[1] > bits):
            raise Fault(f"{name} has {register[1]} bits where {self.statement.opcode} needs {bits}")
        kinds = self.storage.register_kinds
        if slot in kinds and kinds[slot] in _CLASHING_KINDS.get(ptx_type, ""):
            raise Fault(f"{name} is .{kinds[slot]}{register[1]} where {self.statement.opcode} needs another kind")
        return slot

    def _special_register(self, name: str, bits: int) -> int:
        opcode = self.statement.opcode
        width = CLOCKS[name][1] if name in CLOCKS else 32
        # A family may ask for one that the statement does not name, and in any width.
        if name not in self.statement.origin.text:
            return self.storage.named_value(name, bits)
        if not opcode.startswith(_READ_SPECIAL_REGISTERS):
            raise Fault(f"{opcode} cannot read the special register {name}; mov and cvt can")
        if bits != width and (name in CLOCKS or (bits != 16 and opcode != "sim.check")):
            raise Fault(f"{name} has {width} bits where {opcode} needs {bits}")
        if name not in CLOCKS:
            return self.storage.named_value(name, bits)
        self._clocks.append((self.storage.scratch(name, bits), name))
        return self._clocks[-1][0]

    def _scalar(self, operand: Operand) -> str:
        if not isinstance(operand, str):
            raise Fault(f"{self.statement.opcode} has a vector, an address or nothing where it needs a plain operand")
        return operand
