"""A parsed PTX module: what was written, with no meaning attached yet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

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


@dataclass(eq=False)
class Scope:
    """The names declared between a pair of braces."""

    parent: Scope | None = None
    registers: dict[str, int] = field(default_factory=dict)  # name: bits
    register_ranges: dict[str, tuple[int, int]] = field(default_factory=dict)  # prefix: (count, bits)
    call_parameters: set[str] = field(default_factory=set)  # Those of the registers that were declared as `.param`.
    labels: dict[str, int] = field(default_factory=dict)  # name: index of the next statement
    branch_tables: dict[str, list[str]] = field(default_factory=dict)

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def register_bits(self, name: str) -> int | None:
        """The width of a register that this very scope declares."""
        if name in self.registers:
            return self.registers[name]
        for split in range(len(name.rstrip("0123456789")), len(name)):
            declared = self.register_ranges.get(name[:split])
            if declared is not None and int(name[split:]) < declared[0]:
                return declared[1]
        return None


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
        return SimulationError(f"{message}\n{self.quote()}", self.location)


@dataclass(slots=True)
class Statement:
    opcode: str
    operands: Sequence[Operand]
    guard: str | None  # "%p1" or "!%p1"
    scope: Scope
    origin: Origin


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    size: int
    alignment: int
    external: bool = False
    initial: bytes = b""


@dataclass
class Module:
    """One entry, with the variables that it can see."""

    name: str = ""
    architecture: int = 90  # The number in `.target sm_90a`.
    parameters: list[Variable] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    external_functions: set[str] = field(default_factory=set)
    directives: dict[str, tuple[int, ...]] = field(default_factory=dict)  # "maxntid": (384,)
    statements: list[Statement] = field(default_factory=list)
