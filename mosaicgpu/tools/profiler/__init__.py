"""`mg.profile`: when each role of a kernel was in each of its named regions."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from mosaicgpu.errors import KernelError
from mosaicgpu.language.regions import log_sizes
from mosaicgpu.runtime import ffi
from mosaicgpu.runtime.arguments import check_run_at_once
from mosaicgpu.runtime.devices import default_gpu
from mosaicgpu.runtime.logs import receiving
from mosaicgpu.static import static_int
from mosaicgpu.tools.profiler.spans import Span, read_spans
from mosaicgpu.tools.profiler.summary import summarize
from mosaicgpu.tools.profiler.trace import trace_events


@dataclass(frozen=True, repr=False)
class Profile:
    """What a function returned, and the spans of its kernels. It prints as a table.

    Attributes:
        dropped: How many regions found no room in their group's log.
    """

    result: Any
    spans: tuple[Span, ...]
    dropped: int
    simulated: bool

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace that Perfetto opens."""
        document = {"displayTimeUnit": "ns", "traceEvents": trace_events(self.spans)}
        Path(path).write_text(json.dumps(document, separators=(",", ":")), encoding="ascii")

    def __repr__(self) -> str:
        return summarize(self.spans, self.dropped, self.simulated)


def profile(function: Callable[..., Any], *arguments: Any, regions: int = 1024, blocks: int = 256) -> Profile:
    """Calls `function` once, with each of its kernels built to time its roles and its `mg.region`s.

    Args:
        regions: How many passes through regions each group records, from its start.
        blocks: How many blocks of each grid record them, from the first.
    """
    sizes = 2 * static_int(regions, "`regions`", 1), static_int(blocks, "`blocks`", 1)
    check_run_at_once("profile", function, arguments)
    if log_sizes.value is not None:
        raise KernelError("`mg.profile` cannot be inside another.")
    with receiving() as calls, log_sizes(sizes), ffi.simulator_errors():
        result = jax.block_until_ready(function(*arguments))
        jax.effects_barrier()
    check_run_at_once("profile", function, result)
    if not calls:
        raise KernelError(
            "The function launched no kernel that could be timed.",
            hint="pass one that JAX can trace again, and not what `lower().compile()` or `jax.export` made of it.",
        )
    spans, dropped = read_spans(calls)
    return Profile(result, tuple(spans), dropped, simulated=default_gpu() is None)
