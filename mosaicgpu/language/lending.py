"""What a pipeline tells the tracer about the body that it runs: its place, and the buffers that it is lent."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from mosaicgpu.dialect.effects import Access
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.errors import KernelError
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.tracing import Step, current
from mosaicgpu.language.values import Value


@contextlib.contextmanager
def lending(
    place: Sequence[Value], grid: Sequence[int], inputs: Sequence[Ref], busy: Sequence[Ref], wait: Callable[[], None]
) -> Iterator[None]:
    """Inside, `mg.block_index` and `mg.grid_size` speak of `grid`.

    The `inputs` cannot be written, so a load from one can be made again in the layout of what it meets. Each use of a
    ref that is `busy` first calls `wait`, so that a step which leaves it alone does not stand still.
    """
    trace = current()
    unchanging, guarded = (frozenset(window_of(ref_operand(ref)).buffer for ref in refs) for refs in (inputs, busy))
    ops, first = trace.region.ops, len(trace.region.ops)
    trace.step = Step(tuple(place), tuple(grid), unchanging, guarded, wait)
    try:
        yield
    finally:
        trace.step = None
    for op in (each for top in ops[first:] for each in (top, *(o for region in top.regions for o in region.walk()))):
        for effect in op.effects():
            if isinstance(effect, Access) and effect.writes and window_of(effect.ref).buffer in unchanging:
                raise KernelError(
                    f"{window_of(effect.ref).name} is a block of an input, which cannot be written.",
                    op.location,
                    hint="write to an output or to `scratch`.",
                )
