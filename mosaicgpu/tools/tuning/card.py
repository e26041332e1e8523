"""All that tuning asks of a GPU: its name, and how long programs take on it."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax

from mosaicgpu.runtime.devices import default_gpu, resolve_target, target_of
from mosaicgpu.tools.timing import median_seconds
from mosaicgpu.tools.tuning.repetition import Repeated

ROUNDS = 9
SAMPLE_SECONDS = 0.004  # Long beside the jitter of a dispatch, and too short to heat the card.
REST_SECONDS = 0.002
MAX_CALLS = 400  # In one sample.
LEAST_SECONDS = 1e-9

_timing = threading.Lock()  # Two threads that tuned at once would time each other.


def device_for(arrays: Sequence[Any]) -> Any:
    """Where JAX would run a call on these arrays. None stands for the default CPU."""
    for array in arrays:
        if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer) and array.committed:
            return min(array.devices(), key=lambda device: device.id)
    return default_gpu() or jax.default_device.value


def name_of(device: Any) -> str | None:
    """None unless the device is a GPU that runs the kernels being built."""
    runs_them = getattr(device, "platform", None) == "gpu" and target_of(device) is resolve_target(None)
    return str(device.device_kind) if runs_them else None


def seconds_per_call(programs: Sequence[Repeated], after_round: Callable[[], object]) -> list[float]:
    """After a rough look that sizes the samples, the programs take turns for `ROUNDS` rounds."""
    with _timing:
        rough = _net_seconds(programs, [1] * len(programs), rounds=3, rest=0)
        counts = [min(MAX_CALLS, math.ceil(SAMPLE_SECONDS / seconds)) for seconds in rough]
        return _net_seconds(programs, counts, rounds=ROUNDS, rest=REST_SECONDS, after_round=after_round)


def _net_seconds(programs: Sequence[Repeated], counts: Sequence[int], **options: Any) -> list[float]:
    """A run of no calls has the dispatch, the wait and the copy of what is written in place, so it is taken off."""
    runs = {(i, n): functools.partial(programs[i], n) for i, count in enumerate(counts) for n in (0, count)}
    times = median_seconds(runs, (), calls=1, **options)
    return [max(LEAST_SECONDS, (times[i, count] - times[i, 0]) / count) for i, count in enumerate(counts)]
