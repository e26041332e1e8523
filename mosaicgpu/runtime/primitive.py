"""The JAX primitive behind every kernel call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.extend
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

from mosaicgpu.dtypes import is_float
from mosaicgpu.errors import KernelError
from mosaicgpu.runtime import ffi
from mosaicgpu.runtime.arguments import varying_axes
from mosaicgpu.runtime.batching import batch_launch
from mosaicgpu.runtime.compiled import (
    CompiledKernel,
    custom_call_attributes,
    has_side_effects,
    traced_kernel,
    warn_if_slow,
)
from mosaicgpu.runtime.devices import default_gpu, requested_arch, target_of, wrong_card
from mosaicgpu.runtime.effect import Observed
from mosaicgpu.targets import target_named

launch_p = jax.extend.core.Primitive("mosaicgpu_launch")
launch_p.multiple_results = True

ALLOW_EXPORT = jax.export.DisabledSafetyCheck.custom_call(ffi.TARGET)
"""For the `disabled_checks` of `jax.export.export`, which otherwise refuses any custom call that JAX does not know."""


@launch_p.def_impl
def _run(*operands: Any, **params: Any) -> Any:
    # A jit that found a NaN would run its ops one by one, and so come back here.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return jax.jit(functools.partial(launch_p.bind, **params))(*operands)


@launch_p.def_effectful_abstract_eval
def _results(
    *operands: Any, kernel: CompiledKernel, outputs: tuple[jax.ShapeDtypeStruct, ...], **params: Any
) -> tuple[list[Any], Any]:
    manual = jax.sharding.ManualAxisType(varying=varying_axes(operands))
    sharding = jax.sharding.NamedSharding(jax.sharding.get_abstract_mesh(), jax.sharding.PartitionSpec())
    results = [jax.core.ShapedArray(o.shape, o.dtype, sharding=sharding, manual_axis_type=manual) for o in outputs]
    return results, frozenset([Observed()] * has_side_effects(kernel))


def _lower(context: Any, *operands: Any, kernel: CompiledKernel, aliases: tuple[tuple[int, int], ...], **_: Any) -> Any:
    rule = jax.ffi.ffi_lowering(
        ffi.TARGET, operand_output_aliases=dict(aliases), has_side_effect=has_side_effects(kernel)
    )
    attributes = custom_call_attributes(kernel, len(operands), len(context.avals_out))
    warn_if_slow(kernel)
    return _unfused(rule(context, *_unfused(operands), **attributes))


def _unfused(values: Sequence[Any]) -> Sequence[Any]:
    """Keeps XLA from fusing the call with the slices around it. A kernel would then get buffers that are misaligned or
    overlap, and an aliased result would not start as its operand."""
    return list(stablehlo.OptimizationBarrierOp(list(values)).results) if values else values


def _lower_for_cuda(context: Any, *operands: Any, kernel: CompiledKernel, **params: Any) -> Any:
    if (gpu := default_gpu()) is not None and target_of(gpu) is not target_named(kernel.arch):
        raise wrong_card(gpu, kernel.arch)
    return _lower(context, *operands, kernel=kernel, **params)


def _differentiate(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    """Integers have no derivative, so a kernel that gives nothing else needs no rule."""
    kernel = traced_kernel(params["kernel"])
    if any(a.ref.writable and is_float(a.ref.dtype) for a in kernel.body.arguments):
        raise KernelError(
            f"The kernel `{kernel.name}` cannot be differentiated.",
            related=[("It is defined here:", kernel.location)],
            hint="give it a rule with `jax.custom_vjp` or `jax.custom_jvp`, or `jax.lax.stop_gradient` its inputs.",
        )
    results = launch_p.bind(*primals, **params)
    return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]


mlir.register_lowering(launch_p, _lower, platform="cpu")
mlir.register_lowering(launch_p, _lower_for_cuda, platform="cuda")
ad.primitive_jvps[launch_p] = _differentiate
batching.primitive_batchers[launch_p] = functools.partial(batch_launch, launch_p.bind)


def compile(function: Callable[..., Any], *arguments: Any, arch: str | None = None) -> list[CompiledKernel]:
    """Each kernel that `function` calls on these arrays or `jax.ShapeDtypeStruct`s, in order. It needs no GPU.

    `arch` is for the kernels that state none of their own.
    """
    if arch is not None:
        target_named(arch)
    with requested_arch(arch):
        jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return list(dict.fromkeys(_kernels_in(jaxpr)))


def _kernels_in(jaxpr: Any) -> Iterator[CompiledKernel]:
    for equation in jaxpr.eqns:
        if equation.primitive is launch_p:
            yield equation.params["kernel"]
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _kernels_in(inner)
