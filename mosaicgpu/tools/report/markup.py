"""Builds HTML in which every string is text, unless it was built here."""

from __future__ import annotations

import html
import keyword
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mosaicgpu.tools.text import printable

_TOKENS = re.compile(
    r"(?P<comment>#.*)"
    r"|(?P<string>\"\"\"(?s:.*?)\"\"\"|'''(?s:.*?)'''|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*')"
    rf"|(?P<keyword>\b(?:{'|'.join(keyword.kwlist)})\b|@[a-z][\w.]*)"
    r"|(?P<number>\b\d[\w.]*)"
    r"|\w+|(?s:.)"
)


@dataclass(frozen=True)
class Markup:
    html: str


Content: TypeAlias = "str | Markup | Iterable[Content]"


def tag(name: str, classes: str = "", *children: Content, **attributes: str) -> Markup:
    listed = "".join(f' {key}="{_html(value)}"' for key, value in {"class": classes, **attributes}.items() if value)
    return Markup(f"<{name}{listed}>{_html(children)}</{name}>")


def _html(content: Content) -> str:
    if isinstance(content, str):
        return html.escape(printable(content))
    return content.html if isinstance(content, Markup) else "".join(map(_html, content))


def prose(text: str) -> Iterator[Content]:
    """Sets what stands between backticks as code."""
    return (tag("code", "", part) if i % 2 else part for i, part in enumerate(re.split(r"`([^`]*)`", text)))


def highlighted(lines: Sequence[str]) -> list[list[Content]]:
    """Python source in colours, line by line. It need not be valid, since a file can change after it is imported."""
    coloured: list[list[Content]] = [[]]
    for token in _TOKENS.finditer("\n".join(lines)):
        for position, piece in enumerate(token[0].split("\n")):
            coloured += [[]] if position else []
            coloured[-1].append(tag("span", f"mg-{token.lastgroup}", piece) if token.lastgroup else piece)
    return coloured
