"""Notices that a warp has come back to a state that it was in before."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from mosaicgpu.sim.lanes import Array


class RepetitionDetector:
    """Brent's method: compare with a snapshot that is renewed ever more rarely, so any period is found in the end."""

    def __init__(self) -> None:
        self._position: Hashable = None
        self._registers: Sequence[Array] = ()
        self._age = 0
        self._lifetime = 1

    def repeats(self, position: Hashable, registers: Sequence[Array]) -> bool:
        if position == self._position and all(
            now is then or now.tobytes() == then.tobytes() for now, then in zip(registers, self._registers, strict=True)
        ):
            self._age, self._lifetime = 0, 1  # Or each turn at a lock would take twice as long to notice as the last.
            return True
        self._age += 1
        if self._age >= self._lifetime:
            self._position, self._registers = position, tuple(registers)
            self._age, self._lifetime = 0, 2 * self._lifetime
        return False
