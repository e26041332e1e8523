"""Error types, and the source locations that they quote."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from dataclasses import dataclass

__all__ = [
    "CompileError",
    "DeadlockError",
    "KernelError",
    "LayoutError",
    "Location",
    "ResourceError",
    "SimulationError",
    "TargetError",
]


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
        source = linecache.getline(self.file, self.line).rstrip()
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


class KernelError(Exception):
    """The base of every mosaicgpu error.

    Attributes:
        message: What was found.
        location: The author's line, where there is one.
        related: Other lines that play a part, each with a caption.
        hint: What to write instead.
    """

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
        self.location = location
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


class DeadlockError(SimulationError):
    """No warp of a simulated kernel can make progress."""
