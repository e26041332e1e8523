"""A parsed PTX module: what was written, with no meaning attached yet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mosaicgpu.errors import Location, SimulationError


@dataclass(frozen=True, slots=True)
class Address:
    """`[base + offset]`, or `[base, {coordinates}]` in a tensor copy."""

    base: str
    offset: int = 0
    coordinates: tuple[str, ...] = ()


@dataclass(frozen=True)
class CallList:
    """`(a, b)`: the results or the arguments of a call."""

    names: tuple[str, ...]


Operand = str | tuple[str, ...] | Address | CallList


class RegisterType(NamedTuple):
    bits: int
    kind: str  # "f", "s" or "u" if instructions of other kinds refuse it.


@dataclass(eq=False)
class Scope:
    """The names declared between a pair of braces."""

    parent: Scope | None = None
    registers: dict[str, RegisterType] = field(default_factory=dict)
    register_ranges: dict[str, tuple[int, RegisterType]] = field(default_factory=dict)  # prefix: (count, type)
    vectors: dict[str, tuple[str, ...]] = field(default_factory=dict)  # "v": ("v.x", "v.y")
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: set[str] = field(default_factory=set)
    call_parameters: set[str] = field(default_factory=set)  # Those of the registers that were declared as `.param`.
    labels: dict[str, int] = field(default_factory=dict)  # name: index of the next statement
    branch_tables: dict[str, list[str]] = field(default_factory=dict)

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def register_type(self, name: str) -> RegisterType | None:
        """The type of a register that this very scope declares."""
        if name in self.registers:
            return self.registers[name]
        prefix = name.rstrip("0123456789")
        declared, index = self.register_ranges.get(prefix), name[len(prefix) :]
        if declared is None or not 1 <= len(index) <= 10 or (index[0] == "0" and index != "0"):
            return None
        return declared[1] if int(index) < declared[0] else None

    def declares(self, name: str) -> bool:
        return (
            name in self.variables
            or name in self.labels
            or name in self.vectors
            or name in self.functions
            or name in self.branch_tables
            or self.register_type(name) is not None
        )

    def variable(self, name: str) -> Variable | None:
        """The variable that a name stands for here."""
        scope = self._owner(name)
        return None if scope is None else scope.variables.get(name)

    def components(self, name: str) -> tuple[str, ...] | None:
        """The registers that make up a vector, if the name stands for one here."""
        scope = self._owner(name)
        return None if scope is None else scope.vectors.get(name)

    def _owner(self, name: str) -> Scope | None:
        return next((scope for scope in self.outwards() if scope.declares(name)), None)


@dataclass(slots=True)
class Origin:
    """Where a statement stands in the PTX, and in the author's source if `.loc` says so."""

    line: int
    text: str
    location: Location | None = None

    def caption(self, message: str) -> str:
        """The message, followed by the PTX line when there is no source line to show."""
        return message if self.location is not None else f"{message}\n{self.quote()}"

    def quote(self) -> str:
        text = " ".join(self.text.split())
        return f"  at PTX line {self.line}: {text if len(text) <= 160 else text[:157] + '...'}"

    def refusal(self, message: str) -> SimulationError:
        """An error about the PTX itself, which is therefore always quoted."""
        if len(message) > 400:  # It repeats a token, which may be of any length.
            message = f"{message[:200]}...{message[-200:]}"
        return SimulationError(f"{message}\n{self.quote()}", self.location)


@dataclass(slots=True)
class Statement:
    opcode: str
    operands: Sequence[Operand]
    guard: str | None  # "%p1" or "!%p1"
    scope: Scope
    origin: Origin


@dataclass(frozen=True)
class Pointer:
    """Some bytes of the address `target + addend`, at an offset in a variable's initial value."""

    offset: int
    target: str
    addend: int
    bytes: range


@dataclass(frozen=True)
class Variable:
    name: str  # Unique in the module: one that repeats a name from another scope has a suffix.
    space: str
    size: int
    alignment: int
    external: bool = False
    initial: bytes = b""
    pointers: tuple[Pointer, ...] = ()


@dataclass
class Module:
    """One entry, with the variables that it can see."""

    name: str = ""
    target: str = "sm_90a"
    architecture: int = 90  # The number in `.target sm_90a`.
    parameters: list[Variable] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    external_functions: set[str] = field(default_factory=set)
    directives: dict[str, tuple[int, ...]] = field(default_factory=dict)  # "maxntid": (384,)
    statements: list[Statement] = field(default_factory=list)
