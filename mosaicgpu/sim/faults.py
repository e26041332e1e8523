"""The error that the simulator's parts raise before anyone has said where it happened."""

from __future__ import annotations


class Fault(Exception):
    """Something that the hardware forbids, or that the simulator cannot run.

    Whoever knows the instruction and the warp turns it into a `SimulationError`.
    """

    def __init__(self, message: str, *, lane: int | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.lane = lane
        self.hint = hint
