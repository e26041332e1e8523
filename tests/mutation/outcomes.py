"""The terms in which a table says what each mutant must lead to. A line is named by a piece of its text."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

import mosaicgpu as mg
from mosaicgpu.errors import Location


class Source:
    """The files in which a kernel is written."""

    def __init__(self, *paths):
        self._texts = {str(path): "\n".join(map(str.strip, path.read_text().splitlines())) for path in paths}

    def line_of(self, piece):
        """A piece runs on into the next lines, without their indentation, where that makes it unique."""
        lines = [
            Location(file, text.count("\n", 0, found.start()) + 1)
            for file, text in self._texts.items()
            for found in re.finditer(re.escape(piece), text)
        ]
        assert len(lines) == 1, f"{piece!r} is in {', '.join(self._texts)} {len(lines)} times"
        return lines[0]


class Report(NamedTuple):
    """An error of exactly this type, whose first line has these words, and which shows all these source lines."""

    type: type
    words: str
    lines: tuple[str, ...]

    def fits(self, error, source):
        text = str(error)
        shown = {Location(file, int(line)) for file, line in re.findall(r"^  at (.+):(\d+)$", text, re.M)}
        has_lines = {source.line_of(piece) for piece in self.lines} <= shown
        return type(error) is self.type and has_lines and bool(re.search(self.words, text.partition("\n")[0]))


def race(*lines):
    return Report(mg.RaceError, "^race", lines)


def unfenced(*lines):
    return Report(mg.RaceError, r"^missing \w+ fence", lines)


def wrong_phase(*lines):
    return Report(mg.RaceError, "^(over-arrival|skipped phase)", lines)


def wrong_bytes(*lines):
    return Report(mg.SimulationError, "^wrong byte count", lines)


def deadlock(*lines):
    return Report(mg.DeadlockError, "^deadlock", lines)


def fault(words, *lines):
    return Report(mg.SimulationError, words, lines)


def miscounted(line):
    return fault(r"^barrier \d+ is used for \d+ threads while others", line)


class Entry(NamedTuple):
    """What becomes of those mutants of one line whose names fit any of some shell patterns."""

    line: str
    patterns: tuple[str, ...]
    reports: tuple[Report, ...]  # The schedule decides which of them comes first.
    why_harmless: str = ""

    def covers(self, mutant, source):
        fits = any(fnmatchcase(mutant.name, pattern) for pattern in self.patterns)
        return fits and mutant.line == source.line_of(self.line)


def reported(line, patterns, *reports):
    return Entry(line, tuple(patterns.split(" | ")), reports)


def harmless(line, patterns, why):
    return Entry(line, tuple(patterns.split(" | ")), (), why)
