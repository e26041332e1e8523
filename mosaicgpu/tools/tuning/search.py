"""One search of a grid, for one call: recall the outcome, or else compile, compare and time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from mosaicgpu.disk.files import digest_of
from mosaicgpu.language.tracing import name_of
from mosaicgpu.runtime import ffi
from mosaicgpu.tools.tuning import card, records
from mosaicgpu.tools.tuning.agreement import Tolerance
from mosaicgpu.tools.tuning.call import Call, stable_repr
from mosaicgpu.tools.tuning.candidates import Candidate, legal
from mosaicgpu.tools.tuning.comparison import check_types, check_values, results_of
from mosaicgpu.tools.tuning.outcome import Outcome, TuningError, spelled
from mosaicgpu.tools.tuning.repetition import Repeated
from mosaicgpu.tools.tuning.workers import Workers


@dataclass
class Search:
    function: Callable[..., Any]
    grid: Mapping[str, Sequence[Any]]
    candidates: Sequence[Candidate]  # Those that the author's filter leaves out have their refusal already.
    call: Call
    tolerance: Tolerance
    workers: Workers

    def first_legal(self) -> Mapping[str, Any]:
        """Runs nothing, and looks no further than it must."""
        for candidate in self._standing():
            self.workers.run(candidate.trace, self.function, self.call)
            if candidate.refusal is None:
                self.workers.run(candidate.compile_kernels)
            if candidate.refusal is None:
                break
        return self._standing()[0].config

    def outcome(self, card_name: str | None) -> Outcome:
        """With no card, the configurations are only compared, in the simulator."""
        # One at a time: tracing holds the GIL, and a tuned function inside this one is timed while it is traced.
        for candidate in self._standing():
            self.workers.run(candidate.trace, self.function, self.call)
        check_types(self._standing())
        if card_name is None:
            return self._measure(None)
        key = self._key(card_name)
        recalled = records.load(key, [candidate.config for candidate in self.candidates])
        if recalled is not None and serves(recalled, self.call):
            return recalled
        if jax.process_count() > 1:
            raise TuningError(
                f"`{name_of(self.function)}` is not tuned for these arguments, and processes that each tuned it might "
                "choose differently, and so compile different programs.",
                hint="tune it in one process first, and give all the same MOSAICGPU_CACHE_DIR; or pass its keywords.",
            )
        records.save(key, outcome := self._measure(card_name))
        return outcome

    def _standing(self) -> list[Candidate]:
        return legal(self.candidates, name_of(self.function))

    def _key(self, card_name: str) -> dict[str, Any]:
        return {
            "card": card_name,
            "function": getattr(self.function, "__qualname__", name_of(self.function)),
            "arguments": self.call.described(),
            "grid": {name: list(map(stable_repr, values)) for name, values in self.grid.items()},
            "tolerance": {name: None if x is None else repr(x) for name, x in vars(self.tolerance).items()},
            "programs": digest_of([candidate.digest for candidate in self.candidates]),
        }

    def _measure(self, card_name: str | None) -> Outcome:
        from tqdm import tqdm  # A process that never tunes does not pay for it.

        for candidate in self._standing() if self.call.is_made_up else ():
            candidate.refuse_assertions()
        traced, arrays = self._standing(), self.workers.run(self.call.concrete)
        programs: dict[Candidate, Repeated] = {}
        with tqdm(total=len(traced), desc=f"Tuning {name_of(self.function)}", postfix="compiling", unit="step") as bar:
            compiled = self.workers.map(functools.partial(Candidate.compile_program, arrays=arrays), traced)
            for candidate, program in zip(traced, compiled, strict=True):
                programs |= {candidate: program} if program else {}
                bar.update()
            bar.total = len(traced) + len(self._standing()) + (card.ROUNDS if card_name else 0)
            bar.set_postfix_str("comparing")
            self._compare(programs, bar.update)
            seconds: dict[Candidate, float] = {}
            if card_name:
                bar.set_postfix_str("timing")
                timed = [self.workers.stoppable(program) for program in programs.values()]
                times = self.workers.run(card.seconds_per_call, timed, bar.update)
                seconds = dict(zip(programs, times, strict=True))
            outcome = Outcome(tuple(c.trial(seconds.get(c)) for c in self.candidates), card_name, self.call.needs_zeros)
            bar.set_postfix_str(spelled(outcome.best))
        return outcome

    def _compare(self, programs: Mapping[Candidate, Repeated], after_each: Callable[[], object]) -> None:
        """Only the first one's results are kept, on the host."""
        first = None
        for candidate, program in programs.items():
            with candidate.blamed(), ffi.simulator_errors():
                results = self.workers.run(results_of, program)
            if first is None:
                first = candidate, results
            else:
                check_values(first, (candidate, results), self.tolerance, self.call.needs_zeros)
            after_each()


def serves(outcome: Outcome, call: Call) -> bool:
    """Real integers are worth tuning again for, unless that would set this process apart from others."""
    return not outcome.on_zeros or call.needs_zeros or jax.process_count() > 1
