"""What a pipeline tells the tracer about the author's code that it runs: its place, and the buffers that it is lent."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from mosaicgpu.dialect.effects import Access
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.errors import KernelError
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.tracing import Step, current
from mosaicgpu.language.values import Value


@contextlib.contextmanager
def at_point(place: Sequence[Value], grid: Sequence[int]) -> Iterator[Step]:
    """Inside, `mg.block_index` and `mg.grid_size` speak of `grid`."""
    trace = current()
    trace.step = Step(tuple(place), tuple(grid))
    try:
        yield trace.step
    finally:
        trace.step = None


@contextlib.contextmanager
def lending(step: Step, inputs: Mapping[str, Ref], busy: Sequence[Ref], wait: Callable[[], None]) -> Iterator[None]:
    """The `inputs` get these names, and cannot be written.

    Each use of a ref that is `busy` first calls `wait`, so that a step which leaves it alone does not stand still.
    """
    unchanging = {ref_operand(ref): name for name, ref in inputs.items()}
    for slot, name in unchanging.items():
        slot.name = name
    step.before_use.update({ref_operand(ref): wait for ref in busy})
    ops, first = current().region.ops, len(current().region.ops)
    yield
    for op in (each for top in ops[first:] for each in (top, *top.walk_inside())):
        for effect in op.effects():
            if isinstance(effect, Access) and effect.writes and window_of(effect.ref).buffer in unchanging:
                raise KernelError(
                    f"{window_of(effect.ref).name} is a block of an input, which cannot be written.",
                    op.location,
                    hint="write to an output or to `scratch`.",
                )
