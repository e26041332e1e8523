"""Counts the PTX instructions of each source line."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from mosaicgpu.tools.report.notes import Line

_FILE = re.compile(r'^\s*\.file\s+(\d+) "(.*)"', re.M)


def opcodes_by_line(ptx: str, files: Collection[str]) -> dict[Line, Counter[str]]:
    """What LLVM made of several lines' code belongs to none, and is left out."""
    paths = {number: _path(spelled, files) for number, spelled in _FILE.findall(ptx)}
    found, place = defaultdict[Line, Counter[str]](Counter), ("", 0)
    for statement in re.split(r"[;\n]", re.sub(r"//.*", "", ptx)):
        if directive := re.match(r"\s*\.loc\s+(\d+) (\d+)", statement):
            place = paths[directive[1]], int(directive[2])
        elif place[1] and (opcode := re.match(r"[\s{]*(?:@\S+\s+)?([a-z][\w.:]*\w)(\s|$)", statement)):
            found[place][opcode[1]] += 1
    return found


def _path(spelled: str, files: Collection[str]) -> str:
    """PTX has a question mark for each character of a path that ptxas cannot read, and escapes for those past ASCII."""
    path = spelled.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
    pattern = re.compile(".".join(map(re.escape, path.split("?"))), re.S)
    return path if path in files else next(filter(pattern.fullmatch, files), path)
