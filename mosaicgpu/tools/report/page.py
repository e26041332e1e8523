"""A report as HTML."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator

from mosaicgpu.tools.report import text
from mosaicgpu.tools.report.contents import Contents
from mosaicgpu.tools.report.markup import Content, Markup, highlighted, prose, tag
from mosaicgpu.tools.report.memory_map import MemoryMap, Span
from mosaicgpu.tools.report.notes import Instructions, Level, Line, Note
from mosaicgpu.tools.report.style import PAGE_STYLE, STYLE

MOST_DIVISIONS = 32  # Of one span of a map. More stages than this would blur together.

_HEAD = (
    '<!DOCTYPE html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def document(contents: Contents) -> str:
    title = tag("title", "", f"{contents.name} for {contents.target.name}")
    return f"{_HEAD}{_ascii(title)}<style>{PAGE_STYLE}</style><body>{fragment(contents)}</body></html>\n"


def fragment(contents: Contents) -> str:
    return f"<style>{STYLE}</style>{_ascii(tag('div', 'mg-report', _Page(contents).sections()))}"


def _ascii(markup: Markup) -> str:
    """The page then reads the same in whichever encoding it is saved."""
    return markup.html.encode("ascii", "xmlcharrefreplace").decode()


class _Page:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        # A notebook may show many reports, whose anchors must differ.
        self._prefix = "mg" + hashlib.sha256(text.render(contents).encode()).hexdigest()[:8]
        self._notes = defaultdict[Line, list[Note]](list)
        for note in contents.notes:
            self._notes[note.file, note.line].append(note)

    def sections(self) -> Iterator[Content]:
        contents = self._contents
        target = f"{contents.target.name} ({contents.target.family}) · "
        yield tag("header", "", tag("h1", "", contents.name), tag("span", "mg-dim", target, self._link(*contents.line)))
        yield tag("div", "mg-figures", self._figures())
        yield tag("div", "mg-roles", self._roles())
        yield (
            tag("div", "mg-alert", (tag("div", "", prose(line)) for line in a.splitlines())) for a in contents.alerts
        )
        yield tag("h2", "", "What costs most")
        yield tag("div", "mg-ranking", self._ranking())
        for memory in contents.maps:
            if memory.taken:
                yield tag("h2", "", memory.title, tag("span", "mg-dim", memory.usage)), self._map(memory)
        for file, source in contents.sources.items():
            yield tag("h2", "mg-path", file, [] if source.lines else tag("span", "mg-dim", "no source to read"))
            yield tag("div", "mg-source" + " mg-unread" * (not source.lines), self._source(file))

    def _anchor(self, file: str, line: int) -> str:
        return f"{self._prefix}-{list(self._contents.sources).index(file)}-{line}"

    def _link(self, file: str, line: int, seen_from: str | None = None) -> Markup:
        return tag("a", "", self._contents.place(file, line, seen_from=seen_from), href="#" + self._anchor(file, line))

    def _figures(self) -> Iterator[Markup]:
        for label, value, detail, alarming in self._contents.figures:
            parts = tag("span", "mg-dim", label), tag("b", "", _times(value)), tag("span", "mg-dim", detail)
            yield tag("div", "mg-costly" * alarming, parts)

    def _roles(self) -> Iterator[Markup]:
        for name, warps, registers in self._contents.roles:
            yield tag("div", "", tag("span", "mg-dim", "Role "), tag("code", "", name), f" {warps} · {registers}")

    def _ranking(self) -> Iterator[Markup]:
        ranked = self._contents.costliest
        if not ranked:
            yield tag("p", "mg-dim", "No line has a flag that costs time.")
        for note in ranked:
            bar = tag("i", "", style=f"width:{note.weight / ranked[0].weight:.1%}")
            meter = tag("span", f"mg-meter mg-{note.level.name.lower()}", bar)
            yield tag("div", "", self._link(note.file, note.line), meter, tag("span", "", _headline(note)))

    def _map(self, memory: MemoryMap) -> Iterator[Markup]:
        yield tag("div", "mg-bar", map(_segment, memory.spans))
        titles = zip(("", "mg-count", "mg-count", "", ""), ("Name", "Start", "Size", "Holds", "From"), strict=True)
        head = tag("div", "mg-dim", (tag("span", classes, title) for classes, title in titles))
        yield tag("div", "mg-spans", head, map(self._span, memory.rows()))

    def _span(self, span: Span) -> Markup:
        name = tag("code", "", span.name) if span.name else span.kind
        return tag(
            "div",
            "mg-dim" * (not span.name),
            tag("span", "", tag("i", f"mg-swatch mg-{span.kind}"), name),
            (tag("span", "mg-count", f"{number:,}") for number in (span.start, span.size)),
            tag("span", "", _times(span.description)),
            tag("span", "", self._link(*span.line) if span.line else []),
        )

    def _source(self, file: str) -> Iterator[Markup]:
        source = self._contents.sources[file]
        coloured = dict(enumerate(highlighted(source.lines[: source.used[-1]]), 1))
        legend = "Counts are of one thread's code.", "PTX (click)"
        yield tag("div", "mg-columns mg-dim", (tag("span", "", words) for words in legend))
        for position, passage in enumerate(source.passages()):
            if position:
                yield tag("div", "mg-gap", "⋯")
            for line in passage:
                notes, code = self._notes[file, line], source.text(line)
                level = max((note.level for note in notes), default=Level.PLAIN)
                differ = len({note.setting for note in notes}) > 1  # Otherwise the code around it tells.
                indent = f"--indent:{len(code) - len(code.lstrip())}ch"
                yield tag(
                    "div",
                    f"mg-line mg-{level.name.lower()}" + " mg-noted" * bool(notes),
                    tag("span", "mg-line-number", str(line)),
                    tag("code", "mg-code", coloured.get(line, []), style=indent),
                    tag("div", "mg-notes", (self._note(note, differ) for note in notes)) if notes else [],
                    _opcodes(self._contents.listing.get((file, line), Counter())),
                    id=self._anchor(file, line),
                )

    def _note(self, note: Note, with_setting: bool) -> Markup:
        remarks = (prose(_times(remark)) for remark in note.remarks)
        causes = ((prose(f"after the {c.action} at "), self._link(c.file, c.line, note.file)) for c in note.causes)
        details = *map(_instructions, note.instructions), *(tag("span", "", each) for each in (*remarks, *causes))
        return tag("div", "mg-note", tag("div", "", _headline(note, with_setting)), tag("div", "mg-details", details))


def _headline(note: Note, with_setting: bool = True) -> Iterator[Content]:
    yield tag("b", "", note.title), " ", tag("span", "mg-subject", prose(note.subject)), " "
    yield ((tag("span", f"mg-flag mg-{flag.level.name.lower()}", flag.label), " ") for flag in note.flags)
    yield tag("span", "mg-dim mg-setting", note.setting) if with_setting else []


def _instructions(each: Instructions) -> Markup:
    return tag("code", "", _times(str(each)))


def _segment(span: Span) -> Markup:
    divisions = span.items if span.items <= MOST_DIVISIONS and span.kind != "barrier" else 1
    name = span.name or span.kind
    style, title = f"flex-grow:{span.size};--items:{divisions}", f"{name}: {span.size:,} from {span.start:,}"
    return tag("div", f"mg-{span.kind}", tag("span", "", name), style=style, title=title)


def _opcodes(opcodes: Counter[str]) -> Content:
    rows = (tag("div", "", f"{count:>5} {opcode}") for opcode, count in opcodes.most_common())
    summary = tag("summary", "", f"{opcodes.total():,}", title="PTX instructions of this line")
    return tag("details", "mg-ptx", summary, tag("div", "", rows)) if opcodes else []


def _times(words: str) -> str:
    return words.replace(" x ", " \N{MULTIPLICATION SIGN} ")
