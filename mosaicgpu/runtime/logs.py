"""Brings the logs of a profiled kernel to the host, from wherever in a JAX program it is called."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend
import numpy as np
from jax.interpreters import batching, mlir

from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.runtime.effect import DEBUGGING


class Logs(NamedTuple):
    """Of one call. There is an array for each group, with the axes of any batch first."""

    kernel: Kernel
    arrays: Sequence[np.ndarray]


_one_at_a_time = threading.Lock()
_received: list[Logs] = []  # Callbacks run on XLA's threads, and a compiled program outlives the profile that made it.


@contextlib.contextmanager
def receiving() -> Iterator[list[Logs]]:
    """The list is filled when the block ends."""
    calls: list[Logs] = []
    with _one_at_a_time:
        try:
            yield calls
        finally:
            calls += _received
            _received.clear()


def _receive(kernel: Kernel, *arrays: Any) -> None:
    if _one_at_a_time.locked():
        _received.append(Logs(kernel, [np.array(array) for array in arrays]))


def _call_back(*arrays: Any, kernel: Kernel) -> list[Any]:
    jax.debug.callback(functools.partial(_receive, kernel), *arrays)
    return []


def _batched(arrays: Sequence[Any], axes: Sequence[int], *, kernel: Kernel) -> tuple[list[Any], list[int]]:
    """JAX's own callback would be repeated for each item."""
    stacks = (jax.numpy.moveaxis(array, axis, 0) for array, axis in zip(arrays, axes, strict=True))
    return send_p.bind(*stacks, kernel=kernel), []


send_p = jax.extend.core.Primitive("mosaicgpu_send_logs")
send_p.multiple_results = True
send_p.def_impl(_call_back)
send_p.def_effectful_abstract_eval(lambda *arrays, kernel: ([], frozenset([DEBUGGING])))
mlir.register_lowering(send_p, mlir.lower_fun(_call_back))
batching.primitive_batchers[send_p] = _batched
