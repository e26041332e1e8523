"""The directives that declare no storage: the header, launch bounds and debugging information."""

from __future__ import annotations

import math
import os
import re

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.memory import MAX_CLUSTER_BLOCKS
from mosaicgpu.sim.text.syntax import Module
from mosaicgpu.sim.text.tokens import NAME, STRING, Cursor

_VERSION = re.compile(r"\s++(\d{1,2}\.\d)(?![\w.])")
_TARGET = re.compile(r"(?:sm|compute)_(\d{2,3})[af]?")
_TARGET_OPTIONS = ("debug", "texmode_unified", "texmode_independent")
# The version of PTX that first had each architecture.
_FIRST_VERSION = {
    **dict.fromkeys((20, 30, 32, 35, 37, 50, 52, 53, 60, 61, 62), 2.0),
    **{70: 6.0, 72: 6.1, 75: 6.3, 80: 7.0, 86: 7.1, 87: 7.4, 88: 7.3, 89: 7.8, 90: 7.8},
    **{100: 8.6, 101: 8.6, 103: 8.8, 110: 9.0, 120: 8.7, 121: 8.8},
}

# How many numbers each directive of an entry takes at most.
_ENTRY_DIRECTIVES = {
    **dict.fromkeys((".maxntid", ".reqntid", ".reqnctapercluster"), 3),
    **dict.fromkeys((".minnctapersm", ".maxnreg", ".maxclusterrank"), 1),
    ".explicitcluster": 0,
}
_MAX_PRODUCT = {".reqntid": 1024, ".reqnctapercluster": MAX_CLUSTER_BLOCKS}
_EXCLUSIVE = (("maxntid", "reqntid"), ("reqnctapercluster", "maxclusterrank"))

_FILE = re.compile(rf"\.file\s++(\d{{1,10}})((?:\s*+{STRING})++)")
_ESCAPE = re.compile(r"\\(?:([0-3]?[0-7]{1,2})|(.))")
_CONTROL_CHARACTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_DATUM = rf"(?:-?(?:0[xX][0-9a-fA-F]++|\d++)|\.?{NAME}(?:\s*+[-+]\s*+(?:\d\w*+|{NAME}))?)(?![\w$.])"
_SECTION_DATA = re.compile(rf"(?:\s*+(?:{NAME}\s*+:|\.b(?:8|16|32|64)[ \t]++{_DATUM}(?:\s*+,\s*+{_DATUM})*+))*+")
_SECTION_NAME = re.compile(rf"\s*+\.{NAME}")


def read_header(cursor: Cursor, module: Module) -> None:
    if cursor.take() != ".version":
        raise Fault("the PTX must start with .version")
    version = float(cursor.match(_VERSION, "a version such as 8.7")[1])
    if cursor.take() != ".target":
        raise Fault(".target must follow .version")
    module.target = cursor.name()
    target = _TARGET.fullmatch(module.target)
    if target is None or int(target[1]) not in _FIRST_VERSION:
        raise Fault(f"unknown target {module.target}")
    module.architecture = int(target[1])
    if version < _FIRST_VERSION[module.architecture]:
        raise Fault(f"PTX of .version {version} has no target {module.target}")
    while cursor.accept(","):
        cursor.expect(*_TARGET_OPTIONS)
    if cursor.accept(".address_size") and cursor.number() != 64:
        raise Fault("the simulator needs .address_size 64")


def read_entry_directives(cursor: Cursor) -> dict[str, tuple[int, ...]]:
    directives: dict[str, tuple[int, ...]] = {}
    while cursor.peek().startswith("."):
        name = cursor.take()
        if name == ".pragma":
            skip_pragma(cursor)
            continue
        if name not in _ENTRY_DIRECTIVES:
            raise Fault(f"unknown directive {name} before the entry's opening brace")
        most = _ENTRY_DIRECTIVES[name]
        directives[name[1:]] = values = tuple(cursor.separated(lambda: cursor.number(1))) if most else ()
        if len(values) > most:
            raise Fault(f"{name} has {len(values)} numbers, and takes at most {most}")
        if name in _MAX_PRODUCT and math.prod(values) > _MAX_PRODUCT[name]:
            raise Fault(f"{name} asks for {math.prod(values)}, and the limit is {_MAX_PRODUCT[name]}")
        for first, second in _EXCLUSIVE:
            if first in directives and second in directives:
                raise Fault(f".{first} cannot go with .{second}")
    return directives


def skip_pragma(cursor: Cursor) -> None:
    cursor.separated(cursor.string)
    cursor.expect(";")


def skip_section(cursor: Cursor) -> None:
    cursor.match(_SECTION_NAME, "the name of a section")
    cursor.expect("{")
    cursor.match(_SECTION_DATA, "data")
    if cursor.take() != "}":
        raise Fault("a .section holds labels and lists of .b8, .b16, .b32 or .b64, and ends with '}'")


def read_file_number(cursor: Cursor) -> int:
    """Reads what follows `.file`. The name is known already, from `file_names`."""
    number = cursor.number()
    cursor.string()
    if cursor.peek().startswith('"'):
        cursor.take()
    if cursor.accept(","):  # The time of the last change, then the size.
        cursor.number(bits=64)
        if cursor.accept(","):
            cursor.number(bits=64)
    return number


def file_names(text: str) -> dict[int, str]:
    """These are found first, since compilers put `.file` after the `.loc` lines that refer to it."""
    return {int(number): _file_name(strings) for number, strings in _FILE.findall(text)}


def _file_name(strings: str) -> str:
    """LLVM writes a name's bytes with C escapes, and may give the directory as a string of its own."""
    parts = (_ESCAPE.sub(_unescaped, string[1:-1]) for string in re.findall(STRING, strings)[:2])
    return os.path.join(*(os.fsdecode(part.encode("latin-1")) for part in parts))


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return _CONTROL_CHARACTERS.get(escape[2], escape[2])
    return chr(int(escape[1], 8) or ord("?"))  # No path holds a zero.
