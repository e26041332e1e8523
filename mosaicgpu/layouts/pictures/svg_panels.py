"""Draws the boxes of a grid, with their labels and axes, as SVG."""

from __future__ import annotations

import itertools

from mosaicgpu.integers import ceil_div
from mosaicgpu.layouts.pictures.colors import Palette
from mosaicgpu.layouts.pictures.grid import Box, Grid, Panel, fitting
from mosaicgpu.layouts.pictures.markup import GAP, GREY, INK, LABEL_FONT, PAGE, SMALL_FONT, rectangle, text, text_width

ELEMENT, WIDEST_BOX, TALLEST_BOX = 20, 160, 48  # In pixels.
HEADER = 32  # The height of a panel's heading and of the indices of its columns.


class PanelDrawer:
    """Sizes the boxes to their labels, and draws panels with the first box at the origin."""

    def __init__(self, grid: Grid, palette: Palette) -> None:
        self.grid, self.palette = grid, palette
        self.fonts = [LABEL_FONT] + [SMALL_FONT] * (len(grid.labels) - 1)
        longest = (max(map(len, labels)) for labels in zip(*map(grid.prefixed, grid.boxes.values()), strict=True))
        self.label_widths = [text_width(length, font) + 5 for length, font in zip(longest, self.fonts, strict=True)]
        last_row, last_column = [0, 0, *(len(str(axis[-1].start)) for axis in grid.spans)][-2:]
        self.gutter = text_width(last_row, SMALL_FONT) + 5 * bool(last_row)

        (rows, columns), (tall, wide) = grid.size, grid.box_shape
        self.side_by_side = columns <= 8 and tall == 1 and rows > 1
        for_labels = sum(self.label_widths) + 4 if self.side_by_side else max(self.label_widths) + 2
        for_elements = min(wide * ELEMENT, WIDEST_BOX, (PAGE - self.gutter - GAP) // columns)
        self.box_width = max(for_labels, for_elements, text_width(last_column, SMALL_FONT) + 6)
        stacked = LABEL_FONT if self.side_by_side else sum(self.fonts) + len(self.fonts)
        self.box_height = max(stacked + 7, min(tall * ELEMENT, TALLEST_BOX))

    def panels(self) -> list[Panel]:
        """A long row folds into lines, and a tall, narrow matrix into as many as four columns."""
        rows, columns = self.grid.size
        if rows == 1:
            return list(self.grid.panels(1, fitting(columns, (PAGE - self.gutter - GAP) // self.box_width)))
        whole = list(self.grid.panels(rows, columns))
        folds = fitting(4, min(PAGE // self.width(whole[0]) // len(whole), rows // 16))
        return list(self.grid.panels(ceil_div(rows, folds), columns))

    def width(self, panel: Panel) -> int:
        boxes = len(panel.columns) * self.box_width
        return self.gutter + max(boxes, text_width(len(panel.heading), LABEL_FONT)) + GAP

    def draw(self, panel: Panel) -> list[str]:
        boxes = [
            (column * self.box_width, row * self.box_height, box)
            for row, in_row in enumerate(panel.boxes)
            for column, box in enumerate(in_row)
        ]
        parts = [text(0, -20, panel.heading), *self._axes(panel), "".join(itertools.starmap(self._box, boxes))]
        for faded, position in itertools.product((False, True), range(len(self.fonts))):
            labels = [self._label(x, y, box, position) for x, y, box in boxes if (box.marked is False) == faded]
            if labels:
                style = f'fill="{GREY if faded else INK}" font-size="{self.fonts[position]}" text-anchor="middle"'
                bold = ' font-weight="bold"' * (position == 0 and not faded)
                parts.append(f'<g {style}{bold} pointer-events="none">{"".join(labels)}</g>')
        return parts

    def _axes(self, panel: Panel) -> list[str]:
        """An index stands at the middle of a box of one element, and else at the start."""
        tall, wide = self.grid.box_shape
        x, anchor = (self.box_width // 2, "middle") if wide == 1 else (1, "start")
        y = self.box_height // 2 + 2 if tall == 1 else SMALL_FONT
        columns = (text(x + i * self.box_width, -5, str(n)) for i, n in enumerate(panel.columns) if n is not None)
        rows = (text(-5, y + i * self.box_height, str(n)) for i, n in enumerate(panel.rows) if n is not None)
        return [
            f'<g font-size="{SMALL_FONT}" text-anchor="{side}">{"".join(indices)}</g>'
            for side, indices in ((anchor, columns), ("end", rows))
        ]

    def _box(self, x: int, y: int, box: Box) -> str:
        outline = rectangle(x, y, self.box_width - 1, self.box_height - 1)
        style = f'fill="{self.palette.color(box.color)}"' + ' fill-opacity=".14"' * (box.marked is False)
        return f'<path d="{outline}" {style}><title>{box.description}</title></path>'

    def _label(self, x: int, y: int, box: Box, position: int) -> str:
        x, y = x + self.box_width // 2, y + self.box_height // 2
        if self.side_by_side:
            widths = self.label_widths
            x, y = x + sum(widths[:position]) + (widths[position] - sum(widths)) // 2, y + 3
        else:
            y += sum(self.fonts[: position + 1]) + position - (sum(self.fonts) + len(self.fonts)) // 2 - 2
        return text(x, y, self.grid.prefixed(box)[position])
