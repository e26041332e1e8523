"""The author's source, as far as it can be read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mosaicgpu.errors import source_lines
from mosaicgpu.tools.report.notes import Line

LONGEST_GAP = 8  # Of lines that made no op, and are still shown between two that did.


@dataclass(frozen=True)
class SourceFile:
    lines: Sequence[str]  # None at all for code from `exec`.
    used: Sequence[int]

    def text(self, line: int) -> str:
        return self.lines[line - 1] if 0 < line <= len(self.lines) else ""

    def passages(self) -> list[range]:
        found: list[range] = []
        for line in self.used:
            joins = found and line - found[-1].stop <= (LONGEST_GAP if self.lines else 0)
            found.append(range(found.pop().start if joins else self._heading(line), line + 1))
        return found

    def _heading(self, line: int) -> int:
        """The `def` above a line if that is near, so that a helper is shown with its name."""
        above = range(line, line - LONGEST_GAP, -1)
        return next((number for number in above if self.text(number).lstrip().startswith(("def ", "@"))), line)


def read_sources(lines: Iterable[Line]) -> dict[str, SourceFile]:
    """In the order in which the files first appear."""
    used = defaultdict[str, set[int]](set)
    for file, line in lines:
        used[file].add(line)
    return {file: SourceFile(_read(file), sorted(numbers)) for file, numbers in used.items()}


def _read(file: str) -> list[str]:
    return [line.rstrip().expandtabs() for line in source_lines(file)]
