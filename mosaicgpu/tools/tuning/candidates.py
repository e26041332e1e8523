"""A configuration on its way to being timed: traced, then compiled, unless it proves illegal."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax

from mosaicgpu.dialect.ops import debug
from mosaicgpu.disk.files import digest_of
from mosaicgpu.errors import KernelError, SimulationError
from mosaicgpu.runtime import primitive
from mosaicgpu.runtime.compiled import CompiledKernel, behaviour_digest, binary_of, traced_kernel
from mosaicgpu.runtime.devices import requested_arch
from mosaicgpu.tools.tuning.call import Call, without_addresses
from mosaicgpu.tools.tuning.outcome import Trial, TuningError, spelled
from mosaicgpu.tools.tuning.repetition import Repeated, compile_repeated
from mosaicgpu.tools.tuning.workers import authors


@dataclass(eq=False)
class Candidate:
    config: Mapping[str, Any]
    refusal: KernelError | None = None
    digest: str | None = None  # Of all that it computes.
    results: Any = None  # Their shapes and types.
    _jitted: Any = None
    _kernels: list[CompiledKernel] = field(default_factory=list)

    def __str__(self) -> str:
        return spelled(self.config)

    def trace(self, function: Callable[..., Any], call: Call) -> None:
        self._jitted, specs = jax.jit(call.of_arrays(function, self.config)), call.specs
        with self._judged():
            self._kernels = primitive.compile(self._jitted, *specs, arch=requested_arch.value)
            jaxpr, self.results = jax.make_jaxpr(self._jitted, return_shape=True)(*specs)
            _check_closure(jaxpr)
            self.digest = digest_of([without_addresses(str(jaxpr)), *map(behaviour_digest, self._kernels)])

    def compile_kernels(self) -> None:
        with self._judged():
            for kernel in self._kernels:
                binary_of(kernel)

    def refuse_assertions(self) -> None:
        """One that failed on a GPU would end all work there."""
        ops = (op for kernel in self._kernels for op in traced_kernel(kernel).body.walk())
        if assertion := next((op for op in ops if op.kind is debug.assert_), None):
            raise TuningError(
                "A kernel that asserts cannot be tuned on made-up arrays, and the real ones are not known here.",
                related=[("It asserts here:", assertion.location)],
                hint="call the function's `tune` on real arrays first.",
            )

    def compile_program(self, arrays: Sequence[jax.Array]) -> Repeated | None:
        with self._judged():
            return compile_repeated(self._jitted, arrays)
        return None

    def trial(self, seconds: float | None = None) -> Trial:
        return Trial(self.config, seconds, None if self.refusal is None else self.refusal.message)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"This happened while `mg.autotune` tried {self}.")
            raise

    @contextlib.contextmanager
    def _judged(self) -> Iterator[None]:
        with self.blamed():
            try:
                yield
            except (TuningError, SimulationError):
                raise
            except KernelError as error:
                self.refusal = error


def legal(candidates: Sequence[Candidate], name: str) -> list[Candidate]:
    if found := [candidate for candidate in candidates if candidate.refusal is None]:
        return found
    reasons = [(f"{c}: {c.refusal.message}", authors(c.refusal.location)) for c in candidates if c.refusal is not None]
    raise KernelError(f"No configuration of `{name}` is legal.", related=reasons)


def _check_closure(jaxpr: Any) -> None:
    if any(isinstance(value, jax.core.Tracer | jax.Ref) for value in jaxpr.consts):
        raise TuningError(
            "A tuned function runs apart from its caller, so it cannot close over a traced array or a `jax.Ref`.",
            hint="pass the array as an argument.",
        )
