"""What all benchmarks share: refusing a wrong result, and one table's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import mosaicgpu as mg

OURS = "mosaicgpu"


class WrongResult(Exception):
    pass


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise WrongResult(otherwise)


def require_clean(kernels: Iterable[mg.CompiledKernel]) -> None:
    """No spills, and no warning that wgmma was serialised."""
    for kernel in kernels:
        found = f"{kernel.name}: {kernel.spill_bytes} B spill, {kernel.warnings}"
        require(not kernel.spill_bytes and not kernel.warnings, found)


def print_row(title: str, seconds: Mapping[str, float], shown: Callable[[float], str], *notes: str) -> None:
    """Beside each peer stands our speed over its speed, so more than 1 is better."""
    peers = (f"{name} {shown(t)} ({t / seconds[OURS]:.3f}x)" for name, t in seconds.items() if name != OURS)
    print(f"  {title:<35}{OURS} {shown(seconds[OURS])}   " + "   ".join([*peers, *notes]), flush=True)
