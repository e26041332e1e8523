"""Which architecture a kernel is built for."""

from __future__ import annotations

from typing import Any

import jax

from mosaicgpu.errors import TargetError
from mosaicgpu.targets import HOPPER, TARGETS, Target, target_named

# What `mg.compile` asks for. It is a JAX context, so that cached traces for another architecture are not reused.
requested_arch = jax.make_user_context(default_value=None)


def default_gpu() -> Any | None:
    """JAX's default device, if it is a CUDA GPU."""
    chosen = jax.default_device.value
    device = jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen
    return device if device.platform == "gpu" else None


def target_of(gpu: Any) -> Target | None:
    capability = str(getattr(gpu, "compute_capability", None))
    return next((target for target in TARGETS if target.compute_capability == capability), None)


def resolve_target(arch: str | None) -> Target:
    if arch is not None or requested_arch.value is not None:
        return target_named(requested_arch.value if arch is None else arch)
    if (gpu := default_gpu()) is None:
        return HOPPER
    if (target := target_of(gpu)) is None:
        raise wrong_card(gpu, " or ".join(target.name for target in TARGETS))
    return target


def resolve_arch(arch: str | None = None) -> str:
    """The architecture that a kernel with this `arch` is built for: if None, the GPU's, or with no GPU "sm_90a"."""
    return resolve_target(arch).name


def wrong_card(gpu: Any, needed: str) -> TargetError:
    return TargetError(
        f"This kernel needs {needed}, which the {gpu.device_kind} cannot run.",
        hint='simulate it under `jax.default_device(jax.devices("cpu")[0])`.',
    )


def multiprocessor_count(arch: str | None = None) -> int:
    """The multiprocessors of the GPU, for sizing a persistent grid. With none, those of the architecture's largest."""
    target, gpu = resolve_target(arch), default_gpu()
    return int(gpu.core_count) if gpu is not None and target_of(gpu) is target else target.multiprocessors
