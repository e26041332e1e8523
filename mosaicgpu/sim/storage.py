"""Gives every variable an address, and every register, constant and address a slot in the register file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import numpy as np

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import UNSIGNED, WARP_SIZE, Array, poisoned_register, splat
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.memory import buffer_address
from mosaicgpu.sim.special_registers import SPECIAL_REGISTERS, Reader
from mosaicgpu.sim.text.syntax import Module, Scope, Variable


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Storage:
    """Since constants have slots too, an instruction reads all its operands in the same way."""

    def __init__(self, module: Module) -> None:
        self.initial_registers: list[Array] = []
        self.special_registers: list[tuple[int, Callable[[Warp], Array]]] = []
        self.register_kinds: dict[int, str] = {}  # "f", "s" or "u", for the slots of registers declared as such.
        self._slots: dict[Hashable, int] = {}
        self._registers: dict[Scope, dict[str, tuple[int, int] | None]] = defaultdict(dict)  # Every look-up so far.
        self._poison = {bits: poisoned_register(bits) for bits in UNSIGNED}

        self.variables = {variable.name: variable for variable in (*module.variables, *module.parameters)}
        self.addresses: dict[str, int] = {}
        self.parameter_bytes = self._pack(module.parameters)
        self.local_bytes = _round_up(self._pack(v for v in module.variables if v.space == "local"), 16)
        shared = [variable for variable in module.variables if variable.space == "shared"]
        dynamic = [variable for variable in shared if variable.external]
        static_bytes = self._pack(variable for variable in shared if not variable.external)
        self.dynamic_shared_start = _round_up(static_bytes, max((v.alignment for v in dynamic), default=1))
        self.addresses.update((variable.name, self.dynamic_shared_start) for variable in dynamic)
        self.globals = [variable for variable in module.variables if variable.space in ("global", "const")]
        self.addresses.update((variable.name, buffer_address(i)) for i, variable in enumerate(self.globals))
        self.globals = [self._with_addresses(variable) for variable in self.globals]

    def register(self, name: str, scope: Scope) -> tuple[int, int] | None:
        """The slot and width of a declared register."""
        known = self._registers[scope]
        if name not in known:
            if name[:1] in "-0123456789":  # A literal, which no scope need be asked about.
                known[name] = None
            elif (declared := scope.register_type(name)) is not None:
                bits, kind = declared
                if bits not in self._poison:
                    raise Fault(f"{name} has {bits} bits, and the simulator has no instruction on such registers")
                if kind in "fsu":
                    self.register_kinds[len(self.initial_registers)] = kind
                known[name] = len(self.initial_registers), bits
                self.initial_registers.append(self._poison[bits])
            else:
                known[name] = None if scope.parent is None else self.register(name, scope.parent)
        return known[name]

    def scratch(self, key: Hashable, bits: int) -> int:
        if key not in self._slots:
            self._slots[key] = len(self.initial_registers)
            self.initial_registers.append(self._poison[bits])
        return self._slots[key]

    def constant(self, value: int, bits: int) -> int:
        fresh = (value, bits) not in self._slots
        slot = self.scratch((value, bits), bits)
        if fresh:
            self.initial_registers[slot] = splat(value, bits)
        return slot

    def named_value(self, name: str, bits: int, offset: int = 0) -> int:
        """The slot of a special register, or of a variable's address in its own space plus an offset."""
        if name in SPECIAL_REGISTERS:
            return self._special(name, bits, SPECIAL_REGISTERS[name])
        if name not in self.addresses:
            raise Fault(f"{name} is not a declared register or variable, nor a special register that is simulated")
        address = self.addresses[name] + offset
        if self.variables[name].space == "shared":
            return self._special(f"{name}+{offset}", bits, lambda warp: (warp.block.shared.base + address) % (1 << 64))
        return self.constant(address, bits)

    def _special(self, name: str, bits: int, read: Reader) -> int:
        fresh = (name, bits) not in self._slots
        slot = self.scratch((name, bits), bits)
        if fresh:
            self.special_registers.append((slot, lambda warp: np.full(WARP_SIZE, read(warp)).astype(UNSIGNED[bits])))
        return slot

    def _with_addresses(self, variable: Variable) -> Variable:
        if not variable.pointers:
            return variable
        initial = bytearray(variable.initial)
        for pointer in variable.pointers:
            address = self.addresses[pointer.target] + pointer.addend
            for offset, byte in enumerate(pointer.bytes, pointer.offset):
                initial[offset] = address >> 8 * byte & 0xFF
        return replace(variable, initial=bytes(initial))

    def _pack(self, variables: Iterable[Variable]) -> int:
        end = 0
        for variable in variables:
            self.addresses[variable.name] = _round_up(end, variable.alignment)
            end = self.addresses[variable.name] + variable.size
        return end
