"""Lays out a page of SVG: a title, notes, a legend and panels.

It has no background, so that it suits any theme, and no style sheet or ids, so that many can stand in one document.
"""

from __future__ import annotations

import html
import textwrap

from mosaicgpu.layouts.pictures.colors import Palette
from mosaicgpu.layouts.pictures.fields import Field, spell
from mosaicgpu.layouts.pictures.grid import Grid, fitting
from mosaicgpu.layouts.pictures.markup import (
    FONTS,
    GAP,
    GREY,
    LABEL_FONT,
    NOTE_FONT,
    PAGE,
    TITLE_FONT,
    group,
    rectangle,
    text,
    text_width,
)
from mosaicgpu.layouts.pictures.svg_panels import HEADER, PanelDrawer

NARROWEST_PAGE, MARGIN, LINE, SWATCH = 560, 8, 17, 24  # In pixels.


def to_svg(grid: Grid) -> str:
    palette = Palette(grid.color)
    drawer = PanelDrawer(grid, palette)
    panels = drawer.panels()
    pitch = max(map(drawer.width, panels))
    across = fitting(len(panels), PAGE // pitch)
    width = max(across * pitch - GAP, NARROWEST_PAGE)

    parts, y = _paragraph(grid.title, TITLE_FONT, width, 0, ' font-weight="bold"')
    notes, y = _paragraph(" ".join([grid.key, *grid.notes]), NOTE_FONT, width, y)
    legend, y = _legend(grid.color, palette, width, y + 8)
    parts += notes + legend
    for first in range(0, len(panels), across):
        y += GAP
        for place, panel in enumerate(panels[first : first + across]):
            parts.append(group(place * pitch + drawer.gutter, y + HEADER, drawer.draw(panel)))
        y += HEADER + len(panels[first].rows) * drawer.box_height

    width, height = width + 2 * MARGIN, y + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'role="img" aria-label="{html.escape(grid.title)}" font-family="{FONTS}" font-size="{LABEL_FONT}" '
        f'fill="{GREY}" style="max-width:100%;height:auto">\n{group(MARGIN, MARGIN, parts)}\n</svg>\n'
    )


def _legend(field: Field, palette: Palette, width: int, y: int) -> tuple[list[str], int]:
    """Each hue's shades beside their values, and the height at which that ends."""
    start = x = text_width(len(field.name), NOTE_FONT) + 10
    parts = [text(0, y + 10, field.name, f' font-size="{NOTE_FONT}"')]
    for family in palette.families():
        values = spell([family.start], most=1, extent=len(family))
        if field.family_name and len(family) == field.family:
            values += f" ({field.family_name} {family.start // field.family})"
        shades = family[:: max(1, len(family) // 4)]
        needed = SWATCH + 5 + text_width(len(values), LABEL_FONT)
        if x + needed > width:
            x, y = start, y + LINE
        for i, value in enumerate(shades):
            step = SWATCH // len(shades)
            parts.append(f'<path d="{rectangle(x + i * step, y, step, 12)}" fill="{palette.color(value)}"/>')
        parts.append(text(x + SWATCH + 5, y + 10, values))
        x += needed + GAP
    return parts, y + 12


def _paragraph(words: str, font: int, width: int, y: int, style: str = "") -> tuple[list[str], int]:
    lines = textwrap.wrap(words, width * 100 // text_width(100, font))
    parts = [text(0, y + i * LINE + font, line, f' font-size="{font}"{style}') for i, line in enumerate(lines)]
    return parts, y + len(lines) * LINE + font - NOTE_FONT
