"""Counts the PTX instructions of each source line."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from mosaicgpu.nvvm.ptxas import source_files
from mosaicgpu.tools.report.notes import Line


def opcodes_by_line(ptx: str, files: Collection[str]) -> dict[Line, Counter[str]]:
    """What LLVM made of several lines' code belongs to none, and is left out."""
    paths = {number: _known_as(path, files) for number, path in source_files(ptx).items()}
    found, place = defaultdict[Line, Counter[str]](Counter), ("", 0)
    for statement in re.split(r"[;\n]", re.sub(r"//.*", "", ptx)):
        if directive := re.match(r"\s*\.loc\s+(\d+) (\d+)", statement):
            place = paths[directive[1]], int(directive[2])
        elif place[1] and (opcode := re.match(r"[\s{]*(?:@\S+\s+)?([a-z][\w.:]*\w)(\s|$)", statement)):
            found[place][opcode[1]] += 1
    return found


def _known_as(path: str, files: Collection[str]) -> str:
    """PTX has a question mark for each character of a path that ptxas cannot read."""
    pattern = re.compile(".".join(map(re.escape, path.split("?"))), re.S)
    return path if path in files else next(filter(pattern.fullmatch, files), path)
