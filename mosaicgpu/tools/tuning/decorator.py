"""`mg.autotune`: its grid and options, and the function that it makes."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Protocol, cast

from mosaicgpu.errors import KernelError
from mosaicgpu.language.tracing import is_tracing, name_of
from mosaicgpu.static import require_options
from mosaicgpu.tools.tuning import card
from mosaicgpu.tools.tuning.agreement import Tolerance
from mosaicgpu.tools.tuning.call import Call
from mosaicgpu.tools.tuning.candidates import Candidate
from mosaicgpu.tools.tuning.outcome import Outcome, TuningError
from mosaicgpu.tools.tuning.search import Search, serves
from mosaicgpu.tools.tuning.workers import Workers, contexts_in_force


class Tuned(Protocol):
    """A function under `mg.autotune`, which is called as before, less the tuned keywords."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def tune(self, /, *args: Any, **kwargs: Any) -> Outcome:
        """What tuning found for these arguments. It tunes only if nothing is remembered."""


def autotune(_function: None = None, /, **grid: Sequence[Any]) -> Autotune:
    """Decorates a JAX function, which is then called with the fastest combination of these keywords' values.

    A caller who passes one of the keywords pins it. `function.tune(*arguments)` tunes ahead, and gives what it found.
    """
    require_options(_function, "autotune")
    if not grid:
        raise KernelError("`mg.autotune` needs a keyword to tune.", hint="write `@mg.autotune(stages=(2, 3))`.")
    for name, values in grid.items():
        if not isinstance(values, tuple | list | range) or not values:
            raise KernelError(f"`{name}` must be a tuple, list or range of values to try, but it is {values!r}.")
    return Autotune({name: tuple(values) for name, values in grid.items()})


@dataclass(frozen=True)
class Autotune:
    """The decorator. Its options are a method's, so that every keyword of `autotune` is the author's."""

    grid: Mapping[str, tuple[Any, ...]]
    where: Callable[..., object] | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)

    def options(
        self, *, where: Callable[..., object] | None = None, rtol: float | None = None, atol: float | None = None
    ) -> Autotune:
        """Tries only the configurations for which `where(**config)` holds, and compares them within this tolerance."""
        if where is not None:
            _check_keywords(where, self.grid, "`where`", inspect.Signature.bind)
        bounds = {name: _bound(name, value) for name, value in (("rtol", rtol), ("atol", atol)) if value is not None}
        return replace(self, where=where or self.where, tolerance=replace(self.tolerance, **bounds))

    def __call__(self, function: Callable[..., Any]) -> Tuned:
        """Gives the tuned function."""
        tuner = _Tuner(self, function)

        @functools.wraps(function, updated=())
        def tuned(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs, **tuner.choice(args, kwargs))

        vars(tuned)["tune"] = lambda *args, **kwargs: tuner.outcome(args, kwargs)
        return cast(Tuned, tuned)


class _Tuner:
    """What this process knows of one function."""

    def __init__(self, options: Autotune, function: Callable[..., Any]) -> None:
        self._options, self._function = options, function
        self._signature = _check_keywords(
            function, options.grid, f"`{name_of(function)}`", inspect.Signature.bind_partial
        )
        self._outcomes: dict[Hashable, Outcome] = {}
        self._first_legal: dict[Hashable, Mapping[str, Any]] = {}

    def choice(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The keywords that the caller left open."""
        call, pinned = self._bound(args, kwargs)
        if len(pinned) == len(self._options.grid):
            return {}
        device = card.device_for(call.arrays)
        if card.name_of(device) is not None:
            return self._outcome(call, pinned, device).best
        if (key := (call.signature(), contexts_in_force())) not in self._first_legal:
            with Workers(device) as workers:
                self._first_legal[key] = self._search(call, pinned, workers).first_legal()
        return self._first_legal[key]

    def outcome(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Outcome:
        call, pinned = self._bound(args, kwargs)
        return self._outcome(call, pinned, card.device_for(call.arrays))

    def _outcome(self, call: Call, pinned: Mapping[str, Any], device: Any) -> Outcome:
        key = (name := card.name_of(device)), call.signature(), contexts_in_force()
        if key not in self._outcomes or not serves(self._outcomes[key], call):
            with Workers(device) as workers:
                self._outcomes[key] = self._search(call, pinned, workers).outcome(name)
        return self._outcomes[key]

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, dict[str, Any]]:
        """An argument means the same by position as by keyword."""
        if is_tracing():
            raise TuningError("A tuned function calls kernels, so a kernel's body cannot call it.")
        bound = self._signature.bind_partial(*args, **kwargs)
        given = {**bound.arguments, **kwargs}
        return Call(bound.args, bound.kwargs), {name: given[name] for name in self._options.grid if name in given}

    def _search(self, call: Call, pinned: Mapping[str, Any], workers: Workers) -> Search:
        grid, where = {k: v for k, v in self._options.grid.items() if k not in pinned}, self._options.where
        configs = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
        candidates = [Candidate(MappingProxyType(config)) for config in configs]
        for candidate in candidates:
            if where is not None and not where(**candidate.config, **pinned):
                candidate.refusal = KernelError("`where` leaves it out.")
        return Search(self._function, grid, candidates, call, self._options.tolerance, workers)


def _check_keywords(
    function: Any, grid: Mapping[str, Any], what: str, bind: Callable[..., object]
) -> inspect.Signature:
    try:
        bind(signature := inspect.signature(function), **grid)
    except (TypeError, ValueError) as error:
        raise KernelError(f"{what} must be a function that takes the keywords {', '.join(grid)}: {error}.") from None
    return signature


def _bound(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not float(value) >= 0 or (name == "rtol" and math.isinf(value)):
        raise KernelError(f"`{name}` must be a {'finite ' * (name == 'rtol')}number from 0 up, but it is {value!r}.")
    return float(value)
