"""The JAX effect of a kernel that prints or asserts."""

from __future__ import annotations

import dataclasses

import jax
from jax.interpreters import mlir

# JAX keeps the effect of its own debugging, and allows it in loops, `remat` and custom derivatives. It has no public
# name, and cannot be exported itself.
(DEBUGGING,) = jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))().effects


@dataclasses.dataclass(frozen=True)
class Observed(type(DEBUGGING)):  # type: ignore[misc]
    __module__ = "mosaicgpu"  # Exported calls store this class's full name, which therefore never changes.


mlir.lowerable_effects.add_type(Observed)
