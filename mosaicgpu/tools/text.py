"""Tables for a terminal, in which an author's text stays text."""

from __future__ import annotations

from collections.abc import Sequence


def printable(text: str) -> str:
    """Spells out control characters, which could move a terminal's cursor or reverse the text around them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[str]], numbers: int = 0) -> list[str]:
    """The first columns hold `numbers`, and are set to the right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ((c.rjust(widths[i]) if i < numbers else c.ljust(widths[i]) for i, c in enumerate(row)) for row in rows)
    return ["  ".join(["", *row]).rstrip() for row in cells]
