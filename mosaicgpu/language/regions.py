"""Named regions of a kernel, for the profiler to time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager

import jax

from mosaicgpu.dialect.ops import debug, profile
from mosaicgpu.language.tracing import MustEnter, emit

# The sizes of the logs that `mg.profile` asks for. It is a JAX context, so that traces with no logs are not reused.
log_sizes = jax.make_user_context(default_value=None)


def region(name: str) -> AbstractContextManager[None]:
    """A `with` block that `mg.profile` times, for each group that runs it. Otherwise it adds nothing to the kernel."""
    debug.check_text(name)
    return MustEnter("mg.region", "mg.region(name)", _marked(name))


@contextlib.contextmanager
def _marked(name: str) -> Iterator[None]:
    if log_sizes.value is not None:
        emit(profile.mark, region=name, enters=True)
    yield
    if log_sizes.value is not None:
        emit(profile.mark, region=name, enters=False)
