"""Error types, and the source locations that they quote."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any


def source_lines(file: str) -> list[str]:
    """No lines, unless they can be read. Dialect text can name any path, and a device or a pipe may never end."""
    return [] if os.path.exists(file) and not os.path.isfile(file) else linecache.getlines(file)


@dataclass(frozen=True)
class Location:
    """A span of one source line. `line` counts from 1; columns count UTF-8 bytes from 0, as Python's do."""

    file: str
    line: int
    column: int | None = None
    end_column: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def excerpt(self) -> str:
        """The place, then the line itself with the span underlined, as far as the source can be read."""
        whole = source_lines(self.file)
        source = whole[self.line - 1].rstrip() if 0 < self.line <= len(whole) else ""
        shown = source.lstrip()
        if not shown:
            return f"  at {self}"
        lines = [f"  at {self}", f"    {shown}"]
        if self.column is not None:
            raw, indent = source.encode(), len(source) - len(shown)
            start = max(len(raw[: self.column].decode(errors="ignore")) - indent, 0)
            end = len(raw[: self.end_column].decode(errors="ignore")) - indent
            if 0 < end - start < len(shown):
                lines.append("    " + " " * start + "^" * (end - start))
        return "\n".join(lines)


_PLUMBING = frozenset({"mosaicgpu", "jax", "jaxlib", "contextlib", "functools", "dataclasses"})


def author_frame(*, library: bool = False) -> FrameType | None:
    """The innermost frame outside mosaicgpu and JAX. With `library`, the kernel library counts as an author."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_authors(frame, library):
        frame = frame.f_back
    return frame


def _is_authors(frame: FrameType, library: bool) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.partition(".")[0] not in _PLUMBING or (library and module.startswith("mosaicgpu.kernels."))


def location_of(error: BaseException) -> Location | None:
    """The author's expression that another library's error came out of."""
    location, entry = None, error.__traceback__
    while entry is not None:
        if _is_authors(entry.tb_frame, library=False):
            location = _locate(entry.tb_frame.f_code, entry.tb_frame.f_code.co_filename, entry.tb_lasti)
        entry = entry.tb_next
    return location


def author_location(*, library: bool = False) -> Location | None:
    """The expression that `author_frame` is evaluating."""
    frame = author_frame(library=library)
    return None if frame is None else _locate(frame.f_code, frame.f_code.co_filename, frame.f_lasti)


@functools.lru_cache(maxsize=4096)
def _locate(code: CodeType, file: str, offset: int) -> Location:
    # Code objects from different files can compare equal, so the file is part of the key.
    line, end_line, column, end_column = next(itertools.islice(code.co_positions(), offset // 2, None))
    if line is None or line != end_line:
        return Location(file, line or code.co_firstlineno)
    return Location(file, line, column, end_column)


class KernelError(Exception):
    """The base of every mosaicgpu error.

    Attributes:
        message: What was found.
        location: The author's line. Left out, it is the line of theirs that is running.
        related: Other lines that play a part, each with a caption.
        hint: What to write instead.
    """

    message: str
    location: Location | None
    related: tuple[tuple[str, Location | None], ...]
    hint: str | None

    def __init__(
        self,
        message: str,
        location: Location | None = None,
        *,
        related: Sequence[tuple[str, Location | None]] = (),
        hint: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location or (None if isinstance(self, SimulationError) else author_location())
        self.related = tuple(related)
        self.hint = hint

    def __str__(self) -> str:
        parts = [self.message]
        if self.location is not None:
            parts.append(self.location.excerpt())
        for caption, location in self.related:
            parts.append(caption if location is None else f"{caption}\n{location.excerpt()}")
        if self.hint is not None:
            parts.append(f"Fix: {self.hint}")
        return "\n".join(parts)


class UnknownName(KernelError, AttributeError):
    """An attribute that does not exist, with what to write in its place."""


class KernelWarning(UserWarning):
    """A kernel is legal, but is far slower than it looks or probably does not do what was meant."""


_SHOWN: dict[str, dict[Any, Any]] = {}  # For each file, as Python keeps one for each module to drop repeats.


def warn(message: str, location: Location | None) -> None:
    """Shows a `KernelWarning` at the author's line, which need no longer be on the stack."""
    file, line = ("<unknown>", 0) if location is None else (location.file, location.line)
    warnings.warn_explicit(message, KernelWarning, file, line, registry=_SHOWN.setdefault(file, {}))


class LayoutError(KernelError):
    """A layout or transform is malformed, or does not fit what it is used with."""


class ResourceError(KernelError):
    """A kernel asks for more shared memory, registers, threads or barriers than a block has."""


class TargetError(KernelError):
    """The architecture is unknown, or lacks an operation that the kernel uses."""


class CompileError(KernelError):
    """LLVM or ptxas is missing or failed."""


class SimulationError(KernelError):
    """The simulator found a fault in a kernel, or PTX that it cannot run."""


class RaceError(SimulationError):
    """Two accesses of a simulated kernel, to memory, registers or a barrier, lack the order that they need."""


class DeadlockError(SimulationError):
    """No warp of a simulated kernel can make progress."""
