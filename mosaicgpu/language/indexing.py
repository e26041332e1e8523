"""NumPy's indexing, as values and refs share it."""

from __future__ import annotations

from typing import Any

from mosaicgpu.errors import KernelError
from mosaicgpu.static import static_int


def parse_index(index: Any, rank: int, what: str) -> tuple[list[Any], tuple[int, ...]]:
    """One entry for each axis, and the positions in the result of the axes that `None` adds."""
    entries = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, entry in enumerate(entries) if entry is Ellipsis]
    named = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if named > rank or len(ellipses) > 1:
        raise KernelError(f"This index has too many entries for {what}.")
    gap = ellipses[0] if ellipses else len(entries)
    entries[gap : gap + 1] = [slice(None)] * (rank - named)
    kept = [entry for entry in entries if entry is None or isinstance(entry, slice | DynamicSlice)]
    return [e for e in entries if e is not None], tuple(position for position, e in enumerate(kept) if e is None)


class DynamicSlice:
    def __init__(self, start: Any, size: int) -> None:
        self.start = start
        self.size = static_int(size, "A slice's size", 1)


def ds(start: Any, size: int) -> DynamicSlice:
    """The `size` elements from `start`, which may be a run-time scalar. It neither wraps around nor clamps."""
    return DynamicSlice(start, size)


def static_range(entry: slice, extent: int) -> range:
    """The indices of a Python slice, which wraps and clamps as NumPy's do."""
    try:
        bounds = (
            None if b is None else static_int(b, "A slice's bound") for b in (entry.start, entry.stop, entry.step)
        )
        start, stop, step = bounds
    except KernelError as error:
        raise KernelError(error.message, hint="for a run-time start, write `mg.ds(start, size)`.") from None
    if step == 0:
        raise KernelError("A slice's step cannot be 0.")
    return range(extent)[start:stop:step]
