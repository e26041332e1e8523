"""What tuning found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mosaicgpu.errors import KernelError


class TuningError(KernelError):
    """Tuning itself failed. A tuned function further out must not take that for an illegal configuration."""


def spelled(config: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in config.items())


@dataclass(frozen=True)
class Trial:
    """One configuration: its time for one call if it was timed, or the reason if it was skipped."""

    config: Mapping[str, Any]
    seconds: float | None = None
    skipped: str | None = None


@dataclass(frozen=True)
class Outcome:
    """`trials` are in the grid's order. `card` is None where no GPU timed them."""

    trials: tuple[Trial, ...]
    card: str | None
    on_zeros: bool = False  # Whether zeros stood in for integers that were not known.

    @property
    def best(self) -> Mapping[str, Any]:
        """The fastest configuration, or else the first legal one."""
        return min((t for t in self.trials if t.skipped is None), key=lambda t: t.seconds or 0.0).config

    def __str__(self) -> str:
        best, width = self.best, max(len(spelled(trial.config)) for trial in self.trials)
        lines = [f"Timed on {self.card}:" if self.card else "Not timed, since there is no GPU:"]
        for trial in self.trials:
            found = "legal" if trial.seconds is None else f"{1e6 * trial.seconds:.1f} us"
            found = found if trial.skipped is None else "skipped: " + trial.skipped.partition("\n")[0]
            lines.append(f"{'*' if trial.config is best else ' '} {spelled(trial.config):<{width}}  {found}")
        return "\n".join(lines)
