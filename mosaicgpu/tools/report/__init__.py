"""A static report of one compiled kernel, as text and as a page."""

from __future__ import annotations

import functools

from mosaicgpu.errors import KernelError
from mosaicgpu.runtime.compiled import CompiledKernel
from mosaicgpu.tools.report import page, text
from mosaicgpu.tools.report.contents import Contents, gather
from mosaicgpu.tools.report.notes import Note

__all__ = ["Report", "report"]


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


def report(kernel: CompiledKernel) -> Report:
    """Says what one of the kernels from `mg.compile` takes, and what each of its lines became. Nothing is run."""
    if not isinstance(kernel, CompiledKernel):
        is_list = isinstance(kernel, list | tuple)
        raise KernelError(
            f"`mg.report` takes one compiled kernel, but got {kernel!r:.200}.",
            hint="`mg.compile` gives a list, so pass one of its entries."
            if is_list
            else "write `mg.report(mg.compile(f, *arrays)[0])`.",
        )
    return Report(gather(kernel))
