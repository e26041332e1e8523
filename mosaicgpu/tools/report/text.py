"""A report as plain text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from mosaicgpu.tools.report.contents import Contents
from mosaicgpu.tools.report.memory_map import MemoryMap
from mosaicgpu.tools.report.notes import Level, Note
from mosaicgpu.tools.text import printable, table

_MARKS = {Level.PLAIN: "  ", Level.NOTABLE: " !", Level.COSTLY: "!!"}


def render(contents: Contents) -> str:
    sections = [
        [
            f"Kernel `{contents.name}` for {contents.target.name}, at {contents.place(*contents.line)}",
            *_figures(contents),
        ],
        [f"{_MARKS[Level.COSTLY]} {line}" for alert in contents.alerts for line in alert.splitlines()],
        _titled("Roles", table(contents.roles)),
        _titled("What costs most", table([(contents.place(n.file, n.line), _headline(n)) for n in contents.costliest])),
        *(_titled(f"{each.title}: {each.usage}", _map(contents, each)) for each in contents.maps if each.taken),
        *(_titled(file, list(_lines(contents, file))) for file in contents.sources),
    ]
    return "\n\n".join("\n".join(map(printable, section)) for section in sections if section)


def _titled(title: str, lines: Sequence[str]) -> list[str]:
    return [title, *lines] if lines else []


def _figures(contents: Contents) -> list[str]:
    return table([(f.label, f.value + f" ({f.detail})" * bool(f.detail)) for f in contents.figures])


def _map(contents: Contents, memory: MemoryMap) -> list[str]:
    rows = [
        (f"{s.start:,}", f"{s.size:,}", s.kind, s.name, s.description, contents.place(*s.line) if s.line else "")
        for s in memory.rows()
    ]
    return table([("start", "size", "kind", "name", "holds", "from"), *rows], numbers=2)


def _headline(note: Note) -> str:
    labels = ", ".join(flag.label for flag in note.flags)
    return (
        f"{note.title} {note.subject}".strip()
        + f": {labels}" * bool(labels)
        + f" ({note.setting})" * bool(note.setting)
    )


def _lines(contents: Contents, file: str) -> Iterator[str]:
    for line, notes in itertools.groupby((note for note in contents.notes if note.file == file), lambda n: n.line):
        yield f"{line:>5} | {contents.sources[file].text(line).strip()}".rstrip()
        for note in notes:
            yield f"     {_MARKS[note.level]} {_headline(note)}"
            instructions = ", ".join(map(str, note.instructions))
            causes = (f"after the {c.action} at {contents.place(c.file, c.line, seen_from=file)}" for c in note.causes)
            yield from (f"          {detail}" for detail in (instructions, *note.remarks, *causes) if detail)
