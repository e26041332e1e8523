"""`mg.simulate`: a function's kernels in the simulator, with a chosen schedule, and with what they counted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax

from mosaicgpu.runtime import ffi
from mosaicgpu.runtime.arguments import check_run_at_once
from mosaicgpu.runtime.ffi.settings import Settings, in_force
from mosaicgpu.static import static_bool, static_int

if TYPE_CHECKING:
    from mosaicgpu.sim import Counters


@dataclass(frozen=True)
class Simulation:
    """What a function returned, and the bank conflicts and global-memory sectors of each line of its kernels."""

    result: Any
    counters: Counters


def simulate(function: Callable[..., Any], *arguments: Any, seed: int = 0, checks: bool = True) -> Simulation:
    """Calls `function` on the CPU, even beside a GPU. A kernel's fault raises its own `KernelError`, under `jit` too.

    Args:
        seed: Chooses the order in which warps take turns.
        checks: Whether to look for races, reads of unwritten memory, misused barriers and endless loops.
    """
    from mosaicgpu.sim.counters import summed  # A process that only uses GPUs never pays for the simulator.

    check_run_at_once("simulate", function, arguments)
    settings = Settings(static_int(seed, "`seed`"), static_bool(checks, "checks"))
    cpu = jax.local_devices(backend="cpu")[0]

    def on_cpu(leaf: Any) -> Any:
        is_elsewhere = isinstance(leaf, jax.Array) and any(device.platform != "cpu" for device in leaf.devices())
        return jax.device_put(leaf, cpu) if is_elsewhere else leaf

    arguments = jax.block_until_ready(jax.tree.map(on_cpu, arguments))
    with in_force(settings), jax.default_device(cpu), ffi.simulator_errors():
        result = jax.block_until_ready(function(*arguments))
        jax.effects_barrier()
    check_run_at_once("simulate", function, result)
    return Simulation(result, summed(settings.counters))
