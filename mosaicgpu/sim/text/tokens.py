"""PTX text without its comments, and a cursor that reads it token by token."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.text.constants import integer_literal
from mosaicgpu.sim.text.syntax import Origin

MAX_CHARACTERS = 1 << 25

# Repetitions are possessive throughout the parser, so that no pattern backtracks over damaged text.
STRING = r'"(?:[^"\\\n]++|\\[^\n])*+"'
NAME = r"(?:[A-Za-z][\w$]*+|[_$%][\w$]++)"

_COMMENT = re.compile(rf'//[^\n]*+|/\*.*?\*/|/\*|{STRING}|"', re.S)
_ASSERTION = re.compile(r"//[ \t]*+(sim\.check\b.*)")
_FOREIGN = re.compile(r"[^\t\n\f\r -~]")
_TOKEN = re.compile(rf"\s*+({STRING}|\d[\w.]*+|[.%]?[\w$]++|\S|)")
_NAME = re.compile(NAME)

Item = TypeVar("Item")


def origin_at(text: str, position: int) -> Origin:
    """The whole line that a position is on."""
    start = text.rfind("\n", 0, position) + 1
    line = text[start : start + 1000].partition("\n")[0]
    return Origin(text.count("\n", 0, start) + 1, _FOREIGN.sub(lambda match: ascii(match[0])[1:-1], line))


def without_comments(ptx: str) -> str:
    """The text with the same lines, in which each `// sim.check` has become a statement."""
    if len(ptx) > MAX_CHARACTERS:
        raise origin_at(ptx, MAX_CHARACTERS).refusal(f"the PTX is longer than {MAX_CHARACTERS} characters")
    text = _COMMENT.sub(_replacement, ptx)
    if foreign := _FOREIGN.search(text):
        raise origin_at(text, foreign.start()).refusal(f"the character {foreign[0]!a} may stand only in a comment")
    return text


def _replacement(match: re.Match[str]) -> str:
    found, ptx, start = match[0], match.string, match.start()
    if found.startswith("//"):
        assertion = _ASSERTION.match(found)
        return f"{assertion[1]};" if assertion and not ptx[ptx.rfind("\n", 0, start) + 1 : start].strip() else ""
    if found in ('"', "/*"):
        what = "string" if found == '"' else "comment"
        raise origin_at(ptx, start).refusal(f"a {what} starts here and does not end")
    return found if found[0] == '"' else " " + "\n" * found.count("\n")


class Cursor:
    """A fault is blamed on the line of the last token taken, since that is where a missing one belongs."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0  # The end of the last token taken.
        self._next = self._token_at(0)

    def origin(self) -> Origin:
        return origin_at(self.text, max(self.position - 1, 0))

    def peek(self) -> str:
        """The next token, which is empty at the end of the text."""
        if self._next.pos != self.position:
            self._next = self._token_at(self.position)
        return self._next[1]

    def take(self) -> str:
        if token := self.peek():
            self.position = self._next.end()
        return token

    def accept(self, *choices: str) -> str | None:
        return self.take() if self.peek() in choices else None

    def expect(self, *choices: str) -> str:
        if self.peek() not in choices:
            raise self.missing(" or ".join(f"'{choice}'" for choice in choices))
        return self.take()

    def match(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        match = pattern.match(self.text, self.position)
        if match is None:
            raise self.missing(what)
        self.position = match.end()
        return match

    def name(self) -> str:
        if not _NAME.fullmatch(self.peek()):
            raise self.missing("a name")
        return self.take()

    def string(self) -> str:
        if not self.peek().startswith('"'):
            raise self.missing("a string")
        return self.take()

    def number(self, least: int = 0, bits: int = 32) -> int:
        if not self.peek()[:1].isdigit():
            raise self.missing("a number")
        token = self.take()
        value = integer_literal(token)
        if value is None or not least <= value < 1 << bits:
            raise Fault(f"{token} is not a whole number from {least} to {(1 << bits) - 1}")
        return value

    def separated(self, read: Callable[[], Item]) -> list[Item]:
        """One or more items with commas between them."""
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    def missing(self, what: str) -> Fault:
        if not (token := self.peek()):
            return Fault(f"the PTX ends where it needs {what}")
        elsewhere = f" on PTX line {origin_at(self.text, self._next.start(1)).line}" if "\n" in self._next[0] else ""
        return Fault(f"expected {what}, but found '{token}'{elsewhere}")

    def _token_at(self, position: int) -> re.Match[str]:
        match = _TOKEN.match(self.text, position)
        assert match is not None  # The pattern also matches nothing.
        return match
