"""Splits dialect text into lines of tokens."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

from mosaicgpu.errors import KernelError, Location

T = TypeVar("T")

MAX_TEXT_LENGTH = 32 << 20
MAX_LINE_LENGTH = 1 << 20
MAX_NESTING = 16  # Of the lists in one attribute.

_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf"\s*+(?://.*|({_STRING}|[-#!%^]?[\w.]++(?:(?<=\de)[-+]\d++)?|\S))", re.ASCII)


class Line:
    """The tokens of one line, read from the left. Every construct but a region fits on one."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LINE_LENGTH:
            raise KernelError(f"A line has at most {MAX_LINE_LENGTH:,} characters.")
        self._tokens = [token for token in _TOKEN.findall(text.rstrip()) if token][::-1]
        self._nesting = 0

    @property
    def next(self) -> str:
        """The token to come, or nothing at the end of the line."""
        return self._tokens[-1] if self._tokens else ""

    def take(self, what: str, pattern: str = ".+") -> str:
        if not re.fullmatch(pattern, self.next, re.ASCII):
            self.fail(what)
        return self._tokens.pop()

    def skip(self, token: str) -> bool:
        return self.next == token and bool(self._tokens.pop())

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.skip(token):
                self.fail(f"`{token}`")

    def end(self) -> None:
        if self.next:
            self.fail("the end of the line")

    def integer(self) -> int:
        return int(self.take("an integer", r"-?\d{1,20}"))

    def string(self) -> str:
        try:
            return str(json.loads(self.take("a string", _STRING)))
        except ValueError as error:
            raise KernelError(f"This string is malformed: {error}.") from None

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.skip(","):
            items.append(item())
        return items

    def bracketed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        self.expect(brackets[0])
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise KernelError(f"Brackets nest at most {MAX_NESTING} deep.")
        items = [] if self.next == brackets[1] else self.separated(item)
        self._nesting -= 1
        self.expect(brackets[1])
        return items

    def fail(self, expected: str) -> NoReturn:
        found = repr(self.next[:40]) if self.next else "the end of the line"
        raise KernelError(f"Expected {expected}, but found {found}.")


def numbered_lines(text: str, file: str) -> Iterator[tuple[str, Location]]:
    """Those that are neither empty nor comments."""
    if len(text) > MAX_TEXT_LENGTH:
        raise KernelError(f"Dialect text has at most {MAX_TEXT_LENGTH:,} characters.", Location(file, 1))
    for number, line in enumerate(text.split("\n"), start=1):
        if (stripped := line.strip()) and not stripped.startswith("//"):
            yield stripped, Location(file, number)
