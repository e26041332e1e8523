"""A static report of one compiled kernel, as text and as a page."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mosaicgpu.errors import KernelError
from mosaicgpu.runtime.compiled import CompiledKernel
from mosaicgpu.runtime.primitive import compile
from mosaicgpu.tools.report import page, text
from mosaicgpu.tools.report.contents import Contents, gather
from mosaicgpu.tools.report.notes import Note


class Report:
    """What `mg.report` gives. It prints as text, and a notebook shows it as a page."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @property
    def notes(self) -> tuple[Note, ...]:
        """The accesses, conversions, barriers and fences, by file and line."""
        return self._contents.notes

    @functools.cached_property
    def html(self) -> str:
        """A whole page, which needs no other file and has no script."""
        return page.document(self._contents)

    def __str__(self) -> str:
        return text.render(self._contents)

    def __repr__(self) -> str:
        return f"<report of kernel {self._contents.name!r} for {self._contents.target.name}>"

    def _repr_html_(self) -> str:
        return page.fragment(self._contents)


def report(function: Callable[..., Any] | CompiledKernel, *arguments: Any, arch: str | None = None) -> Report:
    """Says what the kernel that `function` calls takes, and what each of its lines became. Nothing is run.

    The arguments are those of `mg.compile`. Where a function calls several kernels, pass one entry of what that gives.
    """
    if isinstance(function, CompiledKernel) and not arguments and arch is None:
        return Report(gather(function))
    several = "pass one entry of the list that `mg.compile` gives."
    if not callable(function):
        raise KernelError(
            f"`mg.report` takes a function and its arguments, or one compiled kernel alone, but got {function!r:.200}.",
            hint=several if isinstance(function, list | tuple) else None,
        )
    kernels = compile(function, *arguments, arch=arch)
    if len(kernels) != 1:
        raise KernelError(
            f"A report is of one kernel, but this calls {kernels or 'none'}.", hint=several if kernels else None
        )
    return Report(gather(kernels[0]))
