"""Runs a kernel in the simulator, as it is or with other PTX in place of its own."""

import contextlib
import functools
import runpy
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np

import mosaicgpu as mg
from mosaicgpu import sim
from mosaicgpu.runtime.ffi.failures import interrupt_simulations
from tests.mutation.mutants import Mutant, mutants_of
from tests.mutation.outcomes import Entry, Source
from tests.support import bf16, product, small_integers

ROOT = Path(__file__).parents[2]
KERNEL = "@mg.kernel("
TIME_LIMIT_SECONDS = 60


def operands(m, n, k):
    return small_integers((m, k), bf16, seed=1), small_integers((k, n), bf16, seed=2)


def exact_product(a, b):
    return product(a, b, np.float64)


@contextlib.contextmanager
def time_limit(seconds):
    timer, deadline = threading.Timer(seconds, interrupt_simulations), time.monotonic() + seconds
    timer.start()
    try:
        yield
    except KeyboardInterrupt:
        if time.monotonic() < deadline:
            raise
        raise TimeoutError(f"the simulation was still running after {seconds} s") from None
    finally:
        timer.cancel()


class Launch(NamedTuple):
    kernel: str
    mutants: list[Mutant]

    @classmethod
    def of(cls, ptx, *, symbols, **_):
        return cls(symbols["kernel"], mutants_of(ptx, symbols["shared"]))


@dataclass
class Subject:
    name: str
    path: Path
    call: Callable  # Gets the file's globals, then the arguments, and launches the kernel.
    arguments: tuple[np.ndarray, ...]
    reference: Callable  # Gets the arguments, and gives the right result, or a list of them.
    table: list[Entry]
    tolerance: float = 0.0
    grid: int | None = None  # For a kernel of a fixed size, the first blocks, which alone then run.
    helpers: tuple[Path, ...] = ()  # The files that `path` imports parts of the kernel from.
    kernel: str | None = None  # Its name, if any call launches it among others. Those run as they are.

    @functools.cached_property
    def source(self):
        return Source(self.path, *self.helpers)

    @functools.cached_property
    def launches(self):
        with mock.patch.object(sim, "run_ptx", return_value=()) as run_ptx:
            mg.simulate(self._function, *self.arguments)
        return [Launch.of(*call.args, **call.kwargs) for call in run_ptx.call_args_list]

    @functools.cached_property
    def mutants(self):
        (own,) = (launch for launch in self.launches if self.owns(launch.kernel))
        return own.mutants

    def owns(self, kernel):
        return self.kernel in (None, kernel)

    def run(self, ptx=None, seed=0):
        """Gives the simulator's error. If there is none, the result must be right."""
        run_ptx = sim.run_ptx

        def substitute(own_ptx, *, grid, **launch):
            if self.owns(launch["symbols"]["kernel"]):
                return run_ptx(ptx or own_ptx, grid=self.grid or grid, **launch)
            return run_ptx(own_ptx, grid=grid, **launch)

        with mock.patch.object(sim, "run_ptx", substitute):
            try:
                with time_limit(TIME_LIMIT_SECONDS):
                    result = mg.simulate(self._function, *self.arguments, seed=seed).result
            except mg.SimulationError as error:
                return error
        for found, expected in zip(*map(jax.tree.leaves, (result, self.reference(*self.arguments))), strict=True):
            np.testing.assert_allclose(np.asarray(found, np.float64), expected, rtol=0, atol=self.tolerance)
        return None

    @functools.cached_property
    def _function(self):
        return jax.jit(functools.partial(self.call, runpy.run_path(str(self.path))))
