"""What a report says beside a source line."""

from __future__ import annotations

import enum
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from mosaicgpu.errors import Location

ASSUMED_TRIPS = 8  # Of a loop whose bounds are known only when it runs. It serves only to rank.
NAMED_SUBJECTS = 2

Line: TypeAlias = tuple[str, int]


class Instructions(NamedTuple):
    """Like instructions in one thread's code."""

    opcode: str
    repeats: int
    vector_bytes: int | None = None  # What each moves for one thread.
    bank_ways: int | None = None  # The most passes that one request takes, if it is to known shared addresses.

    def __str__(self) -> str:
        return f"{self.repeats} x {self.opcode}" + (f" {self.vector_bytes} B" if self.vector_bytes else "")


class Level(enum.IntEnum):
    PLAIN = 0
    NOTABLE = 1  # It takes time, though it may be the best way.
    COSTLY = 2  # Another layout usually avoids it.


class Flag(NamedTuple):
    level: Level
    label: str


class Cause(NamedTuple):
    """An earlier line that an inserted barrier or fence keeps apart from its own, and what that line does."""

    file: str
    line: int
    action: str


@dataclass(frozen=True)
class Note:
    """Like ops of one line. Each of `roles` has all of `instructions`; with none, the whole block has."""

    kind: str
    subjects: tuple[str, ...]
    instructions: tuple[Instructions, ...]
    way: str | None = None
    inserted: bool = False
    causes: tuple[Cause, ...] = ()
    flags: tuple[Flag, ...] = ()
    remarks: tuple[str, ...] = ()
    cost: float = 0  # Roughly the passes through shared memory that a warp could be spared. It serves only to rank.
    file: str = ""
    line: int = 0
    roles: tuple[str, ...] = ()
    trips: tuple[int | None, ...] = ()  # Of each loop around it.

    @property
    def level(self) -> Level:
        return max((flag.level for flag in self.flags), default=Level.PLAIN)

    @property
    def weight(self) -> float:
        return self.cost * math.prod(ASSUMED_TRIPS if trips is None else trips for trips in self.trips)

    @property
    def title(self) -> str:
        return "TMA" if self.kind == "tma" else self.kind

    @property
    def subject(self) -> str:
        more = len(self.subjects) - NAMED_SUBJECTS
        return ", ".join(self.subjects[:NAMED_SUBJECTS]) + f" and {more} more" * (more > 0)

    @property
    def setting(self) -> str:
        """Who runs it, and how often."""
        known = math.prod(trips for trips in self.trips if trips is not None)
        loops = "in a loop" if None in self.trips else f"{known:,} trips" if self.trips else ""
        roles = f"role{'s' * (len(self.roles) > 1)} {', '.join(self.roles)}" if self.roles else ""
        return "; ".join(part for part in (roles, loops) if part)


def line_of(location: Location | None) -> Line:
    return ("<unknown>", 0) if location is None else (location.file, location.line)


def counted(opcodes: Counter[str], *prefixes: str) -> tuple[Instructions, ...]:
    return tuple(Instructions(opcode, n) for opcode, n in opcodes.items() if opcode.startswith(prefixes))


def summed(instructions: Iterable[Instructions]) -> tuple[Instructions, ...]:
    totals = Counter[Instructions]()
    for each in instructions:
        totals[each._replace(repeats=0)] += each.repeats
    return tuple(each._replace(repeats=total) for each, total in totals.items())


def merged(notes: Iterable[Note]) -> Iterator[Note]:
    """Adds up what a line does many times over, as in an unrolled loop or a scan, then joins roles that do the same."""
    alike = defaultdict[Note, list[Note]](list)
    for note in notes:
        alike[replace(note, subjects=(), instructions=(), causes=(), cost=0)].append(note)
    roles = defaultdict[tuple[Note, bool], list[str]](list)
    for note in map(_added, alike.values()):
        roles[replace(note, roles=()), bool(note.roles)] += note.roles
    return (replace(note, roles=tuple(names)) for (note, _), names in roles.items())


def _added(notes: Sequence[Note]) -> Note:
    return replace(
        notes[0],
        subjects=tuple(dict.fromkeys(subject for note in notes for subject in note.subjects)),
        instructions=summed(each for note in notes for each in note.instructions),
        causes=tuple(dict.fromkeys(cause for note in notes for cause in note.causes)),
        cost=sum(note.cost for note in notes),
    )
