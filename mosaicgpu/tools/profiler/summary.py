"""Spans as a table."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence

from mosaicgpu.tools.profiler.spans import Span
from mosaicgpu.tools.text import printable, table


def summarize(spans: Sequence[Span], dropped: int, simulated: bool) -> str:
    kernels = defaultdict[str, dict[tuple[str, str | None], list[float]]](lambda: defaultdict(list))
    for span in spans:
        kernels[span.kernel][span.role or "block", span.region].append(span.duration)
    lines = ["Simulated, so only the counts and the order mean anything."] * simulated
    for kernel, durations in kernels.items():
        rows = [("passes", "median ns", "longest ns", "of its role", "role", "region")]
        for (role, region), each in sorted(durations.items(), key=lambda item: item[0][0]):
            share = sum(each) / (sum(durations[role, None]) or 1)
            figures = f"{len(each):,}", f"{statistics.median(each):,.0f}", f"{max(each):,.0f}", f"{share:.1%}"
            rows.append((*figures, role, "(all)" if region is None else region))
        lines += [printable(f"Kernel `{kernel}`"), *table(rows, numbers=4)]
    return "\n".join(lines + [f"{dropped:,} later passes had no room: raise `regions=`."] * bool(dropped))
