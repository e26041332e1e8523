"""Threads on which tuning runs. JAX keeps its traces and meshes by thread, so these are outside the caller's."""

from __future__ import annotations

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, TypeVar

import jax

from mosaicgpu.errors import KernelError, Location, SimulationError, author_location
from mosaicgpu.runtime.devices import requested_arch

T = TypeVar("T")
U = TypeVar("U")

MAX_THREADS = 16
# Those that change what a function traces to, or whether it does.
_CONTEXTS: tuple[Any, ...] = (
    requested_arch,
    jax.enable_x64,
    jax.default_matmul_precision,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
)


def contexts_in_force() -> tuple[Any, ...]:
    return tuple(context.value for context in _CONTEXTS)


class Workers:
    """Each job runs in the caller's contexts, on `device`."""

    def __init__(self, device: Any) -> None:
        self._device, self._values = device, contexts_in_force()
        self._pool = futures.ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1), "mosaicgpu-tuning")
        self._is_closed = False

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *error: object) -> None:
        self._is_closed = True
        self._pool.shutdown(cancel_futures=True)

    def run(self, job: Callable[..., T], *arguments: Any) -> T:
        return _result(self._start(job, *arguments))

    def map(self, job: Callable[[U], T], items: Iterable[U]) -> Iterator[T]:
        """All at once, with the results in order."""
        return map(_result, [self._start(job, item) for item in items])

    def stoppable(self, step: Callable[[U], T]) -> Callable[[U], T]:
        """A step of a long job, which then ends soon after the caller has left, as on Ctrl-C."""

        def unless_closed(argument: U) -> T:
            if self._is_closed:
                raise futures.CancelledError
            return step(argument)

        return unless_closed

    def _start(self, job: Callable[..., T], *arguments: Any) -> futures.Future[T]:
        def in_context() -> T:
            with contextlib.ExitStack() as stack:
                for context, value in zip(_CONTEXTS, self._values, strict=True):
                    stack.enter_context(context(value))
                with jax.default_device(self._device), jax.disable_jit(False):
                    # Made-up arrays may well give NaNs and infinities.
                    stack.enter_context(jax.debug_nans(False))
                    stack.enter_context(jax.debug_infs(False))
                    return job(*arguments)

        return self._pool.submit(contextvars.copy_context().run, in_context)


def _result(future: futures.Future[T]) -> T:
    try:
        return future.result()
    except KernelError as error:
        error.location = authors(error.location) or (None if isinstance(error, SimulationError) else author_location())
        raise


def authors(location: Location | None) -> Location | None:
    """An error on a worker that has no line of the author's on its stack blames the pool."""
    return None if location is None or location.file.startswith(os.path.dirname(futures.__file__)) else location
