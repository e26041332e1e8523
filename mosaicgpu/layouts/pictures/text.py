"""Draws a grid in ASCII."""

from __future__ import annotations

from collections.abc import Callable

from mosaicgpu.layouts.pictures.grid import Box, Grid, fitting

LINE_LENGTH = 120


def to_text(grid: Grid) -> str:
    """One table with all labels, or where its rows would not fit a line, a table for each label."""

    def joined(box: Box) -> str:
        return ":".join(grid.prefixed(box))

    has_marks = any(box.marked for box in grid.boxes.values())
    notes = [*grid.notes, *["Marked boxes have a *."] * has_marks]
    rows, columns = grid.size
    if rows == 1 or columns <= _room(grid, joined):
        return "\n".join([grid.title, grid.key, *notes, *_tables(grid, joined, "")])
    lines = [grid.title, *notes]
    for position, field in enumerate(grid.labels):
        lines += _tables(grid, _only_label(position), f" {field.name}")
    return "\n".join(lines)


def _only_label(position: int) -> Callable[[Box], str]:
    return lambda box: box.labels[position]


def _entry(box: Box, label: Callable[[Box], str]) -> str:
    return "*" * bool(box.marked) + label(box)


def _widths(grid: Grid, label: Callable[[Box], str]) -> tuple[int, int]:
    """Those of the rows' indices, and of a column."""
    last_row, last_column = ["", "", *(str(axis[-1].start) for axis in grid.spans)][-2:]
    return len(last_row), max(len(last_column), *(len(_entry(box, label)) for box in grid.boxes.values()))


def _room(grid: Grid, label: Callable[[Box], str]) -> int:
    margin, width = _widths(grid, label)
    return (LINE_LENGTH - margin - 2) // (width + 1)


def _tables(grid: Grid, label: Callable[[Box], str], caption: str) -> list[str]:
    (rows, columns), (margin, width) = grid.size, _widths(grid, label)

    def line(index: int | None, rule: str, entries: list[str]) -> str:
        return f"{'' if index is None else index:>{margin}} {rule}" + "".join(f" {e:>{width}}" for e in entries)

    lines = []
    for panel in grid.panels(rows, fitting(columns, _room(grid, label))):
        lines.append("")
        if grid.spans:
            lines += [panel.heading + caption, line(None, " ", list(map(str, panel.columns)))]
        for index, boxes in zip(panel.rows, panel.boxes, strict=True):
            lines.append(line(index, "|", [_entry(box, label) for box in boxes]))
    return lines
