"""The SVG elements, colours and measures that pictures are made of."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable

GREY = "#747d89"  # It can be read on white and on black.
INK = "#151b23"  # On boxes.
FONTS = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
# In pixels.
PAGE, GAP = 1160, 14
TITLE_FONT, NOTE_FONT, LABEL_FONT, SMALL_FONT = 14, 12, 11, 9


def text_width(characters: int, font: int) -> int:
    return math.ceil(characters * font * 0.605)


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style}>{html.escape(words)}</text>'


def rectangle(x: int, y: int, width: int, height: int) -> str:
    return f"M{x} {y}h{width}v{height}H{x}"


def group(x: int, y: int, parts: Iterable[str]) -> str:
    return "\n".join([f'<g transform="translate({x} {y})">', *parts, "</g>"])
