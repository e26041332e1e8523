"""Finds the synchronising instructions of a PTX text."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from mosaicgpu.errors import Location

# Wider than what compilers emit today, so that a new kind of instruction is found, and then lacks a mutation.
_SYNCHRONISES = re.compile(
    r"^(mbarrier|bar|barrier|membar)\.|fence|wait|commit|arrive|dealloc|\.(acquire|release|acq_rel)\b"
)
_FILE = re.compile(r'\.file\s+(\d+) "(.*)"')
_LOCATION = r"\.loc\s+(?P<file>\d+) (?P<line>\d+) (?P<column>\d+)"
_INSTRUCTION = r"(?P<text>(?P<guard>@!?[%\w]+\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>\s[^;\n]*)?;)"
_STATEMENT = re.compile(rf"{_LOCATION}|(?:^|(?<=[;{{]))[ \t]*{_INSTRUCTION}", re.M)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[{]*[\]}])")


class Instruction(NamedTuple):
    guard: str
    opcode: str
    operands: tuple[str, ...]
    span: tuple[int, int] = (0, 0)

    def __str__(self):
        return f"{self.guard}{self.opcode} {', '.join(self.operands)};"


class Site(NamedTuple):
    """One instruction of a source line, with all the copies that inlining and unrolling have made of it."""

    line: Location
    repeat: int  # From 2 on, where one op needs the same instruction again.
    detail: str  # What tells apart the instructions that the compiler puts at the kernel's own line.
    copies: tuple[Instruction, ...]


def synchronising_sites(ptx, shared_buffers=()):
    sites, seen, previous, kernel_line, has_begun = defaultdict(list), Counter(), None, None, False
    for location, instruction in _located_instructions(ptx):
        line = Location(location.file, location.line)
        kernel_line = kernel_line or (line if line.line else None)
        if not _SYNCHRONISES.search(instruction.opcode):
            continue
        has_begun |= line != kernel_line
        detail = "" if line != kernel_line else "at exit" if has_begun else "at entry"
        if location != previous:
            seen, previous = Counter(), location
        if instruction.opcode.startswith("mbarrier.init"):
            detail = f"of {_buffer_at(instruction.operands[0], shared_buffers)}"
        else:
            seen[instruction.opcode] += 1
        sites[line, location.column, instruction.opcode, seen[instruction.opcode], detail].append(instruction)
    return [Site(line, repeat, detail, tuple(copies)) for (line, _, _, repeat, detail), copies in sites.items()]


def _located_instructions(ptx):
    files, location = dict(_FILE.findall(ptx)), Location("", 0)
    for found in _STATEMENT.finditer(ptx):
        if found["file"]:
            location = Location(files[found["file"]], int(found["line"]), int(found["column"]))
        else:
            operands = filter(None, map(str.strip, _COMMA_OUTSIDE_BRACKETS.split(found["operands"] or "")))
            yield location, Instruction(found["guard"] or "", found["opcode"], tuple(operands), found.span("text"))


def _buffer_at(address, shared_buffers):
    offset = int(re.fullmatch(r"\[shared_memory\+?(\d*)\]", address)[1] or 0)
    return next(buffer["name"] for buffer in shared_buffers if 0 <= offset - buffer["offset"] < buffer["size"])
